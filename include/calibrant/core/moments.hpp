// Summaries that merge across groups, threads and ranks.
#pragma once

#include <calibrant/core/math.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// Numbers that are added up place by place. Written `summands<2>{reward * length, length}`.
template <int Count>
struct summands {
  /// The numbers.
  double values[static_cast<unsigned>(Count)]{};

  /// One of them.
  CALIBRANT_INLINE double operator[](int i) const { return values[i]; }
  /// Adds the other's to these.
  CALIBRANT_HOST_DEVICE void merge(const summands& other) {
    for (int i = 0; i < Count; ++i) values[i] += other.values[i];
  }
};

/// The count, mean and spread of some numbers, which can be merged without losing digits.
struct moments {
  /// How many there are, or their total weight.
  double count = 0;
  /// Their mean.
  double mean = 0;
  /// The sum of squared distances from the mean.
  double squares = 0;

  /// Adds one number.
  CALIBRANT_HOST_DEVICE void add(double value) { merge({1, value, 0}); }

  /// Chan, Golub and LeVeque's update. Equal values keep their exact mean and a variance of 0.
  CALIBRANT_HOST_DEVICE void merge(const moments& other) {
    if (other.count == 0) return;
    const double share = other.count / (count + other.count);
    const double gap = other.mean - mean;
    mean += gap * share;
    squares += other.squares + gap * count * gap * share;
    count += other.count;
  }

  /// With divisor n - 1, and 0 for fewer than two values.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double sample_variance() const {
    return count > 1 ? squares / (count - 1) : 0;
  }

  /// With divisor n, and 0 for no values.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double population_variance() const {
    return count > 0 ? squares / count : 0;
  }
};

namespace detail {

/// The sums are of weights over the largest, so that no square overflows or vanishes.
struct weight_sums {
  double largest = 0;
  double sum = 0;
  double squares = 0;

  CALIBRANT_HOST_DEVICE static weight_sums of(double weight) { return {weight, 1, 1}; }

  CALIBRANT_HOST_DEVICE void merge(weight_sums other) {
    if (other.largest > largest) {
      const weight_sums smaller = *this;
      *this = other;
      other = smaller;
    }
    if (other.largest == 0) return;
    const double share = other.largest / largest;
    sum += share * other.sum;
    squares += share * share * other.squares;
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double effective_size() const {
    return largest > 0 ? sum * sum / squares : 0;
  }
};

}  // namespace detail
}  // namespace calibrant::inline CALIBRANT_RELEASE
