// A number that was estimated from a sample.
#pragma once

#include <calibrant/core/math.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// It has a 95% interval. All three numbers are NaN where the data cannot tell.
struct estimate {
  /// The best guess.
  double value = math::missing();
  /// The interval's lower end.
  double lower = math::missing();
  /// The interval's upper end.
  double upper = math::missing();

  /// Whether the data could tell.
  [[nodiscard]] bool known() const { return !math::is_missing(value); }
};

namespace detail {

/// Student's 97.5% point by Fisher's expansion, within 0.001 from 9 degrees of freedom on.
inline double student_t(double freedom) {
  return 1.959963984540054 + (2.372272 + (2.822499 + 2.555850 / freedom) / freedom) / freedom;
}

}  // namespace detail
}  // namespace calibrant::inline CALIBRANT_RELEASE
