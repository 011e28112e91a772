// The arithmetic of the policy objective for one token: each term with its derivative.
#pragma once

#include <calibrant/concepts/loss.hpp>

namespace calibrant {
namespace objective {

/// With d = log π − log π_ref: k1 = d, k2 = d²/2, k3 = expm1(−d) + d (Schulman, 2020).
enum class kl_estimator { k1, k2, k3 };

}  // namespace objective

namespace detail {

/// exp(x) up to x = 40, and its tangent beyond. That limit is ours: the square of e^40 still fits
/// a float, so a gradient's norm stays finite.
template <class Real>
CALIBRANT_INLINE with_slope<Real> tame_exp(Real x) {
  const Real within = math::min(x, Real{40});
  const Real slope = math::exp(within);
  return {slope * (1 + (x - within)), slope};
}

/// exp(x) − 1 − x, and its derivative. Below 1 the subtraction would magnify exp's error.
template <class Real>
CALIBRANT_INLINE with_slope<Real> exp_remainder(Real x) {
  constexpr int last_term = sizeof(Real) == 4 ? 10 : 18;  // enough for |x| < 1
  Real series = 1;
  unroll<last_term - 2>(
      [&](int i) { series = 1 + series * x * (1 / static_cast<Real>(last_term - i)); });
  const Real small = series * x * x / 2;
  with_slope<Real> large = tame_exp(x);
  const bool near_zero = math::abs(x) < 1;
  return {math::select(near_zero, small, large.value - 1 - x),
          math::select(near_zero, small + x, large.slope - 1)};
}

/// The three estimators as one sum, so that the token loop has no branch on which is chosen.
struct kl_term {
  float k1;
  float k2;
  float k3;

  explicit kl_term(objective::kl_estimator chosen)
      : k1(chosen == objective::kl_estimator::k1),
        k2(chosen == objective::kl_estimator::k2),
        k3(chosen == objective::kl_estimator::k3) {}

  template <class Real>
  CALIBRANT_INLINE with_slope<Real> operator()(Real d) const {
    with_slope<Real> remainder = exp_remainder(-d);
    return {k1 * d + k2 * d * d / 2 + k3 * remainder.value, k1 + k2 * d - k3 * remainder.slope};
  }
};

/// −min(ρA, clip(ρ, lowest, highest)·A), with ρ = exp(log_ratio).
template <class Real>
CALIBRANT_INLINE with_slope<Real> clipped_surrogate(Real log_ratio, Real advantage, Real lowest,
                                                    Real highest, bool& clipped) {
  with_slope<Real> ratio = tame_exp(log_ratio);
  const Real free = ratio.value * advantage;
  const Real bound = math::clamp(ratio.value, lowest, highest) * advantage;
  clipped = bound < free;
  return {-math::select(clipped, bound, free),
          math::select(clipped, Real{0}, -ratio.slope * advantage)};
}

}  // namespace detail
}  // namespace calibrant
