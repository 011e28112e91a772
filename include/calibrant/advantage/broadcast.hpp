// Gives every unmasked token its rollout's advantage.
#pragma once

#include <calibrant/concepts/token_map.hpp>

namespace calibrant::advantage {

struct broadcast {
  template <class Real>
  CALIBRANT_INLINE static Real onto_token(Real advantage) {
    return advantage;
  }
};

}  // namespace calibrant::advantage
