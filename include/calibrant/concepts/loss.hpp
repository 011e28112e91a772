// Policies that give a token's loss, for `objective::aggregated`. token_map.hpp's laws apply. One
// that reads `column::token_advantages` also takes each rollout's `advantage`. It may have:
//   Real loss_term(Real... columns)       `token_loss` then gets its `rollout_average` first
//   static constexpr usual_aggregation    in place of `token_mean`
//   static constexpr bool scales_with_advantage    so that a head skips rollouts whose A is 0
//   static constexpr bool stops_gradient           if a factor of the value counts as constant
// Law: unless it stops a gradient, the slopes are the derivative of the rollout's summed loss by
// the first of its `reads`. A `note::output` is another slope.
#pragma once

#include <calibrant/concepts/policy.hpp>
#include <calibrant/core/loss_settings.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// A value with its derivative.
template <class Real>
struct with_slope {
  /// The value.
  Real value;
  /// Its derivative by the first column that the loss reads.
  Real slope;
};

/// What a loss with a `loss_term` knows of its whole rollout.
template <class Real>
struct rollout_average {
  /// The mean of the terms of its unmasked tokens.
  Real mean;
  /// How many there are.
  Real count;
};

namespace objective {

/// The ratio ρ = exp(log_ratio) up to 40, and its tangent beyond. That limit is ours: the square of
/// e^40 still fits a float, so a gradient's norm stays finite.
template <class Real>
CALIBRANT_INLINE with_slope<Real> ratio_from(Real log_ratio) {
  const Real within = math::min(log_ratio, Real{40});
  const Real slope = detail::exp_of_moderate(within);
  return {slope * (1 + (log_ratio - within)), slope};
}

}  // namespace objective

namespace detail {
template <class Loss>
concept stops_gradient = requires {
  requires Loss::stops_gradient;
};
}  // namespace detail

/// A loss for `objective::aggregated`, whose laws are in concepts/loss.hpp. It has
///   with_slope<Real> token_loss(Real... columns)
/// whose results are finite.
template <class Policy>
concept token_objective = detail::has_form<Policy, detail::member::token_loss>;

}  // namespace calibrant::inline CALIBRANT_RELEASE
