// Writes one value over a stretch of tokens, through their mask.
#pragma once

#include <cstring>

#include <calibrant/detail/backend/cpu/token_block.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Whether each of 16 flags is the byte 1, which is the usual case.
template <class Mask>
__attribute__((always_inline)) inline bool all_ones(const Mask* flags) {
  constexpr std::uint64_t ones = 0x0101010101010101;
  std::uint64_t words[2];
  std::memcpy(words, flags, sizeof words);
  return sizeof(Mask) == 1 && words[0] == ones && words[1] == ones;
}

/// Runs of a fixed length become vector stores, so the last may pass `end`.
template <class Real, class Mask>
__attribute__((always_inline)) inline void fill_tokens(token_stream<Real> output,
                                                       token_stream<const Mask> mask, segment part,
                                                       index_t end, Real value) {
  constexpr int run = 16;
  index_t token = part.begin;
  if (output.stride == 1 && (mask.data == nullptr || mask.stride == 1)) {
    for (; token < end && token + run <= part.end; token += run) {
      Real* const first = &output.at(part, token);
      prefetch(reinterpret_cast<std::intptr_t>(first) + 1024);
      if (mask.data == nullptr || all_ones(&mask.at(part, token))) {
#pragma GCC unroll 16
        for (int i = 0; i < run; ++i) first[i] = value;
        continue;
      }
      Mask flags[run];
      std::memcpy(flags, &mask.at(part, token), sizeof flags);
      for (int i = 0; i < run; ++i) first[i] = kept_if(-int{flags[i] != 0}, value);
    }
  }
  for (; token < end; ++token) {
    output.at(part, token) = mask.data == nullptr || mask.at(part, token) != 0 ? value : 0;
  }
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
