// The arguments of the token statistics as kernels hold them: by row, for [N] and [B, T] alike.
#pragma once

#include <calibrant/detail/engine/call.hpp>
#include <calibrant/detail/logits/slice.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Rows of logits, cut into slices of a fixed length: a row then gives the same bits in any batch,
/// and one long row keeps many teams busy.
template <class T>
struct logit_rows {
  strided<T> starts;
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

  /// The first `count` entries of each row.
  [[nodiscard]] logit_rows leading(index_t count) const {
    return {starts, count, stride, slice_length};
  }
};

/// Takes an array's last dimension as the entries of its rows.
template <class View>
logit_rows<typename View::element_type> wide_rows(const View& logits, index_t slice_length = 1) {
  const int last = logits.rank() - 1;
  if (last < 0) return {{}, 0, 0, slice_length};
  return {as_strided(logits, 1), logits.shape()[last], logits.strides()[last], slice_length};
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
