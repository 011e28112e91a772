// xtensor's containers, adaptors, views and expressions, in either storage order.
#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include <calibrant/core/adapter.hpp>

// Version 0.26 moved the headers.
#if __has_include(<xtensor/containers/xarray.hpp>)
#include <xtensor/containers/xarray.hpp>
#include <xtensor/containers/xtensor.hpp>
#include <xtensor/views/xstrided_view.hpp>
#else
#include <xtensor/xarray.hpp>
#include <xtensor/xstrided_view.hpp>
#include <xtensor/xtensor.hpp>
#endif

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

/// The test of the storage is for `xt::flatten`, which declares `data` even over mere iterators.
template <class Array>
concept xtensor_has_data = requires(Array& array) {
  array.data() + array.data_offset();
  array.strides();
  static_cast<const void*>(array.storage().data());
};

/// `xt::reshape_view` hides its memory. But if it walks a contiguous array in that array's own
/// order, its strides hold for that memory too.
template <class Array>
inline constexpr bool xtensor_reshapes_in_place = false;
template <xtensor_has_data Viewed, class Shape, xt::layout_type Order>
inline constexpr bool xtensor_reshapes_in_place<
    xt::xstrided_view<Viewed&, Shape, Order, xt::detail::flat_adaptor_getter<Viewed&, Order>>> =
    Viewed::contiguous_layout&& Viewed::static_layout == Order;

template <class Array>
concept xtensor_in_memory = xtensor_has_data<Array> || xtensor_reshapes_in_place<Array>;

/// A view borrows if its first template argument, the viewed expression, is a reference.
template <class Array>
inline constexpr bool xtensor_borrows = false;
template <template <class...> class View, class Viewed, class... Rest>
inline constexpr bool xtensor_borrows<View<Viewed&, Rest...>> = true;
template <template <class, class, auto, class> class View, class Viewed, class Shape, auto Layout,
          class Storage>
inline constexpr bool xtensor_borrows<View<Viewed&, Shape, Layout, Storage>> = true;

/// The family of xt::xtensor, or of xt::xarray if Rank is 0.
template <int Rank, xt::layout_type Order>
struct xtensor_family {
  static constexpr int rank = Rank;
  using flat = xtensor_family<(Rank > 0 ? 1 : 0), Order>;
  using owner = std::shared_ptr<const void>;
  template <class T>
  using of = std::conditional_t<(Rank > 0), xt::xtensor<T, static_cast<std::size_t>(Rank), Order>,
                                xt::xarray<T, Order>>;

  /// A temporary adaptor is moved, not evaluated, so that the memory behind it is not copied.
  template <class Array>
  static auto keep(Array&& array) {
    using given = std::remove_cvref_t<Array>;
    using kept = std::conditional_t<xtensor_has_data<given>, given, of<typename given::value_type>>;
    return std::make_shared<kept>(std::forward<Array>(array));
  }

  template <class T>
  static of<T> make(const dimensions& shape) {
    std::vector<std::size_t> sizes(static_cast<std::size_t>(shape.rank()));
    for (int axis = 0; std::size_t & size : sizes) size = static_cast<std::size_t>(shape[axis++]);
    return of<T>::from_shape(sizes);
  }
};

template <class Array>
requires xt::is_xexpression<Array>::value struct array_family<Array> {
  static constexpr auto rank = xt::static_dimension<typename Array::shape_type>::value;
  using type = xtensor_family<(rank > 0 ? int{rank} : 0),
                              Array::static_layout == xt::layout_type::column_major
                                  ? xt::layout_type::column_major
                                  : xt::layout_type::row_major>;
};

}  // namespace detail

template <detail::xtensor_in_memory Array>
struct adapter<Array> {
  static constexpr bool owns = !detail::xtensor_borrows<Array>;

  static auto view_of(auto& array) {
    if (array.dimension() == 0)
      detail::fail("an xarray has no shape; give it one, since the library never resizes it");
    dimensions shape;
    dimensions strides;
    for (std::size_t axis = 0; axis < array.dimension(); ++axis) {
      shape.push_back(static_cast<index_t>(array.shape()[axis]));
      strides.push_back(static_cast<index_t>(array.strides()[axis]));
    }
    if constexpr (detail::xtensor_has_data<Array>) {
      return view(array.data() + array.data_offset(), shape, strides);
    } else {
      // xtensor does not check this itself.
      const auto whole = as_view(array.expression());
      if (whole.size() != detail::element_count(shape))
        detail::fail("cannot reshape ", detail::to_text(whole.shape()), " to ",
                     detail::to_text(shape));
      return view(whole.data(), shape, strides);
    }
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
