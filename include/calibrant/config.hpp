// Annotations, the index type and the memory spaces that every other header builds on.
#pragma once

// After an #error a compiler goes on to hundreds more. Only a missing file stops it.
#if __cplusplus < 202002L
#include "calibrant needs C++20, so compile this file with -std=c++20 or later"
#endif

#if !defined(__cpp_exceptions) && !defined(__CUDACC__)
#include "calibrant reports errors by exceptions, so compile this file without -fno-exceptions"
#endif

#include <cstdint>

#include <calibrant/version.hpp>

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || \
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "calibrant: NaN marks missing values, so compile this file without -ffast-math or its parts"
#endif

// Clang has no macro for the other parts, but refuses this pragma under them.
#if defined(__clang__) && defined(__x86_64__) && !defined(__CUDACC__)
#pragma float_control(push)
#pragma float_control(except, on)  // calibrant: compile this file without -ffast-math or its parts
#pragma float_control(pop)
#endif

/// Marks a function that runs on the CPU and, under nvcc, on the GPU. Every policy needs it.
#ifdef __CUDACC__
#define CALIBRANT_HOST_DEVICE __host__ __device__
#pragma nv_diag_suppress 1675  // nvcc passes `#pragma GCC unroll` on to the host, but warns of it
#else
#define CALIBRANT_HOST_DEVICE
#endif

/// The same, and always inlined. One call left out of line keeps a whole token loop scalar.
#define CALIBRANT_INLINE __attribute__((always_inline)) CALIBRANT_HOST_DEVICE inline

namespace calibrant::inline CALIBRANT_RELEASE {

/// Sizes, offsets and strides. 64-bit, because a logits tensor passes 2^31 elements.
using index_t = std::int64_t;

/// Marks a view of the CPU's memory. A back end takes only views of its own space.
struct host_memory {};
/// Marks a view of a GPU's memory.
struct device_memory {};

/// `backend::cpu` or `backend::cuda`.
template <class Backend>
concept back_end = requires {
  typename Backend::space;
  typename Backend::runtime_type;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
