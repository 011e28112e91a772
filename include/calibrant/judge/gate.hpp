// How far a judge's doubt scales a reward or a node down. Published (DC-Jev).
#pragma once

#include <calibrant/core/domain.hpp>

namespace calibrant::judge {

/// g = clip(P(trusted) · (base + (1 − base) · quality) / scale, floor, 1)
struct gate {
  double base = 0.2;
  double scale = 0.5;
  double floor = 0.05;

  void validate() const {
    check_setting("gate::base", base, accepts::probability);
    check_setting("gate::scale", scale, accepts::positive);
    check_setting("gate::floor", floor, accepts::probability);
  }

  CALIBRANT_HOST_DEVICE double operator()(double trusted, double quality) const {
    return math::clamp(trusted * (base + (1 - base) * quality) / scale, floor, 1.0);
  }
};

}  // namespace calibrant::judge
