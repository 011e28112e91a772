// GRPO without the division by the group's spread.
#pragma once

#include <calibrant/core/group.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

///   A = r − mean
/// Published (Liu et al., arXiv 2503.20783).
struct dr_grpo {
  CALIBRANT_HOST_DEVICE static double advantage(double reward, const reward_group& rewards) {
    return reward - rewards.mean();
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
