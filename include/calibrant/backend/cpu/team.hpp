// A team on the CPU: the vector lanes of one core.
#pragma once

#include <calibrant/backend/cpu/isa.hpp>
#include <calibrant/backend/cpu/token_scan.hpp>

namespace calibrant::detail {

// `flatten` pulls the whole loop, the user's policy included, into a function for one instruction
// set. No vector crosses a call, so a build that inlines nothing is slower but still right.
#if defined(__x86_64__)
template <class Loop, class... Arguments>
CALIBRANT_DETAIL_AVX2 __attribute__((flatten)) auto run_avx2(const Arguments&... arguments) {
  return Loop::run(arguments...);
}

template <class Loop, class... Arguments>
CALIBRANT_DETAIL_AVX512 __attribute__((flatten)) auto run_avx512(const Arguments&... arguments) {
  return Loop::run(arguments...);
}
#endif

/// SSE2 on x86-64 and NEON on AArch64, which every compiler for them may assume.
template <class Loop, class... Arguments>
__attribute__((flatten, noinline)) auto run_baseline(const Arguments&... arguments) {
  return Loop::run(arguments...);
}

/// Marked for the device too, because kernels are, but only ever run on the host.
struct cpu_team {
  backend::isa isa;

  template <class Action>
  CALIBRANT_HOST_DEVICE void once(const Action& action) const {
    action();
  }

  CALIBRANT_HOST_DEVICE void synchronise() const {}

  template <class Action>
  CALIBRANT_HOST_DEVICE void each(index_t begin, index_t end, const Action& action) const {
    for (index_t i = begin; i < end; ++i) action(i);
  }

  template <class Real>
  CALIBRANT_INLINE void fill(const token_stream<Real>& stream, segment part, Real value) const {
    constexpr int run = 16;
    if (stream.stride != 1 || part.end - part.begin < run) {
      return each(part.begin, part.end, [&](index_t token) { stream.at(part, token) = value; });
    }
    // Runs of a fixed length become vector stores. The last overlaps the one before it.
    for (index_t token = part.begin; token < part.end; token += run) {
      Real* const first = &stream.at(part, math::min(token, part.end - run));
      unroll<run>([&](int i) { first[i] = value; });
    }
  }

  template <class T, class Load>
  [[nodiscard]] CALIBRANT_HOST_DEVICE T merge_range(index_t begin, index_t end,
                                                    const Load& load) const {
    T total;
    for (index_t i = begin; i < end; ++i) total.merge(load(i));
    return total;
  }

  template <class Pass, class Body>
  [[nodiscard]] CALIBRANT_HOST_DEVICE auto walk(const Pass& pass, segment part,
                                                const Body& body) const {
    return dispatch<walk_blocks, Body::sum_count>(pass, part, body);
  }

  template <class Pass, class Body>
  [[nodiscard]] CALIBRANT_HOST_DEVICE auto scan(const Pass& pass, segment part,
                                                const Body& body) const {
    return dispatch<scan_blocks, Body::sum_count>(pass, part, body);
  }

 private:
  template <class Loop, int Sums, class... Arguments>
  [[nodiscard]] CALIBRANT_HOST_DEVICE array<double, Sums> dispatch(
      [[maybe_unused]] const Arguments&... arguments) const {
#ifdef __CUDA_ARCH__
    return {};
#else
#if defined(__x86_64__)
    if (isa == backend::isa::avx512) return run_avx512<Loop>(arguments...);
    if (isa == backend::isa::avx2) return run_avx2<Loop>(arguments...);
#endif
    return run_baseline<Loop>(arguments...);
#endif
  }
};

}  // namespace calibrant::detail
