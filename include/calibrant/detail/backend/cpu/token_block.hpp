// A fixed number of tokens, laid out so that a plain loop over them vectorises.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include <calibrant/detail/engine/token_pass.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

inline constexpr int block_length = 64;

template <class T>
using block = array<T, block_length>;

/// All ones for a token that is there and unmasked, else 0.
using lane_mask = std::int32_t;

/// Stands in for a `block<lane_mask>` of all ones, so that the masking compiles away.
struct all_lanes {
  CALIBRANT_INLINE lane_mask operator[](int /*lane*/) const { return -1; }
};

template <class T>
CALIBRANT_INLINE T kept_if(lane_mask on, T value) {
  using bits = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
  return bit_cast<T>(bit_cast<bits>(value) & static_cast<bits>(on));
}

/// The address is an integer, because it may lie outside any array. Level names the cache, 1 or 2.
template <int Level = 1>
__attribute__((always_inline)) inline void prefetch(std::intptr_t address) {
  // NOLINTNEXTLINE(*-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 4 - Level);
}

/// Asks for a later block than the one at `start`, so that memory works while the arithmetic runs.
/// Direction is 1 or -1, the way that the loop moves along the row, or 0 if it moves to the row
/// before.
template <int Direction, int BlocksAhead = (Direction < 0 ? 8 : 4), class T>
__attribute__((always_inline)) inline void prefetch_after(const T* start, index_t row_stride) {
  constexpr std::intptr_t bytes = sizeof(block<T>);
  constexpr std::intptr_t page = 4096;
  const std::intptr_t later = reinterpret_cast<std::intptr_t>(start) +
                              (Direction == 0 ? -2 * row_stride * std::intptr_t{sizeof(T)}
                                              : bytes * Direction * BlocksAhead);
#pragma GCC unroll 16
  for (std::intptr_t byte = 0; byte < bytes; byte += 64) {
    // The hardware's prefetcher is of little help backwards, and the second level has room for
    // more misses.
    if constexpr (Direction < 0) {
      prefetch<2>(later - byte);
    } else {
      prefetch(later + byte);
    }
  }
  if constexpr (Direction > 0) prefetch((later + 2 * page) & -page);  // starts its translation
}

/// Copies through vectors, because GCC's own memcpy uses only narrow registers.
template <class T>
__attribute__((always_inline)) inline void copy_block(const T* source, T* target) {
  using piece = char __attribute__((vector_size(32)));
#pragma GCC unroll 16
  for (std::size_t i = 0; i < block_length; i += sizeof(piece) / sizeof(T)) {
    piece bytes;
    std::memcpy(&bytes, source + i, sizeof bytes);
    std::memcpy(target + i, &bytes, sizeof bytes);
  }
}

template <class T>
CALIBRANT_INLINE bool same_block(const T* a, const T* b) {
  std::uint64_t differences = 0;
  for (std::size_t i = 0; i < block_length; i += sizeof differences / sizeof(T)) {
    std::uint64_t words[2];
    std::memcpy(&words[0], a + i, sizeof differences);
    std::memcpy(&words[1], b + i, sizeof differences);
    differences |= words[0] ^ words[1];
  }
  return differences == 0;
}

/// What a loop keeps from one block to the next.
template <class Pass>
struct block_buffers {
  /// Room for the columns that cannot be used where they lie.
  alignas(64) block<typename Pass::mask_type> mask;
  alignas(64) array<block<typename Pass::real>, Pass::input_count> inputs;
  /// For `whole_blocks`, which fills a repeating column's block once.
  alignas(64) array<block<typename Pass::real>, Pass::input_count> repeats;
  /// Masks come in long runs, so these three seldom change.
  alignas(64) block<typename Pass::mask_type> last_mask{};
  alignas(64) block<lane_mask> active{};
  int active_count = 0;
};

/// Up to `block_length` tokens of a segment. A short or strided column goes through a copy, so
/// every token meets the same instructions, and gives the same bits wherever it lies.
template <class Pass, int Direction>
struct token_block {
  using real = typename Pass::real;

  const Pass& pass;
  const segment& part;
  index_t first;
  int length;
  array<const real*, Pass::input_count> inputs{};

  /// If no token is active, the inputs are not read.
  CALIBRANT_INLINE token_block(const Pass& whole, const segment& tokens, index_t first_token,
                               block_buffers<Pass>& buffers)
      : pass(whole),
        part(tokens),
        first(first_token),
        length(static_cast<int>(math::min<index_t>(part.end - first, block_length))) {
    find_active(buffers);
    if (buffers.active_count == 0) return;
    unroll<Pass::input_count>([&](int i) { inputs[i] = read(pass.inputs[i], buffers.inputs[i]); });
  }

  /// Fills a parameter, since Clang 14 packs a small result in one register and cannot vectorise.
  CALIBRANT_INLINE void load(int lane, lane_mask on, array<real, Pass::input_count>& values) const {
    unroll<Pass::input_count>([&](int i) { values[i] = kept_if(on, inputs[i][lane]); });
  }

  CALIBRANT_INLINE void store(const token_stream<real>& stream, const block<real>& values) const {
    if (stream.data == nullptr) return;
    if (is_in_place(stream)) {
      copy_block(values.items, in_place(stream));
    } else {
      for (int lane = 0; lane < length; ++lane) stream.at(part, first + lane) = values[lane];
    }
  }

 private:
  CALIBRANT_INLINE void find_active(block_buffers<Pass>& buffers) const {
    if (pass.mask.data == nullptr) {
      if (buffers.active_count == length) return;
      const int present = buffers.active_count = length;
      for (int lane = 0; lane < block_length; ++lane) buffers.active[lane] = -int{lane < present};
    } else {
      const auto* const mask = read(pass.mask, buffers.mask);
      if (same_block(mask, buffers.last_mask.items)) return;
      copy_block(mask, buffers.last_mask.items);
      int present = 0;
      for (int lane = 0; lane < block_length; ++lane) {
        present -= buffers.active[lane] = -int{buffers.last_mask[lane] != 0};
      }
      buffers.active_count = present;
    }
  }

  template <class T>
  [[nodiscard]] CALIBRANT_INLINE bool is_in_place(const token_stream<T>& stream) const {
    return stream.stride == 1 && length == block_length;
  }

  template <class T>
  [[nodiscard]] CALIBRANT_INLINE T* in_place(const token_stream<T>& stream) const {
    T* const start = &stream.at(part, first);
    prefetch_after<Direction>(start, stream.row_stride);
    return start;
  }

  template <class T>
  CALIBRANT_INLINE const T* read(const token_stream<const T>& stream, block<T>& copy) const {
    if (is_in_place(stream)) return in_place(stream);
    if (stream.stride == 0 && length == block_length) {
      const T repeated = stream.at(part, first);
      for (int lane = 0; lane < block_length; ++lane) copy[lane] = repeated;
      return copy.items;
    }
    copy = {};
    for (int lane = 0; lane < length; ++lane) copy[lane] = stream.at(part, first + lane);
    return copy.items;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
