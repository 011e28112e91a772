// Any weight as a function of training progress. Published (DC-Jev).
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>
#include <vector>

#include <calibrant/core/domain.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::judge {

/// A point that a `curriculum` passes through.
struct knot {
  /// How far training has come, in any unit.
  double progress;
  /// The value there.
  double value;
};

/// How a `curriculum` joins its knots: by straight lines, or by half a cosine.
enum class easing { linear, cosine };

/// Joins its knots, and stays level before the first and after the last.
class curriculum {
 public:
  /// Throws `error` unless there are knots, in rising order of progress.
  explicit curriculum(std::vector<knot> knots, easing join = easing::linear)
      : knots_(std::move(knots)), join_(join) {
    if (knots_.empty()) detail::fail("a curriculum needs at least one knot");
    for (std::size_t k = 0; k < knots_.size(); ++k) {
      check_setting("a curriculum knot's progress", knots_[k].progress, accepts::finite);
      check_setting("a curriculum knot's value", knots_[k].value, accepts::finite);
      if (k == 0 || knots_[k].progress > knots_[k - 1].progress) continue;
      detail::fail("curriculum knot ", k, " is out of order: its progress is ", knots_[k].progress,
                   ", and that of the knot before it is ", knots_[k - 1].progress);
    }
  }

  /// The value at this progress.
  [[nodiscard]] double operator()(double progress) const {
    check_setting("the training progress", progress, accepts::finite);
    const auto next = std::ranges::upper_bound(knots_, progress, {}, &knot::progress);
    if (next == knots_.begin()) return next->value;
    const knot last = *(next - 1);
    if (next == knots_.end()) return last.value;
    const double way = (progress - last.progress) / (next->progress - last.progress);
    return std::lerp(last.value, next->value,
                     join_ == easing::linear ? way : (1 - std::cos(std::numbers::pi * way)) / 2);
  }

 private:
  std::vector<knot> knots_;
  easing join_;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::judge
