// std::mdspan, and any type with its members, as a view of host memory.
#pragma once

#include <cstddef>
#include <type_traits>

#include <calibrant/core/adapter.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

/// The accessor must be plain: `reference` is the element itself, and the handle a pointer to it.
template <class Array>
concept mdspan_shaped = requires(const Array& array) {
  array.extent(0);
  array.stride(0);
  requires Array::rank()
  > 0 && Array::is_always_strided();
  requires std::is_same_v<typename Array::reference, typename Array::element_type&>;
  requires std::is_same_v < std::remove_cvref_t<decltype(array.data_handle())>,
  typename Array::element_type* > ;
};

}  // namespace detail

template <detail::mdspan_shaped Array>
struct adapter<Array> {
  static constexpr bool owns = false;

  static auto view_of(const Array& array) {
    dimensions shape;
    dimensions strides;
    for (std::size_t axis = 0; axis < Array::rank(); ++axis) {
      shape.push_back(static_cast<index_t>(array.extent(axis)));
      strides.push_back(static_cast<index_t>(array.stride(axis)));
    }
    return view(array.data_handle(), shape, strides);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
