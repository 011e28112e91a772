// The scalar baselines: one point of each interval, as a reward for any estimator. Published.
#pragma once

#include <calibrant/core/interval.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::calibrate {

/// Turns each interval into its lower bound, a pessimistic reward.
struct lower_bound {
  CALIBRANT_HOST_DEVICE static double reduce(interval reward) { return reward.lower; }
};

/// Turns each interval into its upper bound, an optimistic reward.
struct upper_bound {
  CALIBRANT_HOST_DEVICE static double reduce(interval reward) { return reward.upper; }
};

/// Turns each interval into its midpoint.
struct midpoint {
  CALIBRANT_HOST_DEVICE static double reduce(interval reward) { return reward.midpoint(); }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::calibrate
