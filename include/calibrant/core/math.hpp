// Arithmetic for policies: callable on a GPU, and free of branches so that CPU loops vectorise.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>

#include <calibrant/detail/base/meta.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::math {

/// NaN, which marks a missing reward.
template <std::floating_point Real = double>
CALIBRANT_INLINE Real missing() {
  return static_cast<Real>(__builtin_nanf(""));
}

/// Positive infinity.
template <std::floating_point Real = double>
CALIBRANT_INLINE Real infinity() {
  return static_cast<Real>(__builtin_huge_valf());
}

/// Whether it is NaN.
template <std::floating_point Real>
CALIBRANT_INLINE bool is_missing(Real value) {
  return value != value;  // NOLINT(misc-redundant-expression): true of NaN alone
}

/// `a && b`, without the branch.
CALIBRANT_INLINE bool both(bool a, bool b) {
  return a & b;
}

/// `a || b`, without the branch.
CALIBRANT_INLINE bool either(bool a, bool b) {
  return a | b;
}

/// `condition ? if_true : if_false`. GCC will not vectorise the operator around arithmetic.
template <class T>
CALIBRANT_INLINE T select(bool condition, T if_true, T if_false) {
#ifndef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>) {
    using bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    const bits mask = bits{0} - static_cast<bits>(condition);
    return detail::bit_cast<T>((detail::bit_cast<bits>(if_true) & mask) |
                               (detail::bit_cast<bits>(if_false) & ~mask));
  }
#endif
  return condition ? if_true : if_false;
}

/// `value`, or `otherwise` if it is missing.
template <std::floating_point Real>
CALIBRANT_INLINE Real value_or(Real value, std::type_identity_t<Real> otherwise) {
  return select(is_missing(value), otherwise, value);
}

/// The lesser. A missing `value` passes through.
template <class T>
CALIBRANT_INLINE T min(T value, T highest) {
  return select(highest < value, highest, value);
}

/// The greater. A missing `value` passes through.
template <class T>
CALIBRANT_INLINE T max(T value, T lowest) {
  return select(value < lowest, lowest, value);
}

/// The nearest value within the bounds. A missing `value` passes through.
template <class T>
CALIBRANT_INLINE T clamp(T value, T lowest, T highest) {
  return min(max(value, lowest), highest);
}

/// A setting in a token's precision. One that is too large for it stays finite.
template <std::floating_point Real>
CALIBRANT_INLINE Real narrow(double setting) {
  constexpr double most = sizeof(Real) == 4 ? __FLT_MAX__ : __DBL_MAX__;
  // On the bits, which a compiler may hoist out of a loop, since they raise no exception.
  const auto bits = detail::bit_cast<std::int64_t>(setting);
  const std::int64_t size = bits & INT64_MAX;
  const auto limit = detail::bit_cast<std::int64_t>(most);
  const bool overflows = both(size > limit, size <= detail::bit_cast<std::int64_t>(infinity()));
  return static_cast<Real>(detail::bit_cast<double>(bits - (overflows ? size - limit : 0)));
}

/// The absolute value.
template <std::floating_point Real>
CALIBRANT_INLINE Real abs(Real value) {
  return std::fabs(value);
}

/// Whether it is neither NaN nor infinite.
template <std::floating_point Real>
CALIBRANT_INLINE bool is_finite(Real value) {
  // On the bits, where the opposite test costs no more than this one.
  using bits = std::conditional_t<sizeof(Real) == 4, std::int32_t, std::int64_t>;
  return detail::bit_cast<bits>(math::abs(value)) < detail::bit_cast<bits>(infinity<Real>());
}

/// Whether it is not a whole number. It avoids `trunc`, for which SSE2 has no vector instruction.
template <std::floating_point Real>
CALIBRANT_INLINE bool has_fraction(Real value) {
  constexpr Real all_whole = sizeof(Real) == 4 ? 0x1p23 : 0x1p52;
  const Real size = abs(value);
  return both(size < all_whole, (size + all_whole) - all_whole != size);
}

