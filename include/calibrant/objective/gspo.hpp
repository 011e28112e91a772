// PPO's loss on one ratio a rollout.
#pragma once

#include <calibrant/objective/ppo.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::objective {

/// PPO's loss, where ρ has the value exp(the rollout's mean log-ratio) and the token's own
/// gradient. That is GSPO's token variant, which keeps advantages by token (arXiv 2507.18071).
struct gspo {
  using reads = ppo::reads;
  using reports = ppo::reports;
  using same_tokens = ppo::same_tokens;
  static constexpr aggregation usual_aggregation = aggregation::rollout_mean;
  static constexpr bool scales_with_advantage = true;
  static constexpr bool stops_gradient = true;

  /// How far below 1 the rollout's ratio is clipped.
  double clip_low = 3e-4;
  /// How far above 1.
  double clip_high = 4e-4;

  void validate() const { ppo{clip_low, clip_high}.validate(); }

  template <class Real>
  CALIBRANT_INLINE static Real loss_term(Real logprob, Real old, Real /*advantage*/) {
    return logprob - old;
  }
  template <class Real>
  CALIBRANT_INLINE with_slope<Real> token_loss(rollout_average<Real> log_ratio, Real /*logprob*/,
                                               Real /*old*/, Real advantage, bool& clipped) const {
    return ppo{clip_low, clip_high, math::infinity()}.token_loss(log_ratio.mean, Real{0}, advantage,
                                                                 clipped);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::objective
