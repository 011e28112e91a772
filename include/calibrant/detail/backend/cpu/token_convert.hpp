// Copies flags or 16-bit floats into the call's precision.
#pragma once

#include <calibrant/detail/backend/cpu/token_block.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

struct convert_blocks {
  template <class From, class Real>
  CALIBRANT_INLINE static void run(token_stream<const From> from, token_stream<Real> to,
                                   segment part) {
    index_t token = part.begin;
    for (; from.stride == 1 && to.stride == 1 && token + block_length <= part.end;
         token += block_length) {
      const From* const given = &from.at(part, token);
      block<Real> wide;
      for (int lane = 0; lane < block_length; ++lane) wide[lane] = static_cast<Real>(given[lane]);
      copy_block(wide.items, &to.at(part, token));
    }
    for (; token < part.end; ++token) to.at(part, token) = static_cast<Real>(from.at(part, token));
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
