// Arrays of any shapes, strides and values. Each has exactly the memory that its view spans, so the
// sanitizer sees any access that validation should have prevented.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include <fuzzer/FuzzedDataProvider.h>

#include <calibrant/core/view.hpp>

class arrays {
  using dimensions = calibrant::dimensions;
  using index_t = calibrant::index_t;
  template <class T>
  using view = calibrant::view<T>;

 public:
  explicit arrays(FuzzedDataProvider& dice) : dice_(dice) {}

  /// Whether anything was made that the library may refuse.
  [[nodiscard]] bool spoiled() const { return spoiled_; }
  /// Most arguments must be right, or no call would get past the first check.
  bool spoil() {
    const bool now = dice_.ConsumeIntegral<std::uint8_t>() > 250;
    spoiled_ = spoiled_ || now;
    return now;
  }
  index_t between(index_t least, index_t most) { return dice_.ConsumeIntegralInRange(least, most); }

  /// `usual(i)` is the usual value at a position in memory.
  template <class T>
  view<T> make(dimensions shape, const auto& usual) {
    if (spoil()) shape = spoil() ? dimensions{2, 2} : dimensions{between(0, 4)};
    dimensions strides = calibrant::detail::row_major_strides(shape);
    index_t size = calibrant::detail::element_count(shape) > 0 ? 1 : 0;
    index_t first = 0;
    for (int axis = 0; size > 0 && axis < shape.rank(); ++axis) {
      if (spoil()) strides[axis] = between(-80, 80);
      const index_t reach = strides[axis] * (shape[axis] - 1);
      size += std::abs(reach);
      first -= std::min<index_t>(reach, 0);
    }
    const auto memory = std::make_shared<std::vector<T>>(static_cast<std::size_t>(size));
    kept_.push_back(memory);
    for (index_t i = 0; i < size; ++i) memory->data()[i] = static_cast<T>(usual(i));
    while (size > 0 && spoil()) memory->data()[between(0, size - 1)] = awkward<T>();
    return {memory->data() + first, shape, strides};
  }

  /// Sixteenths from 0 to `end`, whose sums are exact in float.
  view<float> reals(const dimensions& shape, double end = 1) {
    return make<float>(shape, [end, seed = between(0, 255)](index_t i) {
      return end * static_cast<double>((seed + i) * (seed / 16 + i) % 17) / 16;
    });
  }

  /// A 0 every so often.
  view<std::int8_t> mask(const dimensions& shape) {
    return make<std::int8_t>(shape, [period = between(1, 80), start = between(0, 7)](index_t i) {
      return (start + i) % period;
    });
  }

 private:
  template <class T>
  T awkward() {
    using limits = std::numeric_limits<T>;
    return dice_.PickValueInArray<T>({limits::max(), limits::lowest(), limits::quiet_NaN(),
                                      limits::infinity(), static_cast<T>(-limits::infinity()),
                                      T(-1), T(0), T(1), T(3), T(100), static_cast<T>(0.5)});
  }

  FuzzedDataProvider& dice_;
  std::vector<std::shared_ptr<void>> kept_;
  bool spoiled_ = false;
};
