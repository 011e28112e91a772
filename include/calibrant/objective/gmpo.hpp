// The geometric mean of a rollout's clipped ratios.
#pragma once

#include <calibrant/objective/ppo.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::objective {

/// With x as min(log ρ, clip) if A > 0, and else as max(log ρ, −clip) (arXiv 2507.20673):
///   L = −A · exp(the rollout's mean of x)
/// It takes one advantage a rollout.
struct gmpo {
  using reads = columns<column::logprobs, column::old_logprobs, column::advantage>;
  using reports = ppo::reports;
  using same_tokens = ppo::same_tokens;
  static constexpr aggregation usual_aggregation = aggregation::rollout_mean;
  static constexpr bool scales_with_advantage = true;

  /// The bound on each token's log-ratio.
  double clip = 0.4;

  void validate() const { check_setting("clip", clip, accepts::non_negative); }

  template <class Real>
  CALIBRANT_INLINE Real loss_term(Real logprob, Real old, Real advantage) const {
    const Real limit = math::narrow<Real>(clip);
    return math::select(advantage > 0, math::min(logprob - old, limit),
                        math::max(logprob - old, -limit));
  }
  template <class Real>
  CALIBRANT_INLINE with_slope<Real> token_loss(rollout_average<Real> x, Real logprob, Real old,
                                               Real advantage, bool& clipped) const {
    with_slope<Real> ratio = ratio_from(x.mean);
    clipped = math::both(loss_term(logprob, old, advantage) != logprob - old, advantage != 0);
    return {-ratio.value * advantage, math::select(clipped, Real{0}, -ratio.slope * advantage)};
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::objective
