// Group Relative Policy Optimization's advantage.
#pragma once

#include <calibrant/core/domain.hpp>
#include <calibrant/core/group.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

///   A = (r − mean) / (std + ε)
/// The std of a group of G has the divisor G − 1, and equal rewards get exactly 0. Published (Shao
/// et al., arXiv 2402.03300).
struct grpo {
  static constexpr bool standardizes = true;

  /// ε, which keeps the divisor above 0.
  double epsilon = 1e-6;
  /// Gives a group of one r / (1 + ε) in place of 0. A rollout whose partners' rewards are missing
  /// is no such group.
  bool keep_lone_reward = false;

  /// GRPO as verl computes it.
  static constexpr grpo verl() { return {.keep_lone_reward = true}; }
  /// GRPO as TRL computes it.
  static constexpr grpo trl() { return {.epsilon = 1e-4}; }

  void validate() const {
    check_setting("grpo::epsilon", epsilon, accepts::non_negative);
    check_setting("grpo::keep_lone_reward", keep_lone_reward ? 1 : 0, accepts::flag);
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double advantage(double reward,
                                                       const reward_group& rewards) const {
    if (keep_lone_reward && rewards.size() + rewards.missing() == 1) return reward / (1 + epsilon);
    return rewards.flat() ? 0 : (reward - rewards.mean()) / (rewards.stddev() + epsilon);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
