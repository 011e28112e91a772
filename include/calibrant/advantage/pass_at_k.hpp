// Credit for the best rollout of a group alone, which is what pass@k measures.
#pragma once

#include <calibrant/core/domain.hpp>
#include <calibrant/core/group.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

/// The best rollout gets (r − the second best) / (std + ε), and all others 0. So do the best of a
/// tie, and a group of one. Published, as verl computes it.
struct pass_at_k {
  static constexpr bool standardizes = true;

  /// ε, which keeps the divisor above 0.
  double epsilon = 1e-6;
  /// Without it, the best rollout gets its plain lead.
  bool divide_by_std = true;

  void validate() const {
    check_setting("pass_at_k::epsilon", epsilon, accepts::non_negative);
    check_setting("pass_at_k::divide_by_std", divide_by_std ? 1 : 0, accepts::flag);
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double advantage(double reward,
                                                       const reward_group& rewards) const {
    const double second = rewards.second_highest();
    if (rewards.size() == 1 || reward <= second) return 0;
    return (reward - second) / (divide_by_std ? rewards.stddev() + epsilon : 1);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
