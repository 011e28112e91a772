// Centres rewards in their group, and scales them by the whole batch's spread.
#pragma once

#include <calibrant/concepts/summary.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

/// With c as the reward minus its group's mean:
///   A = c / (std(c) + ε)
/// The std is the population's, over the whole batch. Published.
struct batch_scaled {
  /// ε, which keeps the divisor above 0.
  double epsilon = 1e-4;

  void validate() const { check_setting("batch_scaled::epsilon", epsilon, accepts::non_negative); }

  CALIBRANT_HOST_DEVICE static moments batch_terms(const reward_group& rewards) {
    return {rewards.statistics().count, 0, rewards.statistics().squares};
  }
  CALIBRANT_HOST_DEVICE static double batch_plan(const moments& centred) {
    return math::sqrt(centred.population_variance());
  }
  [[nodiscard]] CALIBRANT_HOST_DEVICE double advantage(double reward, const reward_group& rewards,
                                                       double stddev) const {
    if (rewards.flat()) return 0;
    // An overflow must surface as an error, not as advantages of 0.
    return math::is_finite(stddev) ? (reward - rewards.mean()) / (stddev + epsilon) : stddev;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
