// Gives each turn's advantage, or its reward, to its tokens.
#pragma once

#include <calibrant/concepts/turn_map.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

/// A turn's tokens are `column::turn_begin` to `turn_end` − 1 of its row. Turns are in order and do
/// not overlap. Tokens between them, and masked ones, get 0. An advantage goes to each of its
/// turn's tokens. A reward that a sum or a later stage adds up is paid once, at the last unmasked
/// one.
struct onto_tokens {
  CALIBRANT_HOST_DEVICE static double onto_span(double advantage) { return advantage; }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
