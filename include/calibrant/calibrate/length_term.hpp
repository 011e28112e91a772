// Shrinks the score of a long rollout. Published (DC-Jev).
#pragma once

#include <calibrant/core/columns.hpp>

namespace calibrant::calibrate {

/// With `column::length` as n:
///   r ← r / (1 + max(0, n − free_length) / halving_length)
/// It is for scores of 0 and above, since it would make a negative one better.
struct length_term {
  using reads = columns<column::length>;

  /// The length that costs nothing. It has no default.
  double free_length;
  /// The further length that halves the score. It has no default.
  double halving_length;

  void validate() const {
    check_setting("length_term::free_length", free_length, accepts::non_negative);
    check_setting("length_term::halving_length", halving_length, accepts::positive);
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double calibrate(double reward, double length) const {
    return reward / (1 + math::max(length - free_length, 0.0) / halving_length);
  }
};

}  // namespace calibrant::calibrate
