// The arithmetic on logits, in base 2. A formula takes its `Math` as an argument, so that it is
// written once for a CPU's vectors, for a warp, and for the few values that are taken in double.
//   at_most(x, limit)      the lesser of |x| and |limit|, and the limit if x is NaN
//   decay(x)               2^−x, for x from 0 to `underflow`, where it is exactly 0
//   larger_power(a, b)     the larger of 2^a and 2^b, for a and b from -inf to about 0
//   log2(x)                for a normal x
#pragma once

#include <calibrant/core/math.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

inline constexpr double log2_e = 1.4426950408889634;
inline constexpr double ln_2 = 0.6931471805599453;

/// A power of two, and the same less 1, which keeps its digits near 0.
template <class Real>
struct decayed {
  Real power;
  Real less_one;
};

/// By Horner's rule, from the constant term up.
template <class Real, class... More>
CALIBRANT_INLINE Real polynomial([[maybe_unused]] Real x, Real constant, More... more) {
  if constexpr (sizeof...(more) == 0) {
    return constant;
  } else {
    return constant + x * polynomial(x, more...);
  }
}

/// In float, with no call and no branch, so that a loop vectorises.
struct portable_math {
  using real = float;
  /// Subnormal numbers would be slow.
  static constexpr float underflow = 127;

  /// As unsigned bits, sizes keep their order and NaN is above them all.
  CALIBRANT_INLINE static float at_most(float x, float limit) {
    const auto one = bit_cast<std::uint32_t>(math::abs(x));
    const auto other = bit_cast<std::uint32_t>(math::abs(limit));
    return bit_cast<float>(one < other ? one : other);
  }

  CALIBRANT_INLINE static decayed<float> decay(float x) {
    constexpr float round_shift = 0x1.8p23F + 127;  // leaves the biased exponent in the low bits
    const float shifted = round_shift - x;
    const float f = (round_shift - shifted) - x;
    const auto scale = bit_cast<float>(bit_cast<std::uint32_t>(shifted) << 23U);
    // A minimax fit to (2^f − 1) / f on [-0.5, 0.5], in Estrin's order for a short chain.
    const float square = f * f;
    const float series = (0.693147181F + 0.240226498F * f) +
                         square * ((0.0555036991F + 0.00961825214F * f) +
                                   square * (0.00133866481F + 0.00015396469F * f));
    const float step = scale * f;
    return {scale + step * series, (scale - 1) + step * series};
  }

  CALIBRANT_INLINE static float larger_power(float a, float b) {
    return decay(at_most(a, at_most(b, underflow))).power;
  }

  CALIBRANT_INLINE static float log2(float x) {
    constexpr std::int32_t root_of_half = 0x3f3504f3;
    const std::int32_t power = (bit_cast<std::int32_t>(x) - root_of_half) >> 23;
    const auto near_one = bit_cast<float>(bit_cast<std::int32_t>(x) - power * (1 << 23));
    const float t = (near_one - 1) / (near_one + 1);
    // The series of 2 · atanh(t) / ln 2.
    return static_cast<float>(power) + t * polynomial(t * t, 2.88539008F, 0.961796694F,
                                                      0.577078016F, 0.412198583F, 0.320598898F);
  }
};

struct exact_math {
  using real = double;
  static constexpr double underflow = 1100;

  CALIBRANT_INLINE static double at_most(double x, double limit) {
    return std::fmin(math::abs(x), math::abs(limit));
  }
  CALIBRANT_INLINE static decayed<double> decay(double x) {
    return {std::exp2(-x), std::expm1(-x * ln_2)};
  }
  CALIBRANT_INLINE static double larger_power(double a, double b) {
    return std::exp2(math::max(a, b));
  }
  CALIBRANT_INLINE static double log2(double x) { return std::log2(x); }
};

/// A NaN passes through.
CALIBRANT_INLINE float hyperbolic_tangent(float x) {
  const float exponent = math::abs(x) * static_cast<float>(2 * log2_e);
  const float drop = portable_math::decay(math::min(exponent, portable_math::underflow)).less_one;
  return std::copysign(drop / (2 + drop), x);
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
