// The interval sources, calibrators and estimators, against their references.
#include <calibrant/advantage/rloo.hpp>
#include <calibrant/advantage/uarm.hpp>
#include <calibrant/calibrate/interval_point.hpp>
#include <calibrant/recipes/range_grpo.hpp>
#include <calibrant/reward/reference_probability.hpp>
#include <calibrant/reward/scorer.hpp>

#include "conforms.hpp"
#include "mix_reference.hpp"

namespace conformance::interval_policies_cases {
namespace {

using namespace reference;

fit::calibration_set weighed_set() {
  fit::calibration_set set(column_of(calibration_rows(), &rollout::prediction),
                           column_of(calibration_rows(), &rollout::label),
                           {.normalizer = fit::normalizer::binomial});
  set.reweigh(column_of(calibration_rows(), &rollout::weight));
  return set;
}

bounds capped_intervals(const rollouts& rows) {
  return conformal(rows, column_of(rows, &rollout::prediction), calibration_rows(), 0.4,
                   weight_quantile(calibration_rows(), 0.95));
}

bounds reference_intervals(const rollouts& rows) {
  return conformal(rows, reference_rewards(rows, pooled::mean, true, 0.1), calibration_rows(), 0.3,
                   inf);
}

fit::linear_model model() {
  return {{2, -1, 0.5}, {0.25, 0, -3}, 0.3, fit::link::logistic, {1, 5}};
}

numbers model_values(const rollouts& rows) {
  numbers values;
  for (const rollout& row : rows) {
    const double margin = 0.3 + 2 * (row.state[0] - 0.25) - row.state[1] + 0.5 * (row.state[2] + 3);
    values.push_back(3 + 2 * std::tanh(margin / 2));
  }
  return values;
}

}  // namespace

// clang-format off
CONFORMS(pipeline(advantage::pairwise{}), pairwise(rows, given_bounds(rows), 0.2))
CONFORMS(pipeline(advantage::pairwise{advantage::inverse_square_width{0.5}}), pairwise(rows, given_bounds(rows), 0.5, 2))
CONFORMS(pipeline(advantage::uarm()), uarm(rows, given_bounds(rows), 1.6448536269514722))
CONFORMS(pipeline(calibrate::lower_bound{}, advantage::rloo{}), rloo(rows, given_bounds(rows).lower))
CONFORMS(pipeline(calibrate::upper_bound{}, advantage::rloo{}), rloo(rows, given_bounds(rows).upper))
CONFORMS(pipeline(calibrate::midpoint{}, advantage::rloo{}), rloo(rows, midpoints(given_bounds(rows))))
CONFORMS(recipes::range_grpo(rig.on, weighed_set(), {.alpha = 0.4, .cap_quantile = 0.95}), pairwise(rows, capped_intervals(rows), 0.2))
CONFORMS(pipeline(reward::reference_probability{}, calibrate::conformal(rig.on, weighed_set(), {.alpha = 0.3})), midpoints(reference_intervals(rows)))
CONFORMS(pipeline(reward::scorer(rig.on, model())), model_values(rows))
// clang-format on

}  // namespace conformance::interval_policies_cases
