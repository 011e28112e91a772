// Short names for the stages that the mixes are made of, and for what their sources give.
#pragma once

#include <calibrant/advantage/dr_grpo.hpp>
#include <calibrant/advantage/gae.hpp>
#include <calibrant/calibrate/interval_point.hpp>
#include <calibrant/calibrate/per_rollout.hpp>
#include <calibrant/filter/rewards_differ.hpp>
#include <calibrant/recipes/range_grpo.hpp>
#include <calibrant/recipes/rlpr.hpp>
#include <calibrant/recipes/trac.hpp>
#include <calibrant/reward/sum.hpp>

#include "conforms.hpp"
#include "mix_reference.hpp"

namespace conformance::mix_parts {

using namespace reference;

inline constexpr reward::teacher_logprob teacher{};
inline constexpr reward::reference_probability answer{};
inline constexpr reward::judge_interval judge_bounds{};
inline constexpr calibrate::token_mean mean{};
inline constexpr calibrate::midpoint middle{};
inline constexpr advantage::grpo by_grpo{};
inline constexpr advantage::pairwise<> in_pairs{};
inline constexpr advantage::discounted_return by_returns{0.9};

inline auto product() {
  return calibrate::reliability_product(calibrate::expertise{}, calibrate::discrimination{});
}

inline auto on_points(test_rig& rig) {
  const rollouts& rows = calibration_rows();
  fit::calibration_set set(column_of(rows, &rollout::prediction), column_of(rows, &rollout::label),
                           {.normalizer = fit::normalizer::binomial});
  set.reweigh(column_of(rows, &rollout::weight));
  return calibrate::conformal(rig.on, set, {.alpha = 0.4});
}

inline auto on_intervals(test_rig& rig, double alpha = 0.2) {
  const rollouts& rows = calibration_rows();
  const bounds given = judged_bounds(rows);
  return calibrate::conformal(rig.on,
                              fit::calibration_set::from_intervals(
                                  given.lower, given.upper, column_of(rows, &rollout::label)),
                              {.alpha = alpha});
}

inline table taught(const rollouts& rows) {
  return teacher_rewards(rows, 5);
}

inline numbers mean_taught(const rollouts& rows) {
  return row_means(rows, taught(rows));
}

inline numbers answered(const rollouts& rows) {
  return reference_rewards(rows, pooled::mean, true, 0.1);
}

}  // namespace conformance::mix_parts
