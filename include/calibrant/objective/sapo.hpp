// A smooth gate in place of the clip.
#pragma once

#include <calibrant/objective/ppo.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::objective {

///   L = −A · (4/τ) · σ(τ(ρ − 1))
/// Published (arXiv 2511.20347).
struct sapo {
  using reads = ppo::reads;
  using same_tokens = ppo::same_tokens;
  static constexpr aggregation usual_aggregation = aggregation::rollout_mean;
  static constexpr bool scales_with_advantage = true;

  /// τ where A is above 0.
  double tau_positive = 1;
  /// τ elsewhere.
  double tau_negative = 1.05;

  void validate() const {
    check_setting("tau_positive", tau_positive, accepts::positive);
    check_setting("tau_negative", tau_negative, accepts::positive);
  }

  template <class Real>
  CALIBRANT_INLINE with_slope<Real> token_loss(Real logprob, Real old, Real advantage) const {
    with_slope<Real> ratio = ratio_from(logprob - old);
    const Real tau = math::select(advantage > 0, math::narrow<Real>(tau_positive),
                                  math::narrow<Real>(tau_negative));
    const Real odds = math::exp(-tau * math::abs(ratio.value - 1));
    const Real gate = math::select(ratio.value < 1, odds, Real{1}) / (1 + odds);
    return {-advantage * 4 / tau * gate,
            -advantage * 4 * odds / ((1 + odds) * (1 + odds)) * ratio.slope};
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::objective
