// Turns containers into views. The headers in adapt/ add other libraries' types.
#pragma once

#include <span>
#include <type_traits>
#include <utility>

#include <calibrant/core/view.hpp>

namespace calibrant {

/// Lets the library read an array type in place. Specialise it for your own, with two members:
///   static constexpr bool owns;       // whether the elements die with the object
///   static auto view_of(auto& array); // a calibrant::view of them
template <class Array>
struct adapter;

template <class T, class Space>
struct adapter<view<T, Space>> {
  static constexpr bool owns = false;
  static view<T, Space> view_of(const view<T, Space>& array) { return array; }
};

namespace detail {

// Tensors of Eigen and xtensor can pass for flat ranges, which would lose their shape.
template <class Array>
concept has_own_shape = requires(Array& array) {
  array.shape();
}
|| requires(Array& array) {
  array.innerStride();
};

template <class Array>
concept flat_range = !has_own_shape<Array> && requires(Array & array) {
  std::span(array);
};

template <class Array>
concept adaptable = requires {
  adapter<std::remove_cvref_t<Array>>::owns;
};

}  // namespace detail

/// std::vector, std::array, std::span and built-in arrays.
template <detail::flat_range Array>
struct adapter<Array> {
  static constexpr bool owns = !std::ranges::enable_borrowed_range<Array>;

  static auto view_of(auto& array) {
    const auto elements = std::span(array);
    return view(elements.data(), {elements.size()});
  }
};

/// A `view` of any array that has an `adapter`.
template <class Array>
auto as_view(Array&& array) {
  static_assert(detail::adaptable<Array>,
                "calibrant: this type is not an array that the library knows; include its header "
                "from calibrant/adapt/, or wrap its memory in a calibrant::view");
  if constexpr (detail::adaptable<Array>) {
    using adapted = adapter<std::remove_cvref_t<Array>>;
    static_assert(std::is_lvalue_reference_v<Array> || !adapted::owns,
                  "calibrant: a view of a temporary container would dangle; give it a name first");
    return adapted::view_of(array);
  }
}

/// A flat container as a matrix or tensor, with the last dimension running fastest.
template <class Array>
auto reshape(Array&& array, const dimensions& shape) {
  const auto flat = as_view(std::forward<Array>(array));
  if (flat.rank() != 1 || flat.size() != detail::element_count(shape)) {
    detail::fail("cannot reshape ", detail::to_text(flat.shape()), " to ", detail::to_text(shape));
  }
  dimensions strides = detail::row_major_strides(shape);
  for (int axis = 0; axis < shape.rank(); ++axis) strides[axis] *= flat.strides()[0];
  return std::remove_const_t<decltype(flat)>(flat.data(), shape, strides);
}

namespace detail {

template <class View>
using element_of = std::remove_const_t<typename View::element_type>;

template <class Array>
auto as_input(Array&& array) {
  const auto any = as_view(std::forward<Array>(array));
  return view<const typename decltype(any)::element_type, typename decltype(any)::space>(any);
}

template <class Array>
auto as_output(Array&& array) {
  const auto any = as_view(std::forward<Array>(array));
  static_assert(!std::is_const_v<typename decltype(any)::element_type>,
                "calibrant: an output must be writable, but this array is const");
  return any;
}

}  // namespace detail
}  // namespace calibrant
