// Refuses outputs that would overwrite an input, each other or themselves.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <type_traits>

#include <calibrant/core/view.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// The bytes that a named argument can touch.
class footprint {
 public:
  template <class T, class Space>
  __attribute__((noinline)) footprint(const char* name, const view<T, Space>& array)
      : name_(name),
        lowest_(static_cast<index_t>(reinterpret_cast<std::intptr_t>(array.data()))),
        element_(sizeof(T)),
        written_(!std::is_const_v<T>),
        empty_(array.size() == 0) {
    add_axes(array.shape(), array.strides());
  }

  [[nodiscard]] const char* name() const { return name_; }
  [[nodiscard]] bool written() const { return written_; }

  [[nodiscard]] bool overlaps(const footprint& other) const {
    if (empty_ || other.empty_) return false;
    if (lowest_ + span(0) <= other.lowest_ || other.lowest_ + other.span(0) <= lowest_)
      return false;
    return !interleaves(other) && !other.interleaves(*this);
  }

  /// Whether one dimension steps inside the reach of those with smaller strides.
  [[nodiscard]] bool overlaps_itself() const {
    for (int outer = 0; outer < strides_.rank() && !empty_; ++outer) {
      index_t inner_span = element_;
      for (int inner = 0; inner < strides_.rank(); ++inner) {
        if (inner != outer && strides_[inner] <= strides_[outer]) inner_span += reaches_[inner];
      }
      if (strides_[outer] < inner_span) return true;
    }
    return false;
  }

 private:
  __attribute__((noinline)) void add_axes(const dimensions& shape, const dimensions& strides) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] < 2) continue;
      const index_t stride = strides[axis] * element_;
      const index_t reach = stride * (shape[axis] - 1);
      if (reach < 0) lowest_ += reach;
      strides_.push_back(std::abs(stride));
      reaches_.push_back(std::abs(reach));
    }
  }

  /// The bytes covered within one repeat of `period`, or in all if it is 0.
  [[nodiscard]] index_t span(index_t period) const {
    index_t bytes = element_;
    for (int axis = 0; axis < strides_.rank(); ++axis) {
      if (period == 0 || strides_[axis] % period != 0) bytes += reaches_[axis];
    }
    return bytes;
  }

  /// Two columns or blocks of one matrix share a range of addresses, but no byte.
  [[nodiscard]] bool interleaves(const footprint& other) const {
    for (int axis = 0; axis < strides_.rank(); ++axis) {
      const index_t period = strides_[axis];
      if (period == 0) continue;
      const index_t gap = ((other.lowest_ - lowest_) % period + period) % period;
      if (span(period) <= gap && gap + other.span(period) <= period) return true;
    }
    return false;
  }

  const char* name_;
  index_t lowest_;
  index_t element_;
  bool written_;
  bool empty_;
  dimensions strides_;
  dimensions reaches_;
};

inline void check_footprints(std::initializer_list<footprint> arguments) {
  for (const footprint& output : arguments) {
    if (!output.written()) continue;
    if (output.overlaps_itself()) {
      fail("the output ", output.name(), " has strides that give two elements one address");
    }
    for (const footprint& other : arguments) {
      if (&other == &output || !output.overlaps(other)) continue;
      fail("the output ", output.name(), " shares memory with the ",
           other.written() ? "output " : "input ", other.name());
    }
  }
}

template <class... Bindings>
void check_no_overlap(const Bindings&... arguments) {
  check_footprints({footprint(Bindings::name::text, arguments.array)...});
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
