// The signal of reward intervals, and the stages that scalar policies for it become.
#pragma once

#include <calibrant/core/concepts.hpp>
#include <calibrant/detail/engine/groups.hpp>
#include <calibrant/detail/engine/stage_traits.hpp>

namespace calibrant::detail {

/// In the reward's own units.
struct interval_signal {
  const interval* values;
  reward_range range;
};

using interval_outputs = columns<output::lower, output::upper>;

/// Measures a judge's interval, and then replaces it by the rollout's label, if it has one.
template <class Bounds>
struct settle_interval {
  Bounds bounds;
  reward_range range;
  const double* labels;
  interval* settled;
  mean_terms missing;
  mean_terms labelled;
  mean_terms width;
  mean_terms coverage;
  check label_fits;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const interval judged = bounds(row);
    const double label = labels == nullptr ? math::missing() : labels[row];
    const bool has_bounds = !math::is_missing(judged.lower);
    const bool has_label = !math::is_missing(label);
    if (range.excludes(label)) label_fits.report(row);
    missing.set(row, has_bounds || has_label ? 0 : 1);
    labelled.set(row, has_label ? 1 : 0);
    width.set(row, judged.width(), has_bounds);
    coverage.set(row, judged.contains(label) ? 1 : 0, has_bounds && has_label);
    settled[row] = has_label ? interval{label, label} : judged;
  }
};

enum class interval_point { lower, upper, midpoint };

struct pick_point {
  const interval* values;
  interval_point point;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    if (point == interval_point::midpoint) return values[row].midpoint();
    return point == interval_point::lower ? values[row].lower : values[row].upper;
  }
};

template <class Name, class Context>
void store_point(Context& work, const interval* values, interval_point point) {
  if constexpr (Context::template wants<Name>) {
    store_reals<Name>(work, map_rollouts(work, pick_point{values, point}));
  }
}

/// What every maker of intervals ends with. `make_bounds()` returns a function of the row, and
/// declares its checks.
template <class Context, class MakeBounds>
interval_signal settle_intervals(Context& work, reward_range range, const MakeBounds& make_bounds) {
  const index_t rows = work.rollouts();
  const double* const labels = optional_rollout_column<name_of<column::label>>(work);
  auto* const settled = work.template scratch<interval>(rows);
  work.for_each(rows,
                settle_interval<decltype(make_bounds())>{
                    make_bounds(), range, labels, settled, work.add_mean("missing_intervals", rows),
                    work.add_mean("labelled_rollouts", rows), work.add_mean("interval_width", rows),
                    work.add_mean("coverage", rows), work.add_check({"label", outside_range})});
  store_point<name_of<output::lower>>(work, settled, interval_point::lower);
  store_point<name_of<output::upper>>(work, settled, interval_point::upper);
  return {settled, range};
}

/// Holds a pair of bounds to each other.
struct bounds_checks {
  check paired;
  check ordered;

  static bounds_checks declare(auto& work) {
    return bounds_checks{work.add_check({"lower", "and upper must be given or missing together"}),
                         work.add_check({"lower", "is above upper"})};
  }

  CALIBRANT_HOST_DEVICE void operator()(index_t row, interval bounds) const {
    if (math::is_missing(bounds.lower) != math::is_missing(bounds.upper)) paired.report(row);
    if (bounds.lower > bounds.upper) ordered.report(row);
  }
};

template <class Policy>
struct interval_source_stage {
  static constexpr stage_traits traits{role::source, signal_kind::none, signal_kind::intervals};
  using reads = typename Policy::reads;
  using writes = interval_outputs;

  struct compute {
    Policy policy;
    rollout_columns<reads::size> columns;
    bounds_checks consistent;
    check lower_fits;
    check upper_fits;

    CALIBRANT_HOST_DEVICE interval operator()(index_t row) const {
      const interval given =
          columns.apply(row, [&](auto... values) { return policy.bounds(values...); });
      consistent(row, given);
      if (policy.range.excludes(given.lower)) lower_fits.report(row);
      if (policy.range.excludes(given.upper)) upper_fits.report(row);
      return given;
    }
  };

  Policy policy;

  interval_signal run(auto& work, no_signal /*start*/) const {
    policy.range.validate();
    const auto columns = load_columns(work, reads{});
    return settle_intervals(work, policy.range, [&] {
      return compute{policy, columns, bounds_checks::declare(work),
                     work.add_check({"lower", outside_range}),
                     work.add_check({"upper", outside_range})};
    });
  }
};

template <class Policy>
struct interval_reducer_stage {
  static constexpr stage_traits traits{role::calibrator, signal_kind::intervals,
                                       signal_kind::rollouts};
  using reads = list<>;
  using writes = list<>;

  struct compute {
    Policy policy;
    const interval* intervals;
    check finite;

    CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
      if (math::is_missing(intervals[row].lower)) return math::missing();
      const double reward = policy.reduce(intervals[row]);
      if (!math::is_finite(reward)) finite.report(row, 0, cause_of(reward));
      return reward;
    }
  };

  Policy policy;

  rollout_signal run(auto& work, interval_signal intervals) const {
    return rollout_signal{map_rollouts(
        work, compute{policy, intervals.values,
                      work.add_check({"the reduced reward", accepts::finite.description})})};
  }
};

struct interval_plan {
  using member = interval;
  using summary = interval_group;

  interval_signal intervals;

  [[nodiscard]] CALIBRANT_HOST_DEVICE interval load(index_t row) const {
    return {intervals.range.to_unit(intervals.values[row].lower),
            intervals.range.to_unit(intervals.values[row].upper)};
  }
  CALIBRANT_HOST_DEVICE static bool absorb(const interval& first, const interval& later) {
    return same_reward(first.lower, later.lower) && same_reward(first.upper, later.upper);
  }
  CALIBRANT_HOST_DEVICE static bool counts(const interval& own) {
    return !math::is_missing(own.lower);
  }
  CALIBRANT_HOST_DEVICE static interval_group summarize(group<interval> members) {
    return interval_group(members);
  }
};

template <class Policy>
struct interval_estimator_stage {
  static constexpr stage_traits traits{role::estimator, signal_kind::intervals,
                                       signal_kind::rollouts, true};
  using reads = list<>;
  using writes = list<>;

  struct compute {
    Policy policy;
    interval_plan plan;
    group_summaries<interval_group> groups;
    mean_terms flat;

    CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
      const interval_group& members = groups.of(row);
      flat.set(row, members.midpoints().squares == 0 ? 1 : 0,
               groups.leads(row) && members.size() > 0);
      const interval own = plan.load(row);
      if (!interval_plan::counts(own)) return 0;
      return policy.advantage(own, members);
    }
  };

  Policy policy;

  rollout_signal run(auto& work, interval_signal intervals) const {
    // A rollout may visit its whole group, whose size only the back end knows.
    constexpr index_t likely_work = 128;
    const interval_plan plan{intervals};
    return map_advantages(work,
                          compute{policy, plan, summarize_groups(work, plan),
                                  work.add_mean("flat_groups", work.rollouts())},
                          likely_work);
  }
};

}  // namespace calibrant::detail
