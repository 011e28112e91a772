// Eigen's matrices, arrays and tensors, and their maps, blocks and expressions, in either order.
#pragma once

#include <memory>
#include <type_traits>
#include <utility>

#include <Eigen/Core>

#include <calibrant/core/adapter.hpp>
#include <calibrant/core/half.hpp>

// The Tensor module is slow to compile, so only those who use it should have to include it.
namespace Eigen {
template <class Scalar, int Rank, int Options, class Index>
class Tensor;
template <class Plain>
class TensorRef;
}  // namespace Eigen

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

template <class Array>
concept eigen_dense = requires(const Array& array) {
  typename Array::PlainObject;
  array.rowwise();
};

/// Two kinds of view claim direct access in Eigen 3.4, but must be evaluated, as must their
/// transposes and arrays. `m(seq(0, last, 2), all)` has no `data`, and a strided vector that is
/// `reshaped` reports a wrong outer stride.
template <class Array>
inline constexpr bool eigen_shows_memory = requires(Array& array) {
  array.data();
};
template <class Array, int Rows, int Columns, int Order>
inline constexpr bool eigen_shows_memory<Eigen::Reshaped<Array, Rows, Columns, Order>> =
    Array::InnerStrideAtCompileTime == 1;
template <template <class...> class Wrapper, class Array>
inline constexpr bool eigen_shows_memory<Wrapper<Array>> =
    eigen_shows_memory<std::remove_const_t<Array>>;

template <class Array>
concept eigen_in_memory = eigen_dense<Array> && eigen_shows_memory<Array> &&
                          (Array::Flags& Eigen::DirectAccessBit) != 0;

template <class Array>
using eigen_traits = Eigen::internal::traits<Array>;

template <class Array>
concept eigen_tensor = requires {
  Array::NumDimensions;
  eigen_traits<Array>::Layout;
};

template <class Array>
concept eigen_tensor_map = requires {
  typename Array::StoragePointerType;
};

/// A TensorRef has the members of a tensor in memory, but may stand for an expression.
template <class Array>
inline constexpr bool is_tensor_ref = false;
template <class Plain>
inline constexpr bool is_tensor_ref<Eigen::TensorRef<Plain>> = true;

template <class Array>
concept eigen_tensor_in_memory =
    eigen_tensor<Array> && !is_tensor_ref<Array> && requires(Array & array) {
  array.dimension(0);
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

/// Plain is Eigen::Matrix or Eigen::Array. Rows and Columns are 1 or Eigen::Dynamic.
template <template <class, int, int, int, int, int> class Plain, int Rows, int Columns, int Order>
struct matrix_family {
  static constexpr int rank = Rows == Columns ? 2 : 1;
  using flat = matrix_family<Plain, Eigen::Dynamic, 1, Eigen::ColMajor>;
  using owner = std::shared_ptr<const void>;
  template <class T>
  using of = Plain<T, Rows, Columns, Order, Rows, Columns>;

  template <class Array>
  static auto keep(Array&& array) {
    return std::make_shared<of<typename std::remove_cvref_t<Array>::Scalar>>(
        std::forward<Array>(array));
  }

  template <class T>
  static of<T> make(const dimensions& shape) {
    return of<T>(Rows == 1 ? 1 : shape[0], Columns == 1 ? 1 : shape[rank - 1]);
  }
};

template <eigen_dense Array>
struct array_family<Array> {
  static constexpr int columns = Array::ColsAtCompileTime == 1 ? 1 : Eigen::Dynamic;
  static constexpr int rows = Array::RowsAtCompileTime == 1 && columns != 1 ? 1 : Eigen::Dynamic;
  static constexpr int order =
      rows == 1 || (columns != 1 && Array::IsRowMajor) ? Eigen::RowMajor : Eigen::ColMajor;
  using type =
      std::conditional_t<std::is_same_v<typename eigen_traits<Array>::XprKind, Eigen::ArrayXpr>,
                         matrix_family<Eigen::Array, rows, columns, order>,
                         matrix_family<Eigen::Matrix, rows, columns, order>>;
};

template <int Rank, int Order>
struct tensor_family {
  static constexpr int rank = Rank;
  using flat = tensor_family<1, Order>;
  using owner = std::shared_ptr<const void>;

  template <class Array>
  static auto keep(Array&& array) {
    using traits = eigen_traits<std::remove_cvref_t<Array>>;
    using scalar = std::remove_const_t<typename traits::Scalar>;
    return std::make_shared<Eigen::Tensor<scalar, Rank, Order, typename traits::Index>>(
        std::forward<Array>(array));
  }

  template <class T>
  static auto make(const dimensions& shape) {
    using plain = Eigen::Tensor<T, Rank, Order, Eigen::Index>;
    typename plain::Dimensions sizes;
    for (int axis = 0; axis < Rank; ++axis) sizes[static_cast<unsigned>(axis)] = shape[axis];
    return plain(sizes);
  }
};

template <eigen_tensor Array>
struct array_family<Array> {
  using type = tensor_family<eigen_traits<Array>::NumDimensions, int{eigen_traits<Array>::Layout}>;
};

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

template <detail::eigen_tensor_in_memory Array>
struct adapter<Array> {
  static constexpr bool owns = !detail::eigen_tensor_map<Array>;

  static auto view_of(auto& array) {
    constexpr int rank = detail::family_of<Array>::rank;
    dimensions shape;
    for (unsigned axis = 0; axis != rank; ++axis) shape.push_back(array.dimension(axis));
    dimensions strides = detail::row_major_strides(shape);
    if constexpr (int{Array::Layout} == Eigen::ColMajor) {
      for (int axis = 0; axis < rank; ++axis)
        strides[axis] = axis == 0 ? 1 : strides[axis - 1] * shape[axis - 1];
    }
    return view(detail::with_our_halves(array.data()), shape, strides);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
