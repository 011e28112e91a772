// Checks reward intervals, measures them, and replaces them by labels.
#pragma once

#include <cmath>

#include <calibrant/core/interval.hpp>
#include <calibrant/detail/engine/rollouts.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// The nearest float32 on the side of `direction`'s sign, or the value if it is too large for one.
CALIBRANT_HOST_DEVICE inline double as_float_towards(double value, float direction) {
  const auto nearest = static_cast<float>(value);
  if (!math::is_finite(nearest)) return value;
  return (nearest - value) * direction >= 0
             ? nearest
             : nextafterf(nearest, direction * math::infinity<float>());
}

/// A float32 next to a bound may be that bound, rounded.
CALIBRANT_HOST_DEVICE inline bool holds(interval bounds, double value) {
  if (bounds.contains(value)) return true;
  const double nearer = value < bounds.lower ? bounds.lower : bounds.upper;
  const auto narrow = static_cast<float>(value);
  return narrow == static_cast<float>(nearer) && (narrow == value || narrow == nearer);
}

/// The same for a range's ends, where a bound may have been rounded outwards.
CALIBRANT_HOST_DEVICE inline bool is_outside(reward_range range, double value) {
  return range.excludes(value) && value != as_float_towards(range.lowest, -1) &&
         value != as_float_towards(range.highest, 1);
}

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

  CALIBRANT_INLINE interval operator()(index_t row, interval bounds, bool /*given*/) const {
    if (math::is_missing(bounds.lower) != math::is_missing(bounds.upper)) paired.report(row);
    if (bounds.lower > bounds.upper) paired.next(1).report(row);
    if (is_outside(range, bounds.lower)) paired.next(2).report(row);
    if (is_outside(range, bounds.upper)) paired.next(3).report(row);
    return {range.clamp(bounds.lower), range.clamp(bounds.upper)};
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

  CALIBRANT_INLINE interval operator()(index_t row) const {
    const interval judged = intervals[row];
    const double label = labels == nullptr ? math::missing() : labels[row];
    const bool has_bounds = !math::is_missing(judged.lower);
    const bool has_label = !math::is_missing(label);
    if (is_outside(range, label)) label_fits.report(row);
    missing.set(row, has_bounds || has_label ? 0 : 1);
    labelled.set(row, has_label ? 1 : 0);
    width.set(row, judged.width(), has_bounds);
    coverage.set(row, has_label && holds(judged, label) ? 1 : 0, has_bounds && has_label);
    return has_label ? interval{range.clamp(label), range.clamp(label)} : judged;
  }
};

/// Rounds outwards, so that a narrow output covers all that the interval does.
template <class Element, bool IsUpper>
struct store_bound {
  const interval* intervals;
  strided<Element> output;
  check fits;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const double bound = IsUpper ? intervals[row].upper : intervals[row].lower;
    output[row] = static_cast<Element>(
        sizeof(Element) == 4 ? as_float_towards(bound, IsUpper ? 1 : -1) : bound);
    if (math::abs(output[row]) == math::infinity<Element>()) fits.report(row);
  }
};

/// Fills `output::lower` and `output::upper`, if the caller asked for them.
template <class Context>
void store_bounds(Context& work, const interval* intervals) {
  each_type(columns<output::lower, output::upper>{}, [&]<class Name, int Side>() {
    if constexpr (Context::template wants<Name>) {
      const auto output = work.template output<Name>();
      static_assert(std::is_floating_point_v<element_of<decltype(output)>>,
                    "calibrant: rewards and their bounds must be written to float or double");
      if (output.rank() == 0) return;
      work.for_each(work.rollouts(),
                    store_bound<element_of<decltype(output)>, Side == 1>{
                        intervals, as_strided(output),
                        work.add_check({Name::text, "overflows the output's type"})});
    }
  });
}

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

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
