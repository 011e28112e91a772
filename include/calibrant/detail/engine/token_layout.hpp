// Padded and packed tokens as one thing: rows cut into segments, the unit of parallel work.
#pragma once

#include <calibrant/detail/engine/call.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Tokens `begin` to `end - 1` of a row. `start` is the row's offset if packed, and else 0.
struct segment {
  index_t row;
  index_t start;
  index_t begin;
  index_t end;
};

/// Segments are cut from each row's own start, so a row's sums do not depend on its neighbours.
/// Each has a slot; a packed layout leaves some slots empty, and so needs no table to find them.
struct token_layout {
  index_t rows = 0;
  /// A padded row's length, or all the tokens if packed.
  index_t width = 0;
  /// Null if padded.
  const index_t* offsets = nullptr;
  index_t segment_length = 4096;

  [[nodiscard]] CALIBRANT_HOST_DEVICE segment whole_row(index_t row) const {
    if (offsets == nullptr) return {row, 0, 0, width};
    return {row, offsets[row], 0, offsets[row + 1] - offsets[row]};
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE index_t first_slot(index_t row) const {
    if (offsets == nullptr) return row * divide_up(width, segment_length);
    return row + offsets[row] / segment_length;
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE segment at_slot(index_t slot) const {
    const index_t row = row_of(slot);
    segment part = whole_row(row);
    part.begin = math::min((slot - first_slot(row)) * segment_length, part.end);
    part.end = math::min(part.begin + segment_length, part.end);
    return part;
  }

  [[nodiscard]] index_t slots() const {
    if (offsets == nullptr) return rows * divide_up(width, segment_length);
    return rows + width / segment_length;
  }

  /// Swaps the rows and the tokens of a padded layout.
  [[nodiscard]] CALIBRANT_HOST_DEVICE token_layout transposed() const { return {width, rows}; }

  /// The mean number of tokens in each of `parts`.
  [[nodiscard]] index_t tokens_per(index_t parts) const {
    return (offsets == nullptr ? rows * width : width) / math::max<index_t>(parts, 1);
  }

 private:
  [[nodiscard]] CALIBRANT_HOST_DEVICE index_t row_of(index_t slot) const {
    if (offsets == nullptr) return slot / divide_up(width, segment_length);
    const index_t earliest = math::max<index_t>(slot - width / segment_length, 0);
    return math::first_where(earliest + 1, math::min(slot + 1, rows),
                             [&](index_t row) { return first_slot(row) > slot; }) -
           1;
  }
};

/// A token column as a kernel holds it. A null `data` is an absent mask, or an unwanted output.
template <class T>
struct token_stream {
  T* data = nullptr;
  index_t row_stride = 0;
  index_t stride = 0;

  CALIBRANT_INLINE T& at(const segment& part, index_t token) const {
    return data[part.row * row_stride + (part.start + token) * stride];
  }
  [[nodiscard]] CALIBRANT_HOST_DEVICE token_stream transposed() const {
    return {data, stride, row_stride};
  }
};

/// Values that lie row after row with no gaps, as in scratch memory.
template <class T>
token_stream<T> dense_stream(T* values, const token_layout& layout) {
  return {values, layout.offsets == nullptr ? layout.width : 0, 1};
}

template <class View>
token_stream<typename View::element_type> as_stream(const View& array) {
  if (array.rank() == 1) return {array.data(), 0, array.strides()[0]};
  return {array.data(), array.strides()[0], array.strides()[1]};
}

template <class Offset>
struct copy_offsets {
  strided<const Offset> given;
  index_t* copied;
  index_t rows;
  index_t tokens;
  check starts_at_zero;
  check ascends;
  check ends_at_total;

  CALIBRANT_HOST_DEVICE void operator()(index_t i) const {
    const auto offset = static_cast<index_t>(given[i]);
    copied[i] = offset;
    if (i == 0 && offset != 0) starts_at_zero.report(i);
    if (i > 0 && offset < static_cast<index_t>(given[i - 1])) ascends.report(i);
    if (i == rows && offset != tokens) ends_at_total.report(i);
  }
};

/// Checks the offsets where they live. If they are broken, no later launch runs.
template <class Call, class Offset>
token_layout packed_layout(Call& work, const char* name, strided<const Offset> offsets,
                           index_t rows, index_t tokens) {
  auto* const copied = work.template scratch<index_t>(rows + 1);
  const auto rule = [&](const char* complaint) {
    return work.add_check({.argument = name, .expectation = complaint, .row_unit = "entry"});
  };
  work.for_each(rows + 1, copy_offsets<Offset>{
                              offsets, copied, rows, tokens, rule("is not 0, as the first must be"),
                              rule("is below the entry before it"),
                              rule("is not the number of tokens, as the last must be")});
  return {rows, tokens, copied};
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
