// Rewards that are known only within bounds.
#pragma once

#include <calibrant/core/domain.hpp>
#include <calibrant/core/group.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// Both bounds belong to it. Two NaNs mean that it is missing.
struct interval {
  /// The lower bound.
  double lower;
  /// The upper bound.
  double upper;

  /// The distance between the bounds.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double width() const { return upper - lower; }
  /// Halfway between the bounds.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double midpoint() const { return lower + width() / 2; }
  /// Whether the value lies within the bounds, or on one.
  [[nodiscard]] CALIBRANT_HOST_DEVICE bool contains(double value) const {
    return value >= lower && value <= upper;
  }
};

/// α, the share of rewards that their intervals may miss. A plain number converts to it.
struct miscoverage {
  /// The share.
  double value;
  /// Whether an adaptive level chose it. Only such a level may ask for more than a calibration set
  /// can tell, and so for the whole range.
  bool adapts = false;

  /// Takes both.
  constexpr miscoverage(double alpha, bool adaptive = false)  // NOLINT(*-explicit-*)
      : value(alpha), adapts(adaptive) {}
  /// The share.
  constexpr operator double() const { return value; }  // NOLINT(*-explicit-*)
};

/// Where every reward lies.
struct reward_range {
  /// The lowest possible reward.
  double lowest = 0;
  /// The highest possible reward.
  double highest = 1;

  void validate() const {
    if (!(span() > 0 && math::is_finite(span()))) {
      detail::fail("the reward range is ", lowest, " to ", highest,
                   "; expected finite bounds, the lowest first");
    }
    check_setting("the lowest reward", lowest, accepts::finite);
    check_setting("the highest reward", highest, accepts::finite);
  }

  /// The distance between the two.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double span() const { return highest - lowest; }
  /// Whether a reward lies outside. A missing one does not.
  [[nodiscard]] CALIBRANT_HOST_DEVICE bool excludes(double reward) const {
    return reward < lowest || reward > highest;
  }
  /// How far outside a reward lies, as a share of the span. It is below 0 for one within.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double overshoot(double reward) const {
    return math::max(lowest - reward, reward - highest) / span();
  }
  /// The nearest reward within the range.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double clamp(double reward) const {
    // Not math::clamp, whose masks suit vector loops but are slow one value at a time.
    const double raised = reward < lowest ? lowest : reward;
    return highest < raised ? highest : raised;
  }
  /// Maps the range to [0, 1].
  [[nodiscard]] CALIBRANT_HOST_DEVICE double to_unit(double reward) const {
    return (reward - lowest) / span();
  }
  /// Maps [0, 1] to the range.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double from_unit(double unit) const {
    return clamp(lowest + span() * unit);
  }
};

/// A group's intervals, on the reward range mapped to [0, 1].
class interval_group : public group<interval> {
 public:
  interval_group() = default;
  /// Works out the statistics.
  CALIBRANT_HOST_DEVICE explicit interval_group(group<interval> members) : group(members) {
    for (const interval& member : members) {
      midpoints_.add(member.midpoint());
      widths_.add(member.width());
    }
  }

  /// The count, mean and spread of the midpoints.
  [[nodiscard]] CALIBRANT_HOST_DEVICE const moments& midpoints() const { return midpoints_; }
  /// The same of the widths.
  [[nodiscard]] CALIBRANT_HOST_DEVICE const moments& widths() const { return widths_; }

 private:
  moments midpoints_;
  moments widths_;
};

namespace detail {

/// A regression overshoots its range a little, and is clamped. A prediction beyond the second share
/// of the span, or a batch that is mostly beyond the first, is on another scale.
inline constexpr double usual_overshoot = 0.2;
inline constexpr double largest_overshoot = 0.5;

inline constexpr const char* outside_range =
    "is outside the reward range, which is 0 to 1 unless it is set";

}  // namespace detail
}  // namespace calibrant::inline CALIBRANT_RELEASE
