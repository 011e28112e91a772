// Shrinks the score of a long rollout. Published (DC-Jev).
#pragma once

#include <calibrant/core/columns.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::calibrate {

/// With `column::length` as n:
///   r ← r / (1 + max(0, n − free_length) / halving_length)
/// A negative score is left as it is, since that would make it better. This rule is ours.
struct length_term {
  using reads = columns<column::length>;
  static constexpr bool nonlinear = true;

  /// The length that costs nothing. It has no default.
  double free_length;
  /// The further length that halves the score. It has no default.
  double halving_length;

  void validate() const {
    check_setting("length_term::free_length", free_length, accepts::non_negative);
    check_setting("length_term::halving_length", halving_length, accepts::positive);
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double calibrate(double reward, double length) const {
    if (reward < 0) return reward;
    return reward / (1 + math::max(length - free_length, 0.0) / halving_length);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::calibrate
