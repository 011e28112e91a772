// PPO's clipped loss.
#pragma once

#include <limits>

#include <calibrant/concepts/loss.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::objective {

/// With ρ as the ratio of the new probability to the old (arXiv 1707.06347):
///   L = −min(ρ A, clip(ρ, 1 − clip_low, 1 + clip_high) · A)
struct ppo {
  using reads = columns<column::logprobs, column::old_logprobs, column::token_advantages>;
  using reports = notes<note::share<"clipped_tokens">>;
  using same_tokens = columns<column::logprobs, column::old_logprobs>;
  static constexpr bool scales_with_advantage = true;

  /// How far below 1 the ratio is clipped.
  double clip_low = 0.2;
  /// How far above 1.
  double clip_high = 0.2;
  /// Where A < 0, the loss is at most −dual_clip · A (arXiv 1912.09729).
  double dual_clip = std::numeric_limits<double>::infinity();

  void validate() const {
    check_setting("clip_low", clip_low, accepts::probability);
    check_setting("clip_high", clip_high, accepts::non_negative);
    check_setting("dual_clip", dual_clip, {1 + 0x1p-52, ppo{}.dual_clip, false, "above 1"});
  }

  template <class Real>
  CALIBRANT_INLINE with_slope<Real> token_loss(Real logprob, Real old, Real advantage,
                                               bool& clipped) const {
    with_slope<Real> ratio = ratio_from(logprob - old);
    const bool negative = advantage < 0;
    const Real bounded = math::clamp(
        ratio.value, math::select(negative, static_cast<Real>(1 - clip_low), Real{0}),
        math::select(negative, math::narrow<Real>(dual_clip), math::narrow<Real>(1 + clip_high)));
    clipped = math::both(bounded != ratio.value, advantage != 0);
    return {-bounded * advantage, math::select(clipped, Real{0}, -ratio.slope * advantage)};
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::objective
