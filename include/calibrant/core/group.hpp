// What a policy sees of one group.
#pragma once

#include <calibrant/core/moments.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// Values that lie side by side elsewhere, like a `std::span` that a GPU can use.
template <class T>
class span_of {
 public:
  span_of() = default;
  /// Points at `size` values.
  CALIBRANT_HOST_DEVICE span_of(T* values, index_t size) : values_(values), size_(size) {}
  /// The same values as another's, to be read only.
  template <class Writable, class = std::enable_if_t<std::is_same_v<const Writable, T>>>
  CALIBRANT_HOST_DEVICE span_of(span_of<Writable> other)  // NOLINT(google-explicit-constructor)
      : values_(other.begin()), size_(other.size()) {}

  /// How many values it has.
  [[nodiscard]] CALIBRANT_HOST_DEVICE index_t size() const { return size_; }
  /// The first value.
  [[nodiscard]] CALIBRANT_HOST_DEVICE T* begin() const { return values_; }
  /// One past the last value.
  [[nodiscard]] CALIBRANT_HOST_DEVICE T* end() const { return values_ + size_; }
  /// One value.
  CALIBRANT_HOST_DEVICE T& operator[](index_t i) const { return values_[i]; }

 private:
  T* values_ = nullptr;
  index_t size_ = 0;
};

/// The rollouts of a group that have a reward. An episode in several rows appears once.
template <class Member>
class group : public span_of<const Member> {
 public:
  group() = default;
  /// Points at members that lie elsewhere.
  CALIBRANT_HOST_DEVICE group(const Member* members, index_t size)
      : span_of<const Member>(members, size) {}
  /// The same members as a span's, to be read only.
  CALIBRANT_HOST_DEVICE group(span_of<Member> members)  // NOLINT(google-explicit-constructor)
      : span_of<const Member>(members) {}
};

/// A group's rewards, with their statistics computed once, in double.
class reward_group : public group<double> {
 public:
  reward_group() = default;
  /// Works out the statistics. `missing` counts the group's other rollouts.
  CALIBRANT_HOST_DEVICE explicit reward_group(group<double> rewards, index_t missing = 0)
      : group(rewards), missing_(missing) {
    for (const double reward : rewards) {
      moments_.add(reward);
      flat_ = flat_ && reward == rewards[0];
      second_ = math::max(second_, math::min(highest_, reward));
      highest_ = math::max(highest_, reward);
    }
  }

  /// The mean reward.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double mean() const { return moments_.mean; }
  /// The std, with divisor G - 1, and 0 for a group of one.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double stddev() const {
    return math::sqrt(moments_.sample_variance());
  }
  /// The rewards' count, mean and spread.
  [[nodiscard]] CALIBRANT_HOST_DEVICE const moments& statistics() const { return moments_; }
  /// The best reward, or -inf if the group is empty.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double highest() const { return highest_; }
  /// The next best, which in a tie equals the best; -inf if there is none.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double second_highest() const { return second_; }
  /// Whether no two rewards differ. A pipeline makes those equal that differ only by rounding.
  [[nodiscard]] CALIBRANT_HOST_DEVICE bool flat() const { return flat_; }
  /// How many of the group's rollouts have no reward, and so are not among its members.
  [[nodiscard]] CALIBRANT_HOST_DEVICE index_t missing() const { return missing_; }

 private:
  index_t missing_ = 0;
  moments moments_;
  double highest_ = -math::infinity();
  double second_ = -math::infinity();
  bool flat_ = true;
};

/// A rollout as a group factor sees it: the verifier's verdict beside the signal's.
struct scored_rollout {
  /// The verifier's reward.
  double reward;
  /// The signal's mean over tokens or turns, its one value, or its interval's midpoint.
  double mean_token_reward;
  /// How many tokens that mean is over; at least 1.
  double tokens;
};

namespace detail {

CALIBRANT_INLINE bool within_rounding(double one, double other, double rounding) {
  return math::abs(one - other) <= rounding * math::abs(one);
}

/// Makes rewards equal if they differ only by rounding, which a division by their std would scale
/// up to full size.
CALIBRANT_INLINE void level_rounding(span_of<double> rewards, double rounding) {
  index_t alike = 1;
  while (alike < rewards.size() && within_rounding(rewards[0], rewards[alike], rounding)) ++alike;
  for (index_t i = 1; alike == rewards.size() && i < alike; ++i) rewards[i] = rewards[0];
}

}  // namespace detail
}  // namespace calibrant::inline CALIBRANT_RELEASE
