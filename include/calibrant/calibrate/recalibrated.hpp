// Corrects a judge's scores by a fitted, rising map.
#pragma once

#include <cstddef>
#include <vector>

#include <calibrant/engine/resident.hpp>
#include <calibrant/engine/stage.hpp>
#include <calibrant/fit/isotonic.hpp>

namespace calibrant {
namespace detail {

/// Judges do say exactly 0 and 1, whose log-odds would be infinite.
CALIBRANT_HOST_DEVICE inline double log_odds(double probability, double margin) {
  const double within = math::clamp(probability, margin, 1 - margin);
  return math::log(within / (1 - within));
}

inline constexpr domain margin_domain{
    .lowest = 1e-15, .highest = 0.49, .description = "a number from 1e-15 to 0.49"};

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

/// p ← σ(slope · log-odds of p + intercept), with p first kept `margin` from 0 and 1.
/// `fit::online_recalibration` fits it.
struct log_odds_line {
  using reads = columns<>;

  double slope = 1;
  double intercept = 0;
  double margin = 1e-4;

  void validate() const {
    check_setting("log_odds_line::slope", slope, accepts::finite);
    check_setting("log_odds_line::intercept", intercept, accepts::finite);
    check_setting("log_odds_line::margin", margin, detail::margin_domain);
  }

  /// NaN, which a pipeline reports, for a number that is not a probability.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double calibrate(double probability) const {
    if (probability < 0 || probability > 1) return math::missing();
    return math::sigmoid(slope * detail::log_odds(probability, margin) + intercept);
  }
};

/// r ← curve(r). It copies the curve to the back end, so make a new one after a refit.
template <class Space>
class monotone {
 public:
  template <detail::backend_type Backend>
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
