// The two 16-bit float formats, as storage only: all arithmetic on them happens in float.
// Cast a raw `__nv_bfloat16*` or `__half*` to a pointer to these. A token column of either is first
// widened into scratch memory.
#pragma once

#include <cstdint>

#include <calibrant/detail/base/meta.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// The upper half of a float. `may_alias` lets a view read another library's 16-bit type.
struct __attribute__((may_alias)) bfloat16 {
  /// The stored bits.
  std::uint16_t bits;

  bfloat16() = default;

  /// Rounds to nearest, ties to even.
  CALIBRANT_INLINE explicit bfloat16(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const auto wide = detail::bit_cast<std::uint32_t>(value);
    const bool is_nan = (wide & 0x7fffffffU) > 0x7f800000U;
    const std::uint32_t rounded = wide + 0x7fffU + ((wide >> 16U) & 1U);
    bits = static_cast<std::uint16_t>((is_nan ? wide | 0x400000U : rounded) >> 16U);
#endif
  }

  /// Widens it, exactly.
  CALIBRANT_INLINE explicit operator float() const {
    return detail::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16U);
  }
};

/// IEEE 754 binary16.
struct __attribute__((may_alias)) float16 {
  /// The stored bits.
  std::uint16_t bits;

  float16() = default;

  /// Rounds to nearest, ties to even.
  CALIBRANT_INLINE explicit float16(float value) {
#ifdef __CUDA_ARCH__
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const auto wide = detail::bit_cast<std::uint32_t>(value);
    const std::uint32_t size = wide & 0x7fffffffU;
    std::uint32_t narrow = 0;
    if (size >= 0x47800000U) {  // 2^16 and above
      narrow = size > 0x7f800000U ? 0x7e00U : 0x7c00U;
    } else if (size < 0x38800000U) {  // subnormal: adding 0.5 rounds to a multiple of 2^-24
      narrow = detail::bit_cast<std::uint32_t>(detail::bit_cast<float>(size) + 0.5F) - 0x3f000000U;
    } else {
      narrow = (size - 0x38000000U + 0xfffU + ((size >> 13U) & 1U)) >> 13U;
    }
    bits = static_cast<std::uint16_t>(narrow | ((wide >> 16U) & 0x8000U));
#endif
  }

  /// Widens it, exactly.
  CALIBRANT_INLINE explicit operator float() const {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    const std::uint32_t size = bits & 0x7fffU;
    const std::uint32_t normal = (size << 13U) + (size >= 0x7c00U ? 0x70000000U : 0x38000000U);
    const auto subnormal = detail::bit_cast<std::uint32_t>(static_cast<float>(size) * 0x1p-24F);
    return detail::bit_cast<float>((size < 0x400U ? subnormal : normal) |
                                   ((bits & 0x8000U) << 16U));
#endif
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
