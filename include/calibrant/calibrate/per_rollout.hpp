// One reward a rollout, from those of its tokens or turns. Masked ones stay out, and a rollout with
// none is missing. A mean skips a missing one, but a sum would count it as 0, and so is missing.
// The rows of an episode are taken together.
#pragma once

#include <calibrant/concepts/row_reduction.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::calibrate {

/// One reward a rollout: the sum of its tokens' rewards.
struct token_sum {
  /// A sum has no discount.
  static constexpr double gamma = 1;

  template <class Real>
  CALIBRANT_INLINE static summands<1> reward_terms(Real reward) {
    return {reward};
  }
  CALIBRANT_HOST_DEVICE static double row_reward(summands<1> sum, double /*count*/) {
    return sum[0];
  }
};

/// One reward a rollout: the mean of its tokens' rewards.
struct token_mean : token_sum {
  static constexpr bool skips_missing = true;

  CALIBRANT_HOST_DEVICE static double row_reward(summands<1> sum, double count) {
    return sum[0] / count;
  }
};

/// One reward a rollout: the sum of its turns' rewards.
struct turn_sum {
  CALIBRANT_HOST_DEVICE static summands<1> turn_terms(double reward) { return {reward}; }
  CALIBRANT_HOST_DEVICE static double row_reward(summands<1> sum, double /*count*/) {
    return sum[0];
  }
};

/// One reward a rollout: the mean of its turns' rewards.
struct turn_mean : turn_sum {
  static constexpr bool skips_missing = true;

  CALIBRANT_HOST_DEVICE static double row_reward(summands<1> sum, double count) {
    return sum[0] / count;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::calibrate
