// The scalar baselines: one point of each interval, as a reward for any estimator. Published.
#pragma once

#include <calibrant/core/interval.hpp>

namespace calibrant::calibrate {

struct lower_bound {
  CALIBRANT_HOST_DEVICE static double reduce(interval reward) { return reward.lower; }
};

struct upper_bound {
  CALIBRANT_HOST_DEVICE static double reduce(interval reward) { return reward.upper; }
};

struct midpoint {
  CALIBRANT_HOST_DEVICE static double reduce(interval reward) { return reward.midpoint(); }
};

}  // namespace calibrant::calibrate
