// Functions of a logit that vectorise in float, and their plain forms in double.
#pragma once

#include <calibrant/core/math.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// e^x for x up to about 0. In float it is 0 where it would be subnormal, which is slow.
CALIBRANT_INLINE float probability_of(float x) {
  return math::select(x < -87, 0.0F, math::exp(math::max(x, -87.0F)));
}

CALIBRANT_INLINE double probability_of(double x) {
  return math::exp(x);
}

/// e^−x − 1, given `power` = e^−x.
CALIBRANT_INLINE float power_less_one(float x, float power) {
  const float series =
      x * (-1 + x * (1 / 2.0F +
                     x * (-1 / 6.0F + x * (1 / 24.0F + x * (-1 / 120.0F + x * (1 / 720.0F))))));
  return math::select(x < 0.25F, series, power - 1);
}

CALIBRANT_INLINE double power_less_one(double x, double /*power*/) {
  return std::expm1(-x);
}

/// log x for a normal x up to 1, given x − 1 with all its digits.
CALIBRANT_INLINE float log_of_share(float x, float less_one) {
  constexpr std::int32_t root_of_half = 0x3f3504f3;
  const std::int32_t power = (bit_cast<std::int32_t>(x) - root_of_half) >> 23;
  const auto near_one = bit_cast<float>(bit_cast<std::int32_t>(x) - power * (1 << 23));
  const float t = math::select(power == 0, less_one, near_one - 1) / (near_one + 1);
  const float s = t * t;
  return static_cast<float>(power) * 0.693147181F +
         t * (2 + s * (2 / 3.0F + s * (2 / 5.0F + s * (2 / 7.0F + s * (2 / 9.0F)))));
}

CALIBRANT_INLINE double log_of_share(double x, double less_one) {
  return x > 0.5 ? std::log1p(less_one) : math::log(x);
}

/// Near 0 it is Lambert's continued fraction, since 1 − e^−2x would cancel.
CALIBRANT_INLINE float hyperbolic_tangent(float x) {
  const float square = x * x;
  const float power = probability_of(-2 * math::abs(x));
  const bool small = square < 0.5F;
  return math::select(small, x * (945 + square * (105 + square)),
                      math::select(x < 0, power - 1, 1 - power)) /
         math::select(small, 945 + square * (420 + square * 15), 1 + power);
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
