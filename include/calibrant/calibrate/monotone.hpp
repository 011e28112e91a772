// Corrects a judge's scores by a fitted, rising curve.
#pragma once

#include <calibrant/concepts/rollout_map.hpp>
#include <calibrant/fit/isotonic.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

struct follow_curve {
  static constexpr bool nonlinear = true;

  fitted_table<curve_point> table;

  [[nodiscard]] CALIBRANT_HOST_DEVICE double calibrate(double score) const {
    return curve_at(table.begin(), table.size(), score);
  }
};

}  // namespace detail

namespace calibrate {

/// r ← curve(r). It copies the curve to the back end, so make a new one after a refit.
template <class Space>
class monotone : public with_table<detail::follow_curve, Space> {
 public:
  /// Copies the curve to the back end.
  template <back_end Backend>
  monotone(Backend& on, const fit::monotone_curve& curve)
      : monotone::with_table(on, curve.points_, {}) {}
};

template <class Backend>
monotone(Backend&, const fit::monotone_curve&) -> monotone<typename Backend::space>;

}  // namespace calibrate
}  // namespace calibrant::inline CALIBRANT_RELEASE
