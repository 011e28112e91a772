// Three sources, three calibrations and three estimators, against plain loops. GRPO would undo a
// group's trust, so `batch_scaled` takes its place after one.
#include <calibrant/advantage/batch_scaled.hpp>

#include "mix_parts.hpp"

namespace conformance::mixes_cases {
namespace {

using namespace mix_parts;

constexpr advantage::batch_scaled scaled{};

table trusted_taught(const rollouts& rows) {
  return trusted(rows, taught(rows), [](double) { return 1.0; });
}

/// Takes the teacher's range of -5 to 5 to the calibration set's.
struct to_unit {
  CALIBRANT_HOST_DEVICE static double calibrate(double reward) { return 0.5 + reward / 10; }
};

numbers unit_taught(const rollouts& rows) {
  const numbers means = mean_taught(rows);
  return each_row(rows, [&](std::size_t i) { return 0.5 + means[i] / 10; });
}

bounds trusted_bounds(const rollouts& rows) {
  return with_labels(rows, trusted(rows, judged_bounds(rows)));
}

}  // namespace

// clang-format off
MIXES(pipeline(teacher, mean, by_grpo), grpo(rows, mean_taught(rows)))
MIXES(pipeline(teacher, mean, in_pairs), dr_grpo(rows, mean_taught(rows)))
MIXES(pipeline(teacher, by_returns), discounted(rows, taught(rows), 0.9))
MIXES(pipeline(teacher, product(), mean, scaled), batch_scaled(rows, row_means(rows, trusted_taught(rows))))
MIXES(pipeline(teacher, product(), mean, in_pairs), dr_grpo(rows, row_means(rows, trusted_taught(rows))))
MIXES(pipeline(teacher, product(), by_returns), discounted(rows, trusted_taught(rows), 0.9))
MIXES(pipeline(teacher, mean, to_unit{}, on_points(rig), middle, by_grpo), grpo(rows, midpoints(around(rows, unit_taught(rows), 0.4))))
MIXES(pipeline(teacher, mean, to_unit{}, on_points(rig), in_pairs), pairwise(rows, around(rows, unit_taught(rows), 0.4), 0.2))
MIXES(pipeline(teacher, mean, to_unit{}, on_points(rig), middle, by_returns), returns_of(rows, midpoints(around(rows, unit_taught(rows), 0.4)), 0.9))

MIXES(pipeline(answer, by_grpo), grpo(rows, answered(rows)))
MIXES(pipeline(answer, in_pairs), dr_grpo(rows, answered(rows)))
MIXES(pipeline(answer, by_returns), returns_of(rows, answered(rows), 0.9))
MIXES(pipeline(answer, product(), scaled), batch_scaled(rows, trusted(rows, answered(rows))))
MIXES(pipeline(answer, product(), in_pairs), dr_grpo(rows, trusted(rows, answered(rows))))
MIXES(pipeline(answer, product(), by_returns), returns_of(rows, trusted(rows, answered(rows)), 0.9))
MIXES(pipeline(answer, on_points(rig), middle, by_grpo), grpo(rows, midpoints(around(rows, answered(rows), 0.4))))
MIXES(pipeline(answer, on_points(rig), in_pairs), pairwise(rows, around(rows, answered(rows), 0.4), 0.2))
MIXES(pipeline(answer, on_points(rig), middle, by_returns), returns_of(rows, midpoints(around(rows, answered(rows), 0.4)), 0.9))

MIXES(pipeline(judge_bounds, middle, by_grpo), grpo(rows, midpoints(given_bounds(rows))))
MIXES(pipeline(judge_bounds, in_pairs), pairwise(rows, given_bounds(rows), 0.2))
MIXES(pipeline(judge_bounds, middle, by_returns), returns_of(rows, midpoints(given_bounds(rows)), 0.9))
MIXES(pipeline(judge_bounds, product(), middle, scaled), batch_scaled(rows, midpoints(trusted_bounds(rows))))
MIXES(pipeline(judge_bounds, product(), in_pairs), pairwise(rows, trusted_bounds(rows), 0.2))
MIXES(pipeline(judge_bounds, product(), middle, by_returns), returns_of(rows, midpoints(trusted_bounds(rows)), 0.9))
MIXES(pipeline(judge_bounds, on_intervals(rig), middle, by_grpo), grpo(rows, midpoints(widened(rows, judged_bounds(rows), 0.2))))
MIXES(pipeline(judge_bounds, on_intervals(rig), in_pairs), pairwise(rows, widened(rows, judged_bounds(rows), 0.2), 0.2))
MIXES(pipeline(judge_bounds, on_intervals(rig), middle, by_returns), returns_of(rows, midpoints(widened(rows, judged_bounds(rows), 0.2)), 0.9))
// clang-format on

}  // namespace conformance::mixes_cases
