// A fixed number of tokens, laid out so that a plain loop over them vectorises.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include <calibrant/engine/token_pass.hpp>

namespace calibrant::detail {

inline constexpr int block_length = 64;

template <class T>
using block = array<T, block_length>;

/// All ones for a token that is there and unmasked, else 0.
using lane_mask = std::int32_t;

template <class T>
CALIBRANT_INLINE T kept_if(lane_mask on, T value) {
  using bits = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
  return bit_cast<T>(bit_cast<bits>(value) & static_cast<bits>(on));
}

/// Room for the columns that cannot be used where they lie.
template <class Pass>
struct block_copies {
  block<typename Pass::mask_type> mask;
  array<block<typename Pass::real>, Pass::input_count> inputs;
};

/// Up to `block_length` tokens of a segment. A short or strided column goes through a copy, so
/// every token meets the same instructions, and gives the same bits wherever it lies.
/// Direction is 1 or -1, the way that the loop moves.
template <class Pass, int Direction>
struct token_block {
  using real = typename Pass::real;

  const Pass& pass;
  const segment& part;
  index_t first;
  int length;
  array<const real*, Pass::input_count> inputs;

  CALIBRANT_INLINE token_block(const Pass& whole, const segment& tokens, index_t first_token,
                               block_copies<Pass>& copies, block<lane_mask>& active)
      : pass(whole),
        part(tokens),
        first(first_token),
        length(static_cast<int>(math::min<index_t>(part.end - first, block_length))) {
    unroll<Pass::input_count>([&](int i) { inputs[i] = read(pass.inputs[i], copies.inputs[i]); });
    if (pass.mask.data == nullptr) {
      const int present = length;
      for (int lane = 0; lane < block_length; ++lane) active[lane] = -int{lane < present};
    } else {
      const auto* const mask = read(pass.mask, copies.mask);
      for (int lane = 0; lane < block_length; ++lane) active[lane] = -int{mask[lane] != 0};
    }
  }

  /// Not returned: Clang 14 packs a small result into one register, and then cannot vectorise.
  CALIBRANT_INLINE void load(int lane, lane_mask on, array<real, Pass::input_count>& values) const {
    unroll<Pass::input_count>([&](int i) { values[i] = kept_if(on, inputs[i][lane]); });
  }

  CALIBRANT_INLINE void store(const token_stream<real>& stream, const block<real>& values) const {
    if (stream.data == nullptr) return;
    if (is_in_place(stream)) {
      std::memcpy(in_place(stream), values.items, sizeof values);
    } else {
      for (int lane = 0; lane < length; ++lane) stream.at(part, first + lane) = values[lane];
    }
  }

 private:
  template <class T>
  [[nodiscard]] CALIBRANT_INLINE bool is_in_place(const token_stream<T>& stream) const {
    return stream.stride == 1 && length == block_length;
  }

  /// Also asks for a later block, so that memory works while the arithmetic runs.
  template <class T>
  [[nodiscard]] CALIBRANT_INLINE T* in_place(const token_stream<T>& stream) const {
    constexpr std::intptr_t bytes = sizeof(block<T>);
    constexpr std::intptr_t blocks_ahead = 6;
    T* const start = &stream.at(part, first);
    // An integer, because the address may lie outside the array.
    const auto later = reinterpret_cast<std::intptr_t>(start) + Direction * blocks_ahead * bytes;
#pragma GCC unroll 16
    for (std::intptr_t byte = 0; byte < bytes; byte += 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(later + byte));  // NOLINT(*-no-int-to-ptr)
    }
    return start;
  }

  template <class T>
  CALIBRANT_INLINE const T* read(const token_stream<const T>& stream, block<T>& copy) const {
    if (is_in_place(stream)) return in_place(stream);
    copy = {};
    for (int lane = 0; lane < length; ++lane) copy[lane] = stream.at(part, first + lane);
    return copy.items;
  }
};

}  // namespace calibrant::detail
