// The instruction sets of the CPU back end, chosen at run time so that users need no flag.
#pragma once

#include <initializer_list>

#include <calibrant/config.hpp>

#if defined(__x86_64__)
#define CALIBRANT_DETAIL_AVX2 __attribute__((target("avx2,fma,f16c")))
#if defined(__clang__)
#define CALIBRANT_DETAIL_AVX512 \
  __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma,f16c"), min_vector_width(512)))
#else
#define CALIBRANT_DETAIL_AVX512 \
  __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma,f16c")))
#endif
#endif

namespace calibrant::inline CALIBRANT_RELEASE::backend {

/// An instruction set. `portable` runs on every processor.
enum class isa { portable, neon, avx2, avx512 };

/// Its name, such as "avx2".
constexpr const char* name(isa set) {
  constexpr const char* names[] = {"portable", "neon", "avx2", "avx512"};
  return names[static_cast<int>(set)];
}

/// Whether this processor has it.
inline bool available(isa set) {
#if defined(__x86_64__)
  __builtin_cpu_init();  // the caller may be a static initialiser
  // Clang 14 cannot ask for F16C, but every processor with these two has it.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (set == isa::avx2) return avx2;
  if (set == isa::avx512) {
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  }
#elif defined(__aarch64__)
  if (set == isa::neon) return true;
#endif
  return set == isa::portable;
}

/// The widest that this processor has.
inline isa best_isa() {
  for (const isa set : {isa::avx512, isa::avx2, isa::neon}) {
    if (available(set)) return set;
  }
  return isa::portable;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::backend
