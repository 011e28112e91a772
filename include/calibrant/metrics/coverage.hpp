// How often intervals hold the truth, and how wide they are.
#pragma once

#include <calibrant/detail/engine/intervals.hpp>
#include <calibrant/detail/engine/measure.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

struct checked_bounds {
  const double* lower;
  const double* upper;
  bounds_checks consistent;

  CALIBRANT_HOST_DEVICE interval operator()(index_t row) const {
    return consistent(row, {lower[row], upper[row]}, false);
  }
};

}  // namespace detail

namespace metrics {

/// Reports `interval_width` of `column::lower` and `upper`, and their `coverage` of
/// `column::label`.
struct coverage {
  /// The measures are the result's diagnostics.
  template <back_end Backend, class Batch>
  result<Backend> operator()(Backend& on, const Batch& data) const {
    using reads = columns<column::lower, column::upper, column::label>;
    return detail::measure<reads>(on, data, [](auto& work) {
      const reward_range any{-math::infinity(), math::infinity()};
      const detail::checked_bounds bounds{
          detail::rollout_column<detail::name_of<column::lower>>(work),
          detail::rollout_column<detail::name_of<column::upper>>(work),
          detail::bounds_checks::declare(work, any)};
      detail::label_intervals(work, detail::map_rollouts(work, bounds), any);
    });
  }
};

}  // namespace metrics
}  // namespace calibrant::inline CALIBRANT_RELEASE
