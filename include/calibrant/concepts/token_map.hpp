// Policies that map a token. Real is float or double, and token and rollout columns both arrive in
// it. Stages of this shape fuse into one pass.
// Laws: the result depends on that token alone, and the two precisions agree. The function may be
// called with anything for a masked or missing token, and that result is dropped.
#pragma once

#include <calibrant/concepts/policy.hpp>

namespace calibrant {

/// A source of one reward a token, which is finite or missing. It has
///   Real token_reward(Real... columns)
template <class Policy>
concept token_source = detail::gives_real<Policy, detail::member::token_reward>;

/// Corrects each token's reward to a finite one. It has
///   Real calibrate_token(Real reward, Real... columns)
template <class Policy>
concept token_calibrator =
    detail::gives_real<Policy, detail::member::calibrate_token, detail::with_plan<Policy, float>>;

/// A `reliability_factor` with one weight for each token. It has
///   Real token_weight(Real... columns)
template <class Policy>
concept token_factor =
    detail::gives_real<Policy, detail::member::token_weight> && detail::named_policy<Policy>;

/// Gives each token its part of its rollout's advantage. It has
///   Real onto_token(Real advantage, Real... columns)
template <class Policy>
concept token_broadcast =
    detail::gives_real<Policy, detail::member::onto_token, detail::list<float>>;

/// Changes each token's advantage, after the estimator. It has
///   Real finish_token(Real advantage, Real... columns)
template <class Policy>
concept token_finisher =
    detail::gives_real<Policy, detail::member::finish_token, detail::with_plan<Policy, float>>;

}  // namespace calibrant
