// How often intervals hold the truth, and how wide they are.
#pragma once

#include <calibrant/detail/engine/intervals.hpp>
#include <calibrant/detail/engine/measure.hpp>

namespace calibrant {
namespace detail {

struct checked_bounds {
  rollout_columns<2> columns;
  bounds_checks consistent;

  CALIBRANT_HOST_DEVICE interval operator()(index_t row) const {
    const interval given{columns.columns[0][row], columns.columns[1][row]};
    consistent(row, given);
    return given;
  }
};

}  // namespace detail

namespace metrics {

/// Reports `interval_width` of `column::lower` and `upper`, and their `coverage` of
/// `column::label`.
struct coverage {
  template <back_end Backend, class Batch>
  result<Backend> operator()(Backend& on, const Batch& data) const {
    using reads = columns<column::lower, column::upper, column::label>;
    return detail::measure<reads>(on, data, [](auto& work) {
      const auto bounds = detail::load_columns(work, columns<column::lower, column::upper>{});
      detail::settle_intervals(work, {-math::infinity(), math::infinity()}, [&] {
        return detail::checked_bounds{bounds, detail::bounds_checks::declare(work)};
      });
    });
  }
};

}  // namespace metrics
}  // namespace calibrant
