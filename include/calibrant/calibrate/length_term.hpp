// Shrinks the score of a long rollout. Published (DC-Jev).
#pragma once

#include <calibrant/core/columns.hpp>

namespace calibrant::calibrate {

/// r ← r / (1 + max(0, `column::length` − free_length) / halving_length). For scores of 0 and
/// above: it would make a negative one better. The lengths have no defaults.
struct length_term {
  using reads = columns<column::length>;

  double free_length;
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
