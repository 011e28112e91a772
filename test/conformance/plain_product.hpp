// A user's matrix product, for any back end: one plain sum for each element.
#pragma once

#include <calibrant/core/view.hpp>
#include <calibrant/detail/engine/call.hpp>

namespace conformance {

template <class T>
struct strided {
  T* data;
  calibrant::index_t down;
  calibrant::index_t across;

  template <class Space>
  explicit strided(const calibrant::view<T, Space>& matrix)
      : data(matrix.data()), down(matrix.strides()[0]), across(matrix.strides()[1]) {}

  CALIBRANT_HOST_DEVICE T& operator()(calibrant::index_t row, calibrant::index_t column) const {
    return data[row * down + column * across];
  }
};

template <class T, class Result>
struct product_element {
  strided<const T> a;
  strided<const T> b;
  strided<Result> c;
  calibrant::index_t columns;
  calibrant::index_t depth;
  float scale;
  bool add;

  CALIBRANT_HOST_DEVICE void operator()(calibrant::index_t i) const {
    float sum = 0;
    for (calibrant::index_t k = 0; k < depth; ++k)
      sum += static_cast<float>(a(i / columns, k)) * static_cast<float>(b(k, i % columns));
    Result& target = c(i / columns, i % columns);
    target = Result(scale * sum + (add ? static_cast<float>(target) : 0));
  }
};

struct plain_product {
  template <class Backend, class T, class Result, class Space>
  void operator()(Backend& on, const calibrant::view<const T, Space>& a,
                  const calibrant::view<const T, Space>& b, const calibrant::view<Result, Space>& c,
                  float scale, bool add) const {
    const product_element<T, Result> element{strided<const T>(a),
                                             strided<const T>(b),
                                             strided<Result>(c),
                                             c.shape()[1],
                                             a.shape()[1],
                                             scale,
                                             add};
    calibrant::detail::call<Backend>(on).for_each(c.size(), element);
  }
};

}  // namespace conformance
