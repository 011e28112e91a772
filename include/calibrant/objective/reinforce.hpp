// The plain policy gradient.
#pragma once

#include <calibrant/concepts/loss.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::objective {

///   L = −A · log(π)
/// Published (Williams, 1992).
struct reinforce {
  using reads = columns<column::logprobs, column::token_advantages>;
  static constexpr bool scales_with_advantage = true;

  template <class Real>
  CALIBRANT_INLINE static with_slope<Real> token_loss(Real logprob, Real advantage) {
    return {-advantage * logprob, -advantage};
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::objective
