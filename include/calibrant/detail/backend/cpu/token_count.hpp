// Counts the tokens that pass a test, and reads a value only where the mask asks for it.
#pragma once

#include <calibrant/detail/backend/cpu/token_block.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

template <class Test, int Length, class Mask>
CALIBRANT_INLINE bool concerns_any(const Mask* flags) {
  unsigned char concerned = 0;
  for (int lane = 0; lane < Length; ++lane)
    concerned |= static_cast<unsigned char>(Test::concerns(flags[lane]));
  return concerned != 0;
}

struct count_blocks {
  template <class Test, class Mask, class Value>
  CALIBRANT_INLINE static index_t run(Test /*test*/, token_stream<const Mask> mask,
                                      token_stream<const Value> values, segment part) {
    index_t count = 0;
    index_t token = part.begin;
    for (; mask.stride == 1 && token + block_length <= part.end; token += block_length) {
      const Mask* const flags = &mask.at(part, token);
      // Masks come in long runs, so most of a row is passed over several blocks at a time.
      constexpr int run = 8 * block_length;
      if ((token - part.begin) % run == 0 && token + run <= part.end &&
          !concerns_any<Test, run>(flags)) {
        token += run - block_length;
        continue;
      }
      if (!concerns_any<Test, block_length>(flags)) continue;
      block<Value> copy;
      const Value* tested = &values.at(part, token);
      if (values.stride != 1) {
        for (int lane = 0; lane < block_length; ++lane) copy[lane] = values.at(part, token + lane);
        tested = copy.items;
      }
      int found = 0;
      for (int lane = 0; lane < block_length; ++lane)
        found += int{Test::concerns(flags[lane])} & int{Test::holds(tested[lane])};
      count += found;
    }
    for (; token < part.end; ++token)
      count += Test::concerns(mask.at(part, token)) && Test::holds(values.at(part, token)) ? 1 : 0;
    return count;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
