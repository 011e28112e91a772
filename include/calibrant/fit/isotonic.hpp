// Isotonic regression: the rising curve nearest to the labels, by pooling adjacent violators.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include <calibrant/core/moments.hpp>
#include <calibrant/detail/host/host_data.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace calibrate {
template <class Space>
class monotone;
}  // namespace calibrate

namespace detail {

struct curve_point {
  double score;
  double value;

 private:
  friend state_access;
  static void each_member(auto& self, auto& visit) { visit(self.score, self.value); }
  void check_loaded() const {
    check_setting("a point's score", score, accepts::finite);
    check_setting("a point's value", value, accepts::finite);
  }
};

CALIBRANT_HOST_DEVICE inline double curve_at(const curve_point* points, index_t count,
                                             double score) {
  const index_t next =
      math::first_where(0, count, [&](index_t k) { return points[k].score > score; });
  if (next == 0 || next == count) return points[next == 0 ? 0 : count - 1].value;
  const curve_point left = points[next - 1];
  const curve_point right = points[next];
  const double way = (score - left.score) / (right.score - left.score);
  const double value = left.value + way * (right.value - left.value);
  // Rounding must not take it past the next point.
  return left.value <= right.value ? math::min(value, right.value) : math::max(value, right.value);
}

}  // namespace detail

namespace fit {

/// Straight between its points, and level beyond them. It can be saved.
class monotone_curve {
 public:
  /// On the host. `calibrate::monotone` runs it on a back end.
  template <class Scores>
  [[nodiscard]] std::vector<double> operator()(const Scores& scores) const {
    std::vector<double> values = detail::read_numbers("score", scores, accepts::finite_or_missing);
    for (double& value : values) {
      if (!math::is_missing(value))
        value = detail::curve_at(points_.data(), static_cast<index_t>(points_.size()), value);
    }
    return values;
  }

 private:
  friend struct isotonic;
  template <class Space>
  friend class calibrate::monotone;
  monotone_curve() = default;

  friend detail::state_access;
  static constexpr const char* kind = "monotone_curve";
  static void each_member(auto& self, auto& visit) { visit(self.points_); }
  void check_loaded() const {
    if (points_.empty())
      detail::fail("there is nothing to fit: no rollout has a score, a label and a weight");
    for (std::size_t k = 1; k < points_.size(); ++k) {
      const double run = points_[k].score - points_[k - 1].score;
      const double rise = points_[k].value - points_[k - 1].value;
      if (!(run > 0 && rise >= 0 && math::is_finite(run + rise)))
        detail::fail("the curve does not rise by finite steps");
    }
  }

  std::vector<detail::curve_point> points_;
};

/// It makes a `monotone_curve`, which `calibrate::monotone` applies.
struct isotonic {
  /// Sample weights are optional. A rollout that lacks its score or its label is left out.
  template <class Scores, class Labels, class... Weights>
  monotone_curve operator()(const Scores& scores, const Labels& labels,
                            const Weights&... weights) const {
    const std::vector<double> x = detail::read_numbers("score", scores, accepts::finite_or_missing);
    const std::vector<double> y = detail::read_numbers("label", labels, accepts::finite_or_missing);
    const std::vector<double> shares = detail::read_weights("score", x.size(), weights...);
    detail::check_count("label", y.size(), "score", x.size());
    std::vector<pool> singles;
    for (std::size_t row = 0; row < x.size(); ++row) {
      if (math::is_missing(x[row]) || math::is_missing(y[row]) || shares[row] == 0) continue;
      singles.push_back({x[row], x[row], {shares[row], y[row], 0}});
    }
    return pooled(std::move(singles));
  }

 private:
  struct pool {
    double lowest;
    double highest;
    moments labels;
  };

  static monotone_curve pooled(std::vector<pool> singles) {
    // Equal scores come with falling labels, so they pool, as one score must.
    std::stable_sort(singles.begin(), singles.end(), [](const pool& a, const pool& b) {
      return a.lowest != b.lowest ? a.lowest < b.lowest : a.labels.mean > b.labels.mean;
    });
    std::vector<pool> pools;
    for (pool next : singles) {
      for (; !pools.empty() &&
             (pools.back().labels.mean >= next.labels.mean || pools.back().highest == next.lowest);
           pools.pop_back()) {
        next.labels.merge(pools.back().labels);
        next.lowest = pools.back().lowest;
      }
      pools.push_back(next);
    }
    monotone_curve curve;
    for (const pool& each : pools) {
      curve.points_.push_back({each.lowest, each.labels.mean});
      if (each.highest > each.lowest) curve.points_.push_back({each.highest, each.labels.mean});
    }
    curve.check_loaded();
    return curve;
  }
};

}  // namespace fit
}  // namespace calibrant::inline CALIBRANT_RELEASE
