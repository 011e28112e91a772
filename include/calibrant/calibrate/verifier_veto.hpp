// A teacher may not blame a rollout that the verifier passed. The rule is ours.
#pragma once

#include <calibrant/concepts/token_map.hpp>

namespace calibrant::calibrate {

/// r ← max(r, 0) on the tokens of a rollout whose `reward` is at least `passing_reward`. Where a
/// teacher is wrong, those are the rollouts that could correct it. Other rollouts, and those with
/// no reward, are left as they are.
struct verifier_veto {
  using reads = columns<column::reward>;

  /// The least reward that counts as passed.
  double passing_reward = 1;

  void validate() const {
    check_setting("verifier_veto::passing_reward", passing_reward, accepts::finite);
  }

  template <class Real>
  CALIBRANT_INLINE Real calibrate_token(Real token_reward, Real verified) const {
    const bool passed = verified >= math::narrow<Real>(passing_reward);
    return math::select(passed, math::max(token_reward, Real{0}), token_reward);
  }
};

}  // namespace calibrant::calibrate
