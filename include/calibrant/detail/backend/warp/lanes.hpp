// The GPU's algorithms are written against a Warp, which keeps CUDA's own names out of them:
//   lanes<T>                       one T for each of the 32 lanes, indexed by lane
//   each(f)                        f(lane) on every lane
//   once(f)                        f() on one lane, in order with the other lanes' writes
//   shuffle_down(values, steps)    lane i gets lane i + steps; past the end, the last lane's
//   first(values)                  lane 0's, on every lane
//   load(address), store(address, packet)    16 aligned bytes that are not needed again
//   exp2(x)                        within 2 ulp, and 0 below 2^-126
//   log2(x)                        within 2 ulp, or 2^-22 if x is from 0.5 to 2
//   reciprocal(x)                  within 1 ulp
// Code outside `each` and `once` runs on all lanes alike, and must not write to memory.
#pragma once

#include <cstdint>

#include <calibrant/detail/base/meta.hpp>

#ifdef __CUDA_ARCH__
#define CALIBRANT_DETAIL_ROLLED _Pragma("unroll 1")  // where unrolling would only add code
#else
#define CALIBRANT_DETAIL_ROLLED
#endif

namespace calibrant::inline CALIBRANT_RELEASE::detail {

inline constexpr int warp_size = 32;

template <class Warp, class T>
using lanes_of = typename Warp::template lanes<T>;

struct alignas(16) packet {
  std::uint32_t words[4];
};

/// Folds the lanes in a fixed tree, so that results repeat bit for bit.
template <class Warp, class Lanes, class Merge>
CALIBRANT_INLINE auto reduce_lanes(Lanes values, const Merge& merge) {
  for (int steps = warp_size / 2; steps > 0; steps /= 2) {
    const Lanes others = Warp::shuffle_down(values, steps);
    Warp::each([&](int lane) { merge(values[lane], others[lane]); });
  }
  return Warp::first(values);
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
