// The few operations in which the instruction sets differ, each followed by the shared loops.
// `larger(a, b)` must give NaN if b is NaN: that is how a bad logit reaches the sum.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include <calibrant/core/isa.hpp>
#include <calibrant/detail/logits/slice.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Logits in a block, and the multiple to which a block is padded: four of the widest vectors.
inline constexpr index_t logit_block = 2048;
inline constexpr index_t logit_step = 64;

struct block_sums {
  float maximum;
  double sum;
  double weighted;
};

template <index_t Count, class T>
__attribute__((always_inline)) inline void prefetch_logits(const T* now) {
  // The address is an integer, because it may lie outside the array.
  const std::uintptr_t later = reinterpret_cast<std::uintptr_t>(now) + logit_block * sizeof(T);
#pragma GCC unroll 4
  for (std::uintptr_t byte = 0; byte < Count * sizeof(T); byte += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(later + byte));  // NOLINT(*-no-int-to-ptr)
  }
}

/// The compiler's generic vectors, which it lowers to whatever the target has.
struct portable_softmax {
#define CALIBRANT_TARGET
  using floats = float __attribute__((vector_size(16)));
  using words = std::uint32_t __attribute__((vector_size(16)));

  static floats larger(floats a, floats b) {
    return a > b ? a : b;
  }
  static floats multiply_add(floats a, floats b, floats c) {
    return a * b + c;
  }
  static bool any(words bits) {
    return ((bits[0] | bits[1]) | (bits[2] | bits[3])) != 0;
  }
  static floats load(const float16* source) {
    return floats{static_cast<float>(source[0]), static_cast<float>(source[1]),
                  static_cast<float>(source[2]), static_cast<float>(source[3])};
  }
  static void store(float16* target, floats values) {
    for (int lane = 0; lane < 4; ++lane) target[lane] = float16(values[lane]);
  }
#include <calibrant/detail/backend/cpu/softmax_loops.inl>
};

#if defined(__x86_64__)

struct avx2_softmax {
#define CALIBRANT_TARGET CALIBRANT_DETAIL_AVX2
  using floats = float __attribute__((vector_size(32)));
  using words = std::uint32_t __attribute__((vector_size(32)));

  CALIBRANT_TARGET static floats larger(floats a, floats b) {
    return _mm256_max_ps(a, b);
  }
  CALIBRANT_TARGET static floats multiply_add(floats a, floats b, floats c) {
    return _mm256_fmadd_ps(a, b, c);
  }
  CALIBRANT_TARGET static bool any(words bits) {
    return _mm256_testz_si256((__m256i)bits, (__m256i)bits) == 0;
  }
  CALIBRANT_TARGET static floats load(const float16* source) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source)));
  }
  CALIBRANT_TARGET static void store(float16* target, floats values) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(target),
                     _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }
#include <calibrant/detail/backend/cpu/softmax_loops.inl>
};

/// The zero-masking forms compile to the plain instructions. GCC 12 warns inside the plain forms.
struct avx512_softmax {
#define CALIBRANT_TARGET CALIBRANT_DETAIL_AVX512
  using floats = float __attribute__((vector_size(64)));
  using words = std::uint32_t __attribute__((vector_size(64)));
  static constexpr __mmask16 all_lanes = 0xffff;

  CALIBRANT_TARGET static floats larger(floats a, floats b) {
    return _mm512_maskz_max_ps(all_lanes, a, b);
  }
  CALIBRANT_TARGET static floats multiply_add(floats a, floats b, floats c) {
    return _mm512_fmadd_ps(a, b, c);
  }
  CALIBRANT_TARGET static bool any(words bits) {
    return _mm512_test_epi32_mask((__m512i)bits, (__m512i)bits) != 0;
  }
  CALIBRANT_TARGET static floats load(const float16* source) {
    return _mm512_maskz_cvtph_ps(all_lanes,
                                 _mm256_loadu_si256(reinterpret_cast<const __m256i*>(source)));
  }
  CALIBRANT_TARGET static void store(float16* target, floats values) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(target),
                        _mm512_maskz_cvtps_ph(all_lanes, values, _MM_FROUND_TO_NEAREST_INT));
  }
#include <calibrant/detail/backend/cpu/softmax_loops.inl>
};

#elif defined(__aarch64__)

struct neon_softmax {
#define CALIBRANT_TARGET
  using floats = float32x4_t;
  using words = uint32x4_t;

  static floats larger(floats a, floats b) {
    return vmaxq_f32(a, b);
  }
  static floats multiply_add(floats a, floats b, floats c) {
    return vfmaq_f32(c, a, b);
  }
  static bool any(words bits) {
    return vmaxvq_u32(bits) != 0;
  }
  static floats load(const float16* source) {
    return vcvt_f32_f16(load_bytes<float16x4_t>(source));
  }
  static void store(float16* target, floats values) {
    const float16x4_t halves = vcvt_f16_f32(values);
    std::memcpy(static_cast<void*>(target), &halves, sizeof halves);
  }
#include <calibrant/detail/backend/cpu/softmax_loops.inl>
};

#endif

/// Returns `action(loops)`, with the loops of one instruction set.
template <class Action>
auto with_softmax_loops([[maybe_unused]] backend::isa set, const Action& action) {
#if defined(__x86_64__)
  if (set == backend::isa::avx512) return action(avx512_softmax{});
  if (set == backend::isa::avx2) return action(avx2_softmax{});
#elif defined(__aarch64__)
  if (set == backend::isa::neon) return action(neon_softmax{});
#endif
  return action(portable_softmax{});
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
