// What a policy that sees a whole group or row works with: spans, and their order.
#pragma once

#include <calibrant/core/group.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// One span for each rollout of a group, of its unmasked tokens or turns.
template <class T>
class spans_of {
 public:
  /// Span i runs from `values + starts[i]` to `values + starts[i + 1]`, and `starts[0]` is 0.
  CALIBRANT_HOST_DEVICE spans_of(T* values, const index_t* starts, index_t size)
      : values_(values), starts_(starts), size_(size) {}

  /// How many rollouts there are.
  [[nodiscard]] CALIBRANT_HOST_DEVICE index_t size() const { return size_; }
  /// One rollout's values.
  CALIBRANT_HOST_DEVICE span_of<T> operator[](index_t i) const {
    return {values_ + starts_[i], starts_[i + 1] - starts_[i]};
  }
  /// The values of all rollouts, one after another.
  [[nodiscard]] CALIBRANT_HOST_DEVICE span_of<T> flat() const { return {values_, starts_[size_]}; }

 private:
  T* values_;
  const index_t* starts_;
  index_t size_;
};

/// Collects rewards of a policy's own choosing or making, so that an estimator can compare them.
class reward_list {
 public:
  /// The library makes these, for such an entry of `temporaries`.
  CALIBRANT_HOST_DEVICE reward_list(double* room, double rounding)
      : room_(room), rounding_(rounding) {}

  /// Adds a reward, or counts it as missing.
  CALIBRANT_HOST_DEVICE void add(double reward) {
    if (math::is_missing(reward)) {
      ++missing_;
    } else {
      room_[size_++] = reward;
    }
  }

  /// Empties the list, and returns what it held, which is valid until the next `add`. Rewards that
  /// differ only by rounding are made equal, as a pipeline makes them.
  CALIBRANT_HOST_DEVICE reward_group take() {
    detail::level_rounding({room_, size_}, rounding_);
    const reward_group taken(group<double>(room_, size_), missing_);
    size_ = missing_ = 0;
    return taken;
  }

 private:
  double* room_;
  double rounding_;
  index_t size_ = 0;
  index_t missing_ = 0;
};

namespace detail {

template <class T>
CALIBRANT_INLINE void exchange(T& one, T& other) {
  const T kept = one;
  one = other;
  other = kept;
}

/// NaN is neither below nor above a number, so `<` alone would leave the numbers out of order too.
struct ascending {
  template <class T>
  CALIBRANT_HOST_DEVICE bool operator()(const T& one, const T& other) const {
    if constexpr (std::is_floating_point_v<T>) {
      if (math::is_missing(other)) return !math::is_missing(one);
    }
    return one < other;
  }
};

}  // namespace detail

namespace math {

/// Sorts in place. It is a heapsort, which needs neither memory nor recursion, and is not stable.
template <class T, class Less>
CALIBRANT_HOST_DEVICE void sort(span_of<T> values, const Less& less) {
  const auto sift_down = [&](index_t parent, index_t end) {
    for (index_t child = 2 * parent + 1; child < end; parent = child, child = 2 * child + 1) {
      if (child + 1 < end && less(values[child], values[child + 1])) ++child;
      if (!less(values[parent], values[child])) return;
      detail::exchange(values[parent], values[child]);
    }
  };
  for (index_t parent = values.size() / 2 - 1; parent >= 0; --parent)
    sift_down(parent, values.size());
  for (index_t end = values.size() - 1; end > 0; --end) {
    detail::exchange(values[0], values[end]);
    sift_down(0, end);
  }
}

/// Sorts from the least to the greatest, with missing values last.
template <class T>
CALIBRANT_HOST_DEVICE void sort(span_of<T> values) {
  sort(values, detail::ascending{});
}

/// The value below which this share of `values` lies, as in NumPy's `nanquantile`. Missing values
/// are left out, and with no others it is NaN. It reorders them, in time that is linear on average.
CALIBRANT_HOST_DEVICE inline double quantile(span_of<double> values, double share) {
  index_t present = 0;
  for (double& value : values) {
    if (!is_missing(value)) detail::exchange(values[present++], value);
  }
  if (present == 0 || is_missing(share)) return missing();
  values = {values.begin(), present};
  const double place = clamp(share, 0.0, 1.0) * static_cast<double>(values.size() - 1);
  const auto rank = static_cast<index_t>(place);
  // Hoare's selection: each round partitions the stretch that holds the rank.
  for (index_t low = 0, high = values.size() - 1; low < high;) {
    const double pivot = values[rank];
    index_t left = low;
    index_t right = high;
    while (left <= right) {
      while (values[left] < pivot) ++left;
      while (pivot < values[right]) --right;
      if (left <= right) detail::exchange(values[left++], values[right--]);
    }
    if (right < rank) low = left;
    if (rank < left) high = right;
  }
  const double fraction = place - static_cast<double>(rank);
  if (fraction == 0) return values[rank];
  double next = values[rank + 1];
  for (index_t i = rank + 2; i < values.size(); ++i) next = min(next, values[i]);
  return values[rank] + fraction * (next - values[rank]);
}

/// The `quantile` of one half.
CALIBRANT_HOST_DEVICE inline double median(span_of<double> values) {
  return quantile(values, 0.5);
}

}  // namespace math

/// Groups places by their keys. For each key it calls `visit(span_of<const index_t> places)`, with
/// the places in ascending order. `order` is scratch, as long as `keys`. Whole numbers are exact as
/// keys up to 2^53.
template <class Visit>
CALIBRANT_HOST_DEVICE void for_each_subgroup(span_of<const double> keys, span_of<index_t> order,
                                             const Visit& visit) {
  for (index_t i = 0; i < keys.size(); ++i) order[i] = i;
  math::sort(span_of<index_t>(order.begin(), keys.size()), [&](index_t one, index_t other) {
    const double first = math::value_or(keys[one], math::infinity());
    const double second = math::value_or(keys[other], math::infinity());
    return first < second || (first == second && one < other);
  });
  // A missing key equals no other, so its place is alone.
  for (index_t first = 0, end = 1; first < keys.size(); first = end++) {
    while (end < keys.size() && keys[order[end]] == keys[order[first]]) ++end;
    visit(span_of<const index_t>(order.begin() + first, end - first));
  }
}

}  // namespace calibrant::inline CALIBRANT_RELEASE
