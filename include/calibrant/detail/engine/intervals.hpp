// Checks reward intervals, measures them, and replaces them by labels.
#pragma once

#include <calibrant/core/interval.hpp>
#include <calibrant/detail/engine/rollouts.hpp>

namespace calibrant::detail {

struct bounds_checks {
  reward_range range;
  /// The first of four.
  check paired;

  static bounds_checks declare(auto& work, reward_range range) {
    const check first = work.add_check({"lower", "and upper must be given or missing together"});
    work.add_check({"lower", "is above upper"});
    work.add_check({"lower", outside_range});
    work.add_check({"upper", outside_range});
    return bounds_checks{range, first};
  }

  CALIBRANT_HOST_DEVICE interval operator()(index_t row, interval bounds, bool /*given*/) const {
    if (math::is_missing(bounds.lower) != math::is_missing(bounds.upper)) paired.report(row);
    if (bounds.lower > bounds.upper) paired.next(1).report(row);
    if (range.excludes(bounds.lower)) paired.next(2).report(row);
    if (range.excludes(bounds.upper)) paired.next(3).report(row);
    return bounds;
  }
};

struct label_interval {
  const interval* intervals;
  reward_range range;
  const double* labels;
  mean_terms missing;
  mean_terms labelled;
  mean_terms width;
  mean_terms coverage;
  check label_fits;

  CALIBRANT_HOST_DEVICE interval operator()(index_t row) const {
    const interval judged = intervals[row];
    const double label = labels == nullptr ? math::missing() : labels[row];
    const bool has_bounds = !math::is_missing(judged.lower);
    const bool has_label = !math::is_missing(label);
    if (range.excludes(label)) label_fits.report(row);
    missing.set(row, has_bounds || has_label ? 0 : 1);
    labelled.set(row, has_label ? 1 : 0);
    width.set(row, judged.width(), has_bounds);
    coverage.set(row, judged.contains(label) ? 1 : 0, has_bounds && has_label);
    return has_label ? interval{label, label} : judged;
  }
};

/// Measures a judge's intervals, and then replaces each by its rollout's label, if it has one.
const interval* label_intervals(auto& work, const interval* intervals, reward_range range) {
  const index_t rows = work.rollouts();
  return map_rollouts(
      work, label_interval{intervals, range, rollout_column<name_of<column::label>>(work),
                           work.add_mean("missing_intervals", rows),
                           work.add_mean("labelled_rollouts", rows),
                           work.add_mean("interval_width", rows), work.add_mean("coverage", rows),
                           work.add_check({"label", outside_range})});
}

}  // namespace calibrant::detail
