// An advantage that follows the log of the pass rate, so that hard prompts count for more.
#pragma once

#include <calibrant/concepts/summary.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

///   A = (r − mean) / (mean + ε)
/// It is for rewards of 0 or 1 (MaxRL, arXiv 2602.02710). That a negative reward is an error, and
/// that a group of one gets 0, is ours.
struct max_rl {
  using reports = notes<note::refusal<"reward", "is negative; MaxRL needs rewards of 0 or above">>;
  static constexpr bool standardizes = true;

  /// ε, which keeps the divisor above 0.
  double epsilon = 1e-6;

  void validate() const { check_setting("max_rl::epsilon", epsilon, accepts::non_negative); }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double advantage(double reward, const reward_group& rewards,
                                                       bool& negative) const {
    negative = reward < 0;
    if (rewards.flat() || !(rewards.mean() > 0)) return 0;
    return (reward - rewards.mean()) / (rewards.mean() + epsilon);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
