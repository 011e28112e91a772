// Eigen's matrices, arrays, maps, refs and blocks as views, in either storage order.
#pragma once

#include <type_traits>

#include <Eigen/Core>

#include <calibrant/core/adapter.hpp>
#include <calibrant/core/half.hpp>

namespace calibrant {
namespace detail {

/// Only expressions that lie in memory have strides; evaluate any other first.
template <class Array>
concept eigen_in_memory = requires(Array& array) {
  typename Array::PlainObject;
  array.rowStride();
  array.data();
};

/// A Ref to const may hold its own copy of an expression.
template <class Array>
inline constexpr bool eigen_owns = std::is_base_of_v<Eigen::PlainObjectBase<Array>, Array>;
template <class Plain, int Options, class Stride>
inline constexpr bool eigen_owns<Eigen::Ref<const Plain, Options, Stride>> = true;

template <class Scalar>
auto* with_our_halves(Scalar* data) {
  if constexpr (std::is_same_v<const Scalar, const Eigen::half>) {
    return reinterpret_cast<const_like<Scalar, float16>*>(data);
  } else if constexpr (std::is_same_v<const Scalar, const Eigen::bfloat16>) {
    return reinterpret_cast<const_like<Scalar, bfloat16>*>(data);
  } else {
    return data;
  }
}

}  // namespace detail

/// A type that is a vector at compile time has one dimension; any other is [rows, columns].
template <detail::eigen_in_memory Array>
struct adapter<Array> {
  static constexpr bool owns = detail::eigen_owns<Array>;

  static auto view_of(auto& array) {
    auto* const data = detail::with_our_halves(array.data());
    if constexpr (Array::IsVectorAtCompileTime) {
      return view(data, {array.size()}, {array.innerStride()});
    } else {
      return view(data, {array.rows(), array.cols()}, {array.rowStride(), array.colStride()});
    }
  }
};

}  // namespace calibrant
