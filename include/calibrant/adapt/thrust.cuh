// Thrust's vectors as views. CUDA's 16-bit floats are read as the library's own.
#pragma once

#include <type_traits>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <thrust/device_vector.h>
#include <thrust/host_vector.h>

#include <calibrant/core/adapter.hpp>
#include <calibrant/core/half.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

template <class Space>
struct thrust_adapter {
  static constexpr bool owns = true;

  template <class Vector>
  static auto view_of(Vector& array) {
    using given = typename Vector::value_type;
    using own = std::conditional_t<
        std::is_same_v<given, __half>, float16,
        std::conditional_t<std::is_same_v<given, __nv_bfloat16>, bfloat16, given>>;
    using element = const_like<Vector, own>;
    return view<element, Space>(reinterpret_cast<element*>(thrust::raw_pointer_cast(array.data())),
                                {array.size()});
  }
};

}  // namespace detail

template <class T, class Allocator>
struct adapter<thrust::device_vector<T, Allocator>> : detail::thrust_adapter<device_memory> {};

template <class T, class Allocator>
requires(!detail::flat_range<thrust::host_vector<T, Allocator>>) struct adapter<
    thrust::host_vector<T, Allocator>> : detail::thrust_adapter<host_memory> {
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
