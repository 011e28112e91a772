// A teacher may not blame a rollout that the verifier passed. The rule is ours.
#pragma once

#include <limits>

#include <calibrant/concepts/token_map.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::calibrate {

/// r ← max(r, 0) on the tokens of a rollout whose `reward` is at least `passing_reward`. Where a
/// teacher is wrong, those are the rollouts that could correct it. Other rollouts are left as
/// they are, and one with no reward is missing.
struct verifier_veto {
  using reads = columns<column::reward>;
  using reports = notes<note::refusal<
      "reward",
      "is neither 0 nor 1, so the veto needs `passing_reward` to tell which have passed">>;
  static constexpr bool nonlinear = true;

  /// The least reward that counts as passed, give or take float's rounding. It is needed unless all
  /// rewards are 0 or 1.
  double passing_reward = std::numeric_limits<double>::quiet_NaN();

  void validate() const {
    check_setting("verifier_veto::passing_reward", math::value_or(passing_reward, 1),
                  accepts::finite);
  }

  template <class Real>
  CALIBRANT_INLINE Real calibrate_token(Real token_reward, Real verified, bool& graded) const {
    const Real given = math::narrow<Real>(passing_reward);
    graded = math::both(math::is_missing(given), math::abs(verified * (verified - 1)) > 0);
    const Real least = math::value_or(given, 1);
    const bool passed = verified >= least - static_cast<Real>(0x1p-21) * math::abs(least);
    return math::select(passed, math::max(token_reward, Real{0}), token_reward);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::calibrate
