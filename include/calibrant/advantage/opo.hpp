// A baseline in which long rollouts count for more.
#pragma once

#include <calibrant/concepts/summary.hpp>

namespace calibrant::advantage {

/// A = r − the group's mean reward weighted by `column::length`, or the plain mean if every length
/// is 0. Published (OPO), as verl computes it.
struct opo {
  using reads = columns<column::episode_total<column::length>>;

  struct means {
    moments weighted;
    moments plain;

    CALIBRANT_HOST_DEVICE void merge(const means& other) {
      weighted.merge(other.weighted);
      plain.merge(other.plain);
    }
  };

  CALIBRANT_HOST_DEVICE static means group_terms(double reward, double length) {
    return {{length, reward}, {1, reward}};
  }
  CALIBRANT_HOST_DEVICE static double advantage(double reward, const means& group) {
    return reward - (group.weighted.count > 0 ? group.weighted.mean : group.plain.mean);
  }
};

}  // namespace calibrant::advantage
