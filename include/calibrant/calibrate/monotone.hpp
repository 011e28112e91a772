// Corrects a judge's scores by a fitted, rising curve.
#pragma once

#include <cstddef>
#include <vector>

#include <calibrant/detail/engine/resident.hpp>
#include <calibrant/detail/engine/stage.hpp>
#include <calibrant/fit/isotonic.hpp>

namespace calibrant {
namespace detail {

struct follow_curve {
  using reads = list<>;

  const curve_point* points;
  index_t count;

  [[nodiscard]] CALIBRANT_HOST_DEVICE double calibrate(double score) const {
    return curve_at(points, count, score);
  }
};

}  // namespace detail

namespace calibrate {

/// r ← curve(r). It copies the curve to the back end, so make a new one after a refit.
template <class Space>
class monotone {
 public:
  template <back_end Backend>
  monotone(Backend& on, const fit::monotone_curve& curve)
      : points_(on, curve.points_), count_(static_cast<index_t>(curve.points_.size())) {}

  static constexpr detail::stage_traits traits =
      detail::rollout_calibrator_stage<detail::follow_curve>::traits;
  using reads = detail::list<>;
  using writes = detail::list<>;

  detail::rollout_signal run(auto& work, detail::rollout_signal scores) const {
    return detail::as_stage(detail::follow_curve{points_.in(work), count_}).run(work, scores);
  }

 private:
  detail::resident<detail::curve_point, Space> points_;
  index_t count_;
};

template <class Backend>
monotone(Backend&, const fit::monotone_curve&) -> monotone<typename Backend::space>;

}  // namespace calibrate
}  // namespace calibrant