/// The square root.
template <std::floating_point Real>
CALIBRANT_INLINE Real sqrt(Real value) {
  return std::sqrt(value);
}

/// The natural logarithm.
template <std::floating_point Real>
CALIBRANT_INLINE Real log(Real value) {
  return std::log(value);
}

/// The exponential in double, which does not vectorise.
CALIBRANT_INLINE double exp(double value) {
  return std::exp(value);
}

/// The probability that has these log-odds.
CALIBRANT_INLINE double sigmoid(double log_odds) {
  return 1 / (1 + std::exp(-log_odds));
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::math

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// e^x = 2^power · (1 + excess), for x from -104 to 89.
struct split_exponential {
  /// With a float's bias.
  std::uint32_t power;
  float excess;

  CALIBRANT_INLINE explicit split_exponential(float x) {
    constexpr float round_shift = 0x1.8p23F;
    constexpr float ln2_head = 0x1.62e4p-1F;  // few bits, so that whole * ln2_head is exact
    constexpr float ln2_tail = 0x1.7f7d1cp-20F;
    const float shifted = x * 1.44269504F + round_shift;
    const float whole = shifted - round_shift;
    const float r = (x - whole * ln2_head) - whole * ln2_tail;
    // Estrin's order: a short chain of dependent operations matters more here than their number.
    const float r2 = r * r;
    const float tail = (0.49999994F + 0.166665211F * r) +
                       r2 * ((0.041668389F + 0.00836871006F * r) + r2 * 0.00138146128F);
    power = bit_cast<std::uint32_t>(shifted) - bit_cast<std::uint32_t>(round_shift) + 127;
    excess = r + r2 * tail;
  }
};

/// `math::exp` of a value up to 44, whose results all fit one scale.
template <class Real>
CALIBRANT_INLINE Real exp_of_moderate(Real value) {
#ifndef __CUDA_ARCH__
  if constexpr (std::is_same_v<Real, float>) {
    split_exponential parts(math::max(value, -104.0F));
    return (0x1p-32F + 0x1p-32F * parts.excess) * bit_cast<float>((parts.power + 32) << 23U);
  }
#endif
  return std::exp(value);
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail

namespace calibrant::inline CALIBRANT_RELEASE::math {

/// Within 2 ulp. The C library's expf is a call, and a call keeps the loop around it scalar.
CALIBRANT_INLINE float exp(float value) {
#ifdef __CUDA_ARCH__
  return expf(value);
#else
  // Clamps to [-104, 89] on the bits, in one instruction a side. NaN is put back at the end.
  const auto given = detail::bit_cast<std::uint32_t>(value);
  const auto above = static_cast<std::int32_t>(given < 0xc2d00000U ? given : 0xc2d00000U);
  detail::split_exponential parts(detail::bit_cast<float>(above < 0x42b20000 ? above : 0x42b20000));

  // 2^power in two factors, which reach the subnormals and overflow without a special case.
  const std::uint32_t biased = parts.power + 127;
  const std::uint32_t half = biased / 2;
  const std::uint32_t nan_bits = 0U - static_cast<std::uint32_t>(is_missing(value));
  return (1 + parts.excess) * detail::bit_cast<float>(half << 23U | nan_bits) *
         detail::bit_cast<float>((biased - half) << 23U);
#endif
}

/// e^−max(value, 0), for weights and probabilities. In double it is within 2 ulp. In float it is
/// within 2e-7 absolutely, at half the cost of exp.
CALIBRANT_INLINE double exp_of_minus(double value) {
#ifdef __CUDA_ARCH__
  return math::exp(-math::max(value, 0.0));
#else
  constexpr double round_shift =
      0x1.8p52 + 2046;  // leaves twice the bias and the power in the low bits
  const double x = -math::clamp(value, 0.0, 746.0);
  const double shifted = x * 1.4426950408889634 + round_shift;
  const double power = shifted - round_shift;
  const double r = (x - power * 0x1.62e42feep-1) - power * 0x1.a39ef35793c76p-33;
  // Taylor's series to r^13, in two chains.
  const double r2 = r * r;
  const double even =
      1 / 2.0 +
      r2 * (1 / 24.0 +
            r2 * (1 / 720.0 + r2 * (1 / 40320.0 + r2 * (1 / 3628800.0 + r2 * (1 / 479001600.0)))));
  const double odd =
      1 / 6.0 +
      r2 * (1 / 120.0 + r2 * (1 / 5040.0 + r2 * (1 / 362880.0 +
                                                 r2 * (1 / 39916800.0 + r2 * (1 / 6227020800.0)))));
  const std::uint64_t biased = detail::bit_cast<std::uint64_t>(shifted) & 0x7ffU;
  return (1 + (r + r2 * (even + r * odd))) * detail::bit_cast<double>(biased / 2 << 52U) *
         detail::bit_cast<double>((biased - biased / 2) << 52U);
#endif
}

/// The same in float.
CALIBRANT_INLINE float exp_of_minus(float value) {
#ifdef __CUDA_ARCH__
  return expf(-fmaxf(value, 0));
#else
  const auto given = detail::bit_cast<std::uint32_t>(value);
  const std::uint32_t above = given & ((given >> 31U) - 1);
  // At 88 the exponent's bits come out as 0.
  const float exponent = -1.44269504F * math::min(detail::bit_cast<float>(above), 88.0F);
  constexpr float round_shift = 0x1.8p23F + 127;  // leaves the biased exponent in the low bits
  const float shifted = exponent + round_shift;
  const float f = exponent - (shifted - round_shift);
  const float f2 = f * f;
  const float tail =
      (0.240222424F + 0.0555073358F * f) + f2 * (0.00967151299F + 0.00132647273F * f);
  const float series = (1.0F + 0.693147004F * f) + f2 * tail;
  return series * detail::bit_cast<float>(detail::bit_cast<std::uint32_t>(shifted) << 23U);
#endif
}

/// The same as a double, for sums that cancel. From a float it is within 3e-13 relatively, down to
/// e^−708, at half the cost of the double's.
CALIBRANT_INLINE double wide_exp_of_minus(double value) {
  return exp_of_minus(value);
}

/// The same from a float.
CALIBRANT_INLINE double wide_exp_of_minus(float value) {
#ifdef __CUDA_ARCH__
  return exp_of_minus(double{value});
#else
  constexpr double round_shift = 0x1.8p52 + 1023;  // leaves the biased exponent in the low bits
  // At 709.25 the exponent's bits come out as 0.
  const double exponent = -1.4426950408889634 * math::clamp(value, 0.0F, 709.25F);
  const double shifted = exponent + round_shift;
  const double f = exponent - (shifted - round_shift);
  const double f2 = f * f;
  const double f4 = f2 * f2;
  const double low =
      (1 + 0.6931471805599453 * f) + f2 * (0.2402265069581299 + 0.055504108664760424 * f);
  const double high = (0.009618129159402558 + 0.0013333558179043112 * f) +
                      f2 * (1.5403455852453838e-4 + 1.525268684626772e-5 * f) +
                      f4 * (1.3255224878668817e-6 + 1.0203121063391729e-7 * f);
  return (low + f4 * high) *
         detail::bit_cast<double>(detail::bit_cast<std::uint64_t>(shifted) << 52U);
#endif
}

/// The first index from `begin` at which `holds`, or `end`. Once it holds, it must go on holding.
template <class Predicate>
CALIBRANT_HOST_DEVICE index_t first_where(index_t begin, index_t end, const Predicate& holds) {
  while (begin < end) {
    const index_t middle = begin + (end - begin) / 2;
    if (holds(middle)) {
      end = middle;
    } else {
      begin = middle + 1;
    }
  }
  return begin;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::math
