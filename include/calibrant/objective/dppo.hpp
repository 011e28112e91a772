// A trust region on the change in probability, not on the ratio.
#pragma once

#include <cmath>

#include <calibrant/objective/ppo.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::objective {

/// |π − π_old|, or KL(old ‖ new) over the two outcomes "this token" and "any other".
enum class binary_divergence { total_variation, kl };

/// A token's loss is −ρA. It is 0 where A(ρ − 1) > 0 and the token's divergence is above `delta`
/// (arXiv 2602.04879).
struct dppo {
  using reads = ppo::reads;
  using reports = notes<
      note::share<"clipped_tokens">,
      note::refusal<"logprobs", "or `old_logprobs` is above 0; DPPO needs log-probabilities">>;
  using same_tokens = ppo::same_tokens;
  static constexpr bool scales_with_advantage = true;

  /// How the change in a token's probability is measured.
  binary_divergence divergence = binary_divergence::total_variation;
  /// The size of the trust region.
  double delta = divergence == binary_divergence::kl ? 0.05 : 0.2;

  void validate() const {
    check_setting("divergence", static_cast<int>(divergence), {0, 1, false, "one of its choices"});
    check_setting("delta", delta, accepts::non_negative);
  }

  template <class Real>
  CALIBRANT_INLINE with_slope<Real> token_loss(Real logprob, Real old, Real advantage,
                                               bool& clipped, bool& positive) const {
    positive = math::max(logprob, old) > static_cast<Real>(accepts::rounding_slack);
    with_slope<Real> ratio = ratio_from(logprob - old);
    clipped = advantage * (logprob - old) > 0 &&
              distance(math::min<double>(logprob, 0), math::min<double>(old, 0)) > delta;
    const Real gain = math::select(clipped, Real{0}, advantage);
    return {-gain * ratio.value, -gain * ratio.slope};
  }

 private:
  /// That divergence, from the new and the old log-prob.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double distance(double logprob, double old) const {
    const double rest = -std::expm1(logprob);
    const double old_rest = -std::expm1(old);
    if (divergence == binary_divergence::total_variation) return math::abs(rest - old_rest);
    return math::exp(old) * (old - logprob) +
           (old_rest > 0 ? old_rest * (math::log(old_rest) - math::log(math::abs(rest))) : 0);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::objective
