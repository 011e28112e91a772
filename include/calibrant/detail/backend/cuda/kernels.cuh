// The warp, and the two kernels that run every engine.
#pragma once

#include <cuda_runtime.h>

#include <calibrant/detail/backend/warp/softmax.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

// Only nvcc reads PTX, so the tests' mock of the runtime has a twin of each of these.
#ifdef __CUDACC__
namespace ptx {

__device__ __forceinline__ float ex2(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

__device__ __forceinline__ float lg2(float value) {
  float exponent;
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(exponent) : "f"(value));
  return exponent;
}

__device__ __forceinline__ float rcp(float value) {
  float inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(value));
  return inverse;
}

}  // namespace ptx
#endif

struct device_warp {
  static constexpr unsigned all = 0xffffffffU;

  /// Each thread holds only the value of its own lane.
  template <class T>
  struct lanes {
    T own;
    CALIBRANT_INLINE T& operator[](int /*lane*/) { return own; }
    CALIBRANT_INLINE const T& operator[](int /*lane*/) const { return own; }
  };

  template <class Action>
  __device__ __forceinline__ static void each(const Action& action) {
    action(static_cast<int>(threadIdx.x % warp_size));
  }

  template <class Action>
  __device__ __forceinline__ static void once(const Action& action) {
    __syncwarp();
    if (threadIdx.x % warp_size == 0) action();
    __syncwarp();
  }

  template <class T>
  __device__ __forceinline__ static lanes<T> shuffle_down(const lanes<T>& values, int steps) {
    const int from = min(static_cast<int>(threadIdx.x % warp_size) + steps, warp_size - 1);
    return {of_lane(values.own, from)};
  }

  template <class T>
  __device__ __forceinline__ static T first(const lanes<T>& values) {
    return of_lane(values.own, 0);
  }

  __device__ __forceinline__ static packet load(const void* address) {
    const uint4 bytes = __ldcs(static_cast<const uint4*>(address));
    return {{bytes.x, bytes.y, bytes.z, bytes.w}};
  }

  __device__ __forceinline__ static void store(void* address, const packet& bytes) {
    __stcs(static_cast<uint4*>(address),
           uint4{bytes.words[0], bytes.words[1], bytes.words[2], bytes.words[3]});
  }

  __device__ __forceinline__ static float exp2(float exponent) { return ptx::ex2(exponent); }

  __device__ __forceinline__ static float log2(float value) { return ptx::lg2(value); }

  __device__ __forceinline__ static float reciprocal(float value) { return ptx::rcp(value); }

 private:
  template <class T>
  __device__ __forceinline__ static T of_lane(const T& value, int lane) {
    auto words = bit_cast<array<unsigned, sizeof(T) / sizeof(unsigned)>>(value);
#pragma unroll
    for (unsigned& word : words.items) word = __shfl_sync(all, word, lane);
    return bit_cast<T>(words);
  }
};

inline constexpr int block_threads = 128;

/// Runs item i on `Threads` threads: one, or a warp. Without the second bound, ptxas spills
/// registers to fit more blocks.
template <int Threads, class Kernel>
__global__ void __launch_bounds__(block_threads, 1)
    run_items(index_t count, launch_guard entry, const __grid_constant__ Kernel kernel) {
  constexpr int per_block = block_threads / Threads;
  unsigned own = entry.open() ? threadIdx.x / Threads : per_block;
  // Taken from one lane, so that the compiler knows that a warp stays together.
  if constexpr (Threads > 1) own = __shfl_sync(device_warp::all, own, 0);
  if (own == per_block) return;
  for (index_t i = index_t{blockIdx.x} * per_block + own; i < count;
       i += index_t{gridDim.x} * per_block) {
    if constexpr (Threads == 1) {
      kernel(i);
    } else {
      kernel(warp_team<device_warp>{}, i);
    }
  }
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
