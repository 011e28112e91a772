// REINFORCE with a leave-one-out baseline.
#pragma once

#include <calibrant/core/group.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

/// The baseline is the mean of the other rewards in the group of G.
///   A = (r − mean) · G / (G − 1)
/// A group of one gets 0. Published (Kool et al., 2019; Ahmadian et al., arXiv 2402.14740).
struct rloo {
  CALIBRANT_HOST_DEVICE static double advantage(double reward, const reward_group& rewards) {
    const auto size = static_cast<double>(rewards.size());
    return size > 1 ? (reward - rewards.mean()) * size / (size - 1) : 0;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
