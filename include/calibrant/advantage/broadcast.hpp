// Gives every unmasked token its rollout's advantage.
#pragma once

#include <calibrant/concepts/token_map.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

/// It follows an estimator that gives one advantage a rollout.
struct broadcast {
  template <class Real>
  CALIBRANT_INLINE static Real onto_token(Real advantage) {
    return advantage;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
