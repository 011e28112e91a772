// A clipped ratio as a constant weight, so that no token loses its gradient.
#pragma once

#include <calibrant/objective/ppo.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::objective {

///   L = −min(ρ, 1 + clip_high) · A · log(π)
/// No gradient flows through the ratio ρ (arXiv 2506.13585).
struct cispo {
  using reads = ppo::reads;
  using reports = ppo::reports;
  using same_tokens = ppo::same_tokens;
  static constexpr bool scales_with_advantage = true;
  static constexpr bool stops_gradient = true;

  /// How far above 1 the weight may lie.
  double clip_high = 4;

  void validate() const { check_setting("clip_high", clip_high, accepts::non_negative); }

  template <class Real>
  CALIBRANT_INLINE with_slope<Real> token_loss(Real logprob, Real old, Real advantage,
                                               bool& clipped) const {
    const Real ratio = ratio_from(logprob - old).value;
    const Real weight = math::min(ratio, math::narrow<Real>(1 + clip_high));
    clipped = math::both(weight != ratio, advantage != 0);
    return {-weight * advantage * logprob, -weight * advantage};
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::objective
