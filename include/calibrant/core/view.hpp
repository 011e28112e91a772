// A strided window on memory that someone else owns.
#pragma once

#include <concepts>
#include <string>
#include <type_traits>

#include <calibrant/core/error.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// One to three integers: the sizes of an array, or its strides. Written `{rows, tokens}`.
class dimensions {
 public:
  /// The most dimensions that an array can have.
  static constexpr int max_rank = 3;

  constexpr dimensions() = default;

  /// Takes one integer for each dimension.
  template <std::integral... Sizes>
  constexpr dimensions(Sizes... sizes)  // NOLINT(google-explicit-constructor): for braces
      : rank_(sizeof...(Sizes)), sizes_{static_cast<index_t>(sizes)...} {
    static_assert(sizeof...(Sizes) <= max_rank, "calibrant: a view has at most three dimensions");
  }

  /// How many dimensions there are.
  [[nodiscard]] constexpr int rank() const { return rank_; }
  /// The entry of one dimension.
  constexpr index_t operator[](int axis) const { return sizes_[axis]; }
  /// The entry of one dimension, to be set.
  constexpr index_t& operator[](int axis) { return sizes_[axis]; }

  /// Adds a last dimension.
  void push_back(index_t size) {
    if (rank_ == max_rank) detail::fail("a view has at most three dimensions");
    sizes_[rank_++] = size;
  }

  friend constexpr bool operator==(const dimensions&, const dimensions&) = default;

 private:
  int rank_ = 0;
  index_t sizes_[max_rank] = {};
};

namespace detail {

/// Makes a view of no dimensions, which stands for an optional argument that was not given.
/// Bindings to other languages use it, so that one instantiation serves with and without the
/// argument.
struct absent {};

__attribute__((cold, noinline)) inline std::string to_text(const dimensions& shape) {
  std::string text = "[";
  for (int axis = 0; axis < shape.rank(); ++axis) {
    text += message(axis > 0 ? ", " : "", shape[axis]);
  }
  return text + "]";
}

__attribute__((noinline)) inline index_t element_count(const dimensions& shape) {
  index_t count = 1;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] < 0 || __builtin_mul_overflow(count, shape[axis], &count)) {
      fail("a view cannot have the shape ", to_text(shape));
    }
  }
  return count;
}

inline dimensions row_major_strides(const dimensions& shape) {
  dimensions strides = shape;
  index_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    // The view refuses a shape that overflows.
    static_cast<void>(__builtin_mul_overflow(stride, shape[axis], &stride));
  }
  return strides;
}

inline void check_shape(const char* name, const dimensions& shape, const dimensions& expected,
                        const char* reason) {
  if (shape != expected) {
    fail(name, " has shape ", to_text(shape), "; expected ", to_text(expected), ", ", reason);
  }
}

}  // namespace detail

/// Elements of type T in Space. Strides count elements, and may be zero or negative.
template <class T, class Space = host_memory>
class view {
 public:
  /// T, which is const for an input.
  using element_type = T;
  /// `host_memory` or `device_memory`.
  using space = Space;

  view() = default;
  /// For language bindings: stands for an optional argument that was not given.
  explicit view(detail::absent /*tag*/) : shape_(), strides_() {}

  /// Contiguous, with the last dimension running fastest.
  view(T* data, const dimensions& shape) : view(data, shape, detail::row_major_strides(shape)) {}

  /// With any strides. Throws `error` for a null pointer or an impossible shape.
  view(T* data, const dimensions& shape, const dimensions& strides)
      : data_(data), shape_(shape), strides_(strides) {
    if (shape.rank() == 0 || strides.rank() != shape.rank()) {
      detail::fail("a view needs one stride for each of one to three dimensions, but has shape ",
                   detail::to_text(shape), " and strides ", detail::to_text(strides));
    }
    if (size() > 0 && data == nullptr) {
      detail::fail("a view of shape ", detail::to_text(shape), " has a null pointer");
    }
  }

  /// A read-only view of the same elements.
  template <class Mutable, class = std::enable_if_t<std::is_same_v<const Mutable, T>>>
  view(const view<Mutable, Space>& other)  // NOLINT(google-explicit-constructor): adds const
      : data_(other.data()), shape_(other.shape()), strides_(other.strides()) {}

  /// The first element.
  [[nodiscard]] T* data() const { return data_; }
  /// The size of each dimension.
  [[nodiscard]] const dimensions& shape() const { return shape_; }
  /// The step of each dimension, in elements.
  [[nodiscard]] const dimensions& strides() const { return strides_; }
  /// How many dimensions it has.
  [[nodiscard]] int rank() const { return shape_.rank(); }
  /// How many elements it has.
  [[nodiscard]] index_t size() const { return rank() == 0 ? 0 : detail::element_count(shape_); }

  /// Positions `begin` to `end - 1` of one dimension, without a copy.
  [[nodiscard]] view slice(int axis, index_t begin, index_t end) const {
    if (axis < 0 || axis >= rank() || begin < 0 || begin > end || end > shape_[axis]) {
      detail::fail("cannot slice ", begin, " to ", end, " from dimension ", axis, " of shape ",
                   detail::to_text(shape_));
    }
    view part = *this;
    part.shape_[axis] = end - begin;
    if (part.size() > 0) part.data_ += begin * strides_[axis];
    return part;
  }

 private:
  T* data_ = nullptr;
  dimensions shape_{0};
  dimensions strides_{1};
};

/// A view of a raw GPU pointer.
template <class T>
view<T, device_memory> device_view(T* data, const dimensions& shape) {
  return {data, shape};
}

/// The same, with any strides.
template <class T>
view<T, device_memory> device_view(T* data, const dimensions& shape, const dimensions& strides) {
  return {data, shape, strides};
}

}  // namespace calibrant::inline CALIBRANT_RELEASE
