// Policies that map a token. Real is float or double, and token and rollout columns both arrive in
// it. Stages of this shape fuse into one pass.
// Laws: the result depends on that token alone, and the two precisions agree. The function may be
// called with anything for a masked or missing token, and that result is dropped.
#pragma once

#include <calibrant/concepts/policy.hpp>

namespace calibrant {

/// `Real token_reward(Real... columns)`: finite, or missing.
template <class Policy>
concept token_source = detail::gives_real<Policy, detail::member::token_reward>;

/// `Real calibrate_token(Real reward, Real... columns)`: finite.
template <class Policy>
concept token_calibrator =
    detail::gives_real<Policy, detail::member::calibrate_token, detail::with_plan<Policy, float>>;

/// `Real token_weight(Real... columns)`: from 0 to 1. See `rollout_factor`.
template <class Policy>
concept token_factor =
    detail::gives_real<Policy, detail::member::token_weight> && detail::named_policy<Policy>;

/// `Real onto_token(Real advantage, Real... columns)`: a token's part of its rollout's advantage.
template <class Policy>
concept token_broadcast =
    detail::gives_real<Policy, detail::member::onto_token, detail::list<float>>;

/// `Real finish_token(Real advantage, Real... columns)`: a calibrator that follows the estimator.
template <class Policy>
concept token_finisher =
    detail::gives_real<Policy, detail::member::finish_token, detail::with_plan<Policy, float>>;

}  // namespace calibrant
