// A team on the CPU: the vector lanes of one core.
// One wrapper for each instruction set gives AVX2 and AVX-512 at -O2 with no flag. A vector library
// would burden every user's build.
#pragma once

#include <calibrant/core/isa.hpp>
#include <calibrant/detail/engine/token_layout.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

// The loops over tokens are in the headers beside this one. Whatever runs on tokens includes them,
// so that a program that has only rollouts need not.
struct count_blocks;
struct convert_blocks;
struct map_blocks;
struct scan_blocks;
struct transposed_scan_blocks;
struct knows_its_vectors;
template <int Sums>
struct scan_result;

template <class Loop, class... Arguments>
__attribute__((always_inline)) inline auto run_with([[maybe_unused]] int vector_bytes,
                                                    const Arguments&... arguments) {
  if constexpr (std::is_base_of_v<knows_its_vectors, Loop>) {
    return Loop::run(vector_bytes, arguments...);
  } else {
    return Loop::run(arguments...);
  }
}

// `flatten` pulls the whole loop, the user's policy included, into a function for one instruction
// set. No vector crosses a call, so a build that inlines nothing is slower but still right.
#if defined(__x86_64__)
template <class Loop, class... Arguments>
CALIBRANT_DETAIL_AVX2 __attribute__((flatten)) auto run_avx2(const Arguments&... arguments) {
  return run_with<Loop>(32, arguments...);
}

template <class Loop, class... Arguments>
CALIBRANT_DETAIL_AVX512 __attribute__((flatten)) auto run_avx512(const Arguments&... arguments) {
  return run_with<Loop>(64, arguments...);
}
#endif

/// SSE2 on x86-64 and NEON on AArch64, which every compiler for them may assume.
template <class Loop, class... Arguments>
__attribute__((flatten, noinline)) auto run_baseline(const Arguments&... arguments) {
  return run_with<Loop>(16, arguments...);
}

/// It runs only on the host, but is marked for the device too because kernels are.
struct cpu_team {
  backend::isa isa;

  template <class Action>
  CALIBRANT_HOST_DEVICE void once(const Action& action) const {
    action();
  }

  template <class Action>
  CALIBRANT_HOST_DEVICE void each(index_t begin, index_t end, const Action& action) const {
    for (index_t i = begin; i < end; ++i) action(i);
  }

  /// The segment's tokens whose flag the test `concerns`, and whose value it `holds`.
  template <class Test, class Mask, class Value>
  [[nodiscard]] CALIBRANT_HOST_DEVICE index_t count(Test test, token_stream<const Mask> mask,
                                                    token_stream<const Value> values,
                                                    segment part) const {
    return mask.data == nullptr ? 0 : dispatch<count_blocks, index_t>(test, mask, values, part);
  }

  /// Gives `value` to the segment's unmasked tokens before `end`, and 0 to the masked ones. It may
  /// write on, as far as the segment goes.
  template <class Real, class Mask>
  CALIBRANT_INLINE void fill([[maybe_unused]] const token_stream<Real>& output,
                             [[maybe_unused]] const token_stream<const Mask>& mask,
                             [[maybe_unused]] const segment& part, [[maybe_unused]] index_t end,
                             [[maybe_unused]] Real value) const {
#ifndef __CUDA_ARCH__
    fill_tokens(output, mask, part, end, value);
#endif
  }

  template <class From, class Real>
  CALIBRANT_HOST_DEVICE void convert(token_stream<const From> from, token_stream<Real> to,
                                     segment part) const {
    dispatch<convert_blocks, void>(from, to, part);
  }

  template <class T, class Load>
  [[nodiscard]] CALIBRANT_HOST_DEVICE T merge_range(index_t begin, index_t end,
                                                    const Load& load) const {
    T total;
    for (index_t i = begin; i < end; ++i) total.merge(load(i));
    return total;
  }

  template <class Pass, class Body>
  [[nodiscard]] CALIBRANT_HOST_DEVICE auto map(const Pass& pass, segment part,
                                               const Body& body) const {
    return dispatch<map_blocks, array<double, Body::sum_count>>(pass, part, body);
  }

  template <class Pass, class Body>
  [[nodiscard]] CALIBRANT_HOST_DEVICE auto scan(const Pass& pass, segment part, const Body& body,
                                                double incoming) const {
    return dispatch<scan_blocks, scan_result<Body::sum_count>>(pass, part, body, incoming);
  }

  /// Scans the time steps backwards from `band`, with one carry for each token of the band.
  template <class Pass, class Body>
  [[nodiscard]] CALIBRANT_HOST_DEVICE auto scan_transposed(const Pass& pass, segment band,
                                                           index_t steps, const Body& body,
                                                           double* carries) const {
    return dispatch<transposed_scan_blocks, array<double, Body::sum_count>>(pass, band, steps, body,
                                                                            carries);
  }

  /// `Loop::run(arguments...)`, compiled for this team's instruction set.
  template <class Loop, class Result, class... Arguments>
  CALIBRANT_HOST_DEVICE Result  // NOLINT(modernize-use-nodiscard): it may be void
  dispatch([[maybe_unused]] const Arguments&... arguments) const {
#ifdef __CUDA_ARCH__
    return Result();
#else
#if defined(__x86_64__)
    if (isa == backend::isa::avx512) return run_avx512<Loop>(arguments...);
    if (isa == backend::isa::avx2) return run_avx2<Loop>(arguments...);
#endif
// The Python extension defines this if it refuses older processors, to compile a third fewer loops.
#ifdef CALIBRANT_DETAIL_NEEDS_AVX2
    fail("this build needs AVX2");
#else
    return run_baseline<Loop>(arguments...);
#endif
#endif
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
