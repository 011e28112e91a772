// Eigen's matrix product, for a `head` on the CPU. Eigen uses only the instructions that the
// compiler may assume, so build with -march=native.
#pragma once

#include <calibrant/adapt/eigen.hpp>
#include <calibrant/backend/cpu.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

template <class T>
using eigen_scalar =
    const_like<T, std::conditional_t<std::is_same_v<const T, const float>, float,
                                     std::conditional_t<std::is_same_v<const T, const float16>,
                                                        Eigen::half, Eigen::bfloat16>>>;

template <int Order>
using float_matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Order>;

/// Of any strides, but quickest to walk in this order.
template <int Order, class T>
auto eigen_map(const view<T>& matrix) {
  using plain =
      Eigen::Matrix<std::remove_const_t<eigen_scalar<T>>, Eigen::Dynamic, Eigen::Dynamic, Order>;
  using strides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
  constexpr int outer = Order == Eigen::RowMajor ? 0 : 1;
  return Eigen::Map<const_like<T, plain>, Eigen::Unaligned, strides>(
      reinterpret_cast<eigen_scalar<T>*>(matrix.data()), matrix.shape()[0], matrix.shape()[1],
      strides(matrix.strides()[outer], matrix.strides()[1 - outer]));
}

/// Calls `action` with the matrix in float, and copies it only if it must.
template <int Order, class T>
void in_floats(const view<const T>& matrix, const auto& action) {
  using floats = Eigen::Map<const float_matrix<Order>, Eigen::Unaligned, Eigen::OuterStride<>>;
  const auto given = eigen_map<Order>(matrix);
  if constexpr (std::is_same_v<T, float>) {
    if (given.innerStride() == 1 && given.outerStride() >= given.innerSize())
      return action(floats(given.data(), given.rows(), given.cols(), given.outerStride()));
  }
  const float_matrix<Order> copy = given.template cast<float>();
  action(floats(copy.data(), copy.rows(), copy.cols(), copy.outerStride()));
}

template <class T>
void in_floats(const view<const T>& matrix, const auto& action) {
  if (matrix.strides()[1] == 1) return in_floats<Eigen::RowMajor>(matrix, action);
  in_floats<Eigen::ColMajor>(matrix, action);
}

template <class T>
view<T> tile_of(const view<T>& matrix, index_t row, index_t rows, index_t column, index_t columns) {
  return matrix.slice(0, row, std::min(row + rows, matrix.shape()[0]))
      .slice(1, column, std::min(column + columns, matrix.shape()[1]));
}

}  // namespace detail

/// Runs tiles of the result on the back end's threads, and sums them in float.
struct eigen_product {
  /// Sets c to scale · a · b, plus c itself if `add`.
  template <class T, class Result>
  void operator()(backend::cpu& on, const view<const T>& a, const view<const T>& b,
                  const view<Result>& c, float scale, bool add) const {
    constexpr index_t side = 512;
    constexpr index_t depth = 2048;
    const index_t across = detail::divide_up(c.shape()[1], side);
    const auto run_tile = [&](index_t tile) {
      const index_t row = tile / across * side;
      const index_t column = tile % across * side;
      auto target = detail::eigen_map<Eigen::RowMajor>(detail::tile_of(c, row, side, column, side));
      detail::float_matrix<Eigen::RowMajor> sum(target.rows(), target.cols());
      if (add) {
        sum = target.template cast<float>();
      } else {
        sum.setZero();
      }
      for (index_t first = 0; first < a.shape()[1]; first += depth) {
        detail::in_floats(detail::tile_of(a, row, side, first, depth), [&](const auto& left) {
          detail::in_floats(detail::tile_of(b, first, depth, column, side),
                            [&](const auto& right) { sum.noalias() += scale * left * right; });
        });
      }
      target = sum.cast<detail::eigen_scalar<Result>>();
    };
    detail::call<backend::cpu>(on).for_each(detail::divide_up(c.shape()[0], side) * across,
                                            run_tile, side * side);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
