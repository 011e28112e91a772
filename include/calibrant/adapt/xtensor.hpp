// xtensor's containers, adaptors and strided views as views. It needs no header of xtensor's, and
// so works before and after version 0.26 moved them.
#pragma once

#include <cstddef>
#include <type_traits>

#include <calibrant/core/adapter.hpp>

namespace calibrant {
namespace detail {

/// Only expressions that lie in memory have these; evaluate any other first.
template <class Array>
concept xtensor_in_memory = requires(Array& array) {
  array.data() + array.data_offset();
  array.dimension();
  array.shape();
  array.strides();
};

/// A view borrows if its first template argument, the viewed expression, is a reference.
template <class Array>
inline constexpr bool xtensor_borrows = false;
template <template <class...> class View, class Viewed, class... Rest>
inline constexpr bool xtensor_borrows<View<Viewed&, Rest...>> = true;
template <template <class, class, auto, class> class View, class Viewed, class Shape, auto Layout,
          class Storage>
inline constexpr bool xtensor_borrows<View<Viewed&, Shape, Layout, Storage>> = true;

}  // namespace detail

template <detail::xtensor_in_memory Array>
struct adapter<Array> {
  static constexpr bool owns = !detail::xtensor_borrows<Array>;

  static auto view_of(auto& array) {
    dimensions shape;
    dimensions strides;
    for (std::size_t axis = 0; axis < array.dimension(); ++axis) {
      shape.push_back(static_cast<index_t>(array.shape()[axis]));
      strides.push_back(static_cast<index_t>(array.strides()[axis]));
    }
    return view(array.data() + array.data_offset(), shape, strides);
  }
};

}  // namespace calibrant
