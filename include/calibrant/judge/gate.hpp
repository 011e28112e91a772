// How far a judge's uncertainty scales a reward or a node down. Published (DC-Jev).
#pragma once

#include <calibrant/core/domain.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::judge {

/// With p as the probability that it can be trusted, and q as its quality:
///   g = clip(p · (base + (1 − base) · q) / scale, floor, 1)
struct gate {
  /// What is left of p at a quality of 0.
  double base = 0.2;
  /// The product at which the gate is fully open.
  double scale = 0.5;
  /// The least g.
  double floor = 0.05;

  void validate() const {
    check_setting("gate::base", base, accepts::probability);
    check_setting("gate::scale", scale, accepts::positive);
    check_setting("gate::floor", floor, accepts::probability);
  }

  /// The gate g.
  CALIBRANT_HOST_DEVICE double operator()(double trusted, double quality) const {
    return math::clamp(trusted * (base + (1 - base) * quality) / scale, floor, 1.0);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::judge
