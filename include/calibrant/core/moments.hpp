// Count, mean and variance, in a form that merges across groups, threads and ranks.
#pragma once

#include <calibrant/core/math.hpp>

namespace calibrant {

struct moments {
  double count = 0;
  double mean = 0;
  /// The sum of squared distances from the mean.
  double squares = 0;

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

  [[nodiscard]] CALIBRANT_HOST_DEVICE double population_variance() const {
    return count > 0 ? squares / count : 0;
  }
};

}  // namespace calibrant
