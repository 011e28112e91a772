// Turns containers into views. The headers in adapt/ add other libraries' types.
#pragma once

#include <span>
#include <type_traits>
#include <utility>

#include <calibrant/core/view.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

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

/// Whether a view of an argument of this type stays valid after the expression that names it.
template <class Array>
concept viewable = adaptable<Array> &&
    (std::is_lvalue_reference_v<Array> || !adapter<std::remove_cvref_t<Array>>::owns);

/// adapt/ specialises this for a library's arrays and expressions. Its `type` stands for all of
/// them that have one rank and storage order, and has these members:
///   rank             the number of dimensions, or 0 if it is known only at run time
///   keep(array)      evaluates or moves the array into a shared pointer, which converts to `owner`
///   make<T>(shape)   a new array of the family
///   flat             the same library's family of one dimension
template <class Array>
struct array_family {};

template <class Array>
using family_of = typename array_family<std::remove_cvref_t<Array>>::type;

template <class Array>
concept has_family = requires {
  typename family_of<Array>;
};

template <class Array>
concept known_array = adaptable<Array> || has_family<Array>;

template <class Array>
concept packs_bits = requires(std::remove_cvref_t<Array> bits) {
  bits.flip();
};

/// Fails to compile with one sentence, for an Array that is not `viewable`.
template <class Array>
constexpr void refuse_view() {
  static_assert(!adaptable<Array>,
                "calibrant: a view of a temporary container would dangle; give it a name first");
  static_assert(adaptable<Array> || !has_family<Array>,
                "calibrant: this argument must lie in memory, but is an expression; assign it to "
                "an array, and pass that");
  static_assert(adaptable<Array> || !packs_bits<Array>,
                "calibrant: a std::vector<bool> packs its bits; use a std::vector<std::uint8_t>");
  static_assert(
      known_array<Array> || packs_bits<Array>,
      "calibrant: this is no array that the library knows; pass a contiguous container, "
      "a view, or a dense array of a library whose header in calibrant/adapt/ you include");
}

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
  if constexpr (detail::viewable<Array>) {
    return adapter<std::remove_cvref_t<Array>>::view_of(array);
  } else {
    detail::refuse_view<Array>();
    return view<float>();  // a stand-in, so that no further errors follow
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

/// An input from a family of arrays. If it was an expression or a temporary, it owns its elements.
template <class View, class Family>
struct held_view : View {
  typename Family::owner owner;
};

/// Like `as_input`, but also takes what its family can keep. Do not slice the result to a view.
template <class Array>
auto hold_input(Array&& array) {
  if constexpr (!has_family<Array>) {
    return as_input(std::forward<Array>(array));
  } else if constexpr (viewable<Array>) {
    return held_view<decltype(as_input(array)), family_of<Array>>{as_input(array), {}};
  } else {
    const auto kept = family_of<Array>::keep(std::forward<Array>(array));
    return held_view<decltype(as_input(*kept)), family_of<Array>>{as_input(*kept), kept};
  }
}

template <class T, class Space>
constexpr void check_writable(const view<T, Space>& /*array*/) {
  static_assert(!std::is_const_v<T>,
                "calibrant: an output must be writable, but this array is const");
}

template <class Array>
auto as_output(Array&& array) {
  const auto any = as_view(std::forward<Array>(array));
  check_writable(any);
  if constexpr (std::is_const_v<typename decltype(any)::element_type>) {
    return view<element_of<decltype(any)>, typename decltype(any)::space>();
  } else {
    return any;
  }
}

}  // namespace detail
}  // namespace calibrant::inline CALIBRANT_RELEASE
