// A baseline in which long rollouts count for more.
#pragma once

#include <calibrant/concepts/summary.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

/// With each rollout's `column::length` n:
///   A_i = r_i − Σ_j n_j r_j / Σ_j n_j
/// If every length is 0, the baseline is the plain mean. Published (OPO), as verl computes it.
struct opo {
  using reads = columns<column::episode_total<column::length>>;

  /// What a rollout needs to know of its group.
  struct means {
    /// The rewards, weighted by length.
    moments weighted;
    /// The rewards, unweighted.
    moments plain;

    /// Adds another part of the group.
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

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
