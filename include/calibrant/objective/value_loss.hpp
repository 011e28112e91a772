// The critic's clipped loss.
#pragma once

#include <calibrant/concepts/loss.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::objective {

/// With the critic's `values` v, its `old_values` V and the `returns` R:
///   L = ½ max((v − R)², (clip(v, V − ε, V + ε) − R)²)
/// Published, as verl computes it.
struct value_loss {
  using reads = columns<column::values, column::old_values, column::returns>;
  using reports = notes<note::share<"clipped_tokens">>;

  /// ε, how far a value may move from the old.
  double clip = 0.5;

  void validate() const {
    check_setting("clip", clip, {0, math::infinity(), false, "a number, 0 or above"});
  }

  template <class Real>
  CALIBRANT_INLINE with_slope<Real> token_loss(Real value, Real old, Real target,
                                               bool& clipped) const {
    const Real limit = math::narrow<Real>(clip);
    const Real error = value - target;
    const Real bounded = math::clamp(value, old - limit, old + limit) - target;
    clipped = math::abs(bounded) > math::abs(error);
    return {math::max(error * error, bounded * bounded) / 2, math::select(clipped, Real{0}, error)};
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::objective
