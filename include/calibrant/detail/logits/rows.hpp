// The arguments of the token statistics as kernels hold them: by row, for [N] and [B, T] alike.
#pragma once

#include <calibrant/core/view.hpp>
#include <calibrant/detail/logits/slice.hpp>

namespace calibrant::detail {

/// One value for each row. A null `data` is an argument that was not given.
template <class T>
struct by_row {
  T* data = nullptr;
  index_t inner_size = 1;
  index_t outer_stride = 0;
  index_t inner_stride = 0;

  CALIBRANT_HOST_DEVICE T& operator[](index_t row) const {
    if (inner_size == 1) return data[row * outer_stride];
    return data[row / inner_size * outer_stride + row % inner_size * inner_stride];
  }

  [[nodiscard]] by_row<const T> read_only() const {
    return {data, inner_size, outer_stride, inner_stride};
  }
};

/// Takes the first `rank` dimensions as the rows.
template <class View>
by_row<typename View::element_type> rows_of(const View& array, int rank) {
  if (rank <= 1) return {array.data(), 1, array.strides()[0], 0};
  return {array.data(), array.shape()[1], array.strides()[0], array.strides()[1]};
}

template <class View>
auto rows_of(const View& array) {
  return rows_of(array, array.rank());
}

/// Rows of logits, cut into slices of a fixed length: a row then gives the same bits in any batch,
/// and one long row keeps many teams busy.
template <class T>
struct logit_rows {
  by_row<T> starts;
  index_t length;
  index_t stride;
  index_t slice_length;

  [[nodiscard]] CALIBRANT_HOST_DEVICE index_t slices() const {
    return divide_up(length, slice_length);
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE logit_slice<T> row(index_t number) const {
    return {&starts[number], length, stride};
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE logit_slice<T> slice(index_t number, index_t which) const {
    return row(number).part(which * slice_length, slice_length);
  }
};

template <class View>
logit_rows<typename View::element_type> logit_rows_of(const View& logits, index_t slice_length) {
  const int last = logits.rank() - 1;
  if (last < 0) return {{}, 0, 0, slice_length};
  return {rows_of(logits, last), logits.shape()[last], logits.strides()[last], slice_length};
}

}  // namespace calibrant::detail
