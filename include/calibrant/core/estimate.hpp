// A number that was estimated from a sample.
#pragma once

#include <calibrant/core/math.hpp>

namespace calibrant {

/// With its 95% interval. All three are NaN where the data cannot tell.
struct estimate {
  double value = math::missing();
  double lower = math::missing();
  double upper = math::missing();

  [[nodiscard]] bool known() const { return !math::is_missing(value); }
};

}  // namespace calibrant
