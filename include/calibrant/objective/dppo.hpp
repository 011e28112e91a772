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
    clipped = math::both(advantage * (logprob - old) > 0,
                         is_beyond(math::min(logprob, Real{0}), math::min(old, Real{0})));
    const Real gain = math::select(clipped, Real{0}, advantage);
    return {-gain * ratio.value, -gain * ratio.slope};
  }

 private:
  /// The probability of any other token. Near 0 a subtraction would lose its digits.
  template <class Real>
  CALIBRANT_INLINE static Real rest_of(Real logprob, Real probability) {
    if constexpr (sizeof(Real) > 4) {
      return -std::expm1(logprob);
    } else {
      const Real x = logprob;
      const Real series = -x * (1 + x * (0.5F + x * (1 / 6.0F + x * (1 / 24.0F + x / 120))));
      return math::select(x > -0.125F, series, 1 - probability);
    }
  }

  /// Whether the divergence is above `delta`. The KL's test is solved for its logarithm, since an
  /// exponential vectorises:
  ///   (1 − π_old) · exp((π_old · log(π_old / π) − δ) / (1 − π_old)) ≥ 1 − π
  template <class Real>
  [[nodiscard]] CALIBRANT_INLINE bool is_beyond(Real logprob, Real old) const {
    const Real limit = math::narrow<Real>(delta);
    const Real before = math::exp_of_minus(-old);
    const Real rest = rest_of(logprob, math::exp_of_minus(-logprob));
    const Real old_rest = rest_of(old, before);
    const Real excess = before * (old - logprob) - limit;
    // The power is kept at or below 1 by moving it to the other side.
    const Real power = math::exp_of_minus(math::abs(excess) / math::max(old_rest, Real{0x1p-100}));
    const Real by_kl = math::select(excess > 0, old_rest - rest * power, old_rest * power - rest);
    // Through a number, since GCC cannot spread a bool over a vector.
    const bool uses_kl = math::select(divergence == binary_divergence::kl, Real{1}, Real{0}) != 0;
    return math::either(math::both(uses_kl, math::both(by_kl >= 0, logprob != old)),
                        math::both(!uses_kl, math::abs(rest - old_rest) > limit));
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::objective
