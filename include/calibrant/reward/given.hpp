// Rewards that are already in the batch.
#pragma once

#include <calibrant/core/columns.hpp>
#include <calibrant/core/interval.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::reward {

/// The verifier's reward for each rollout: `column::reward`.
struct outcome {
  using reads = columns<column::reward>;

  /// Where it lies. Only a sum with intervals needs to know.
  reward_range range{};

  void validate() const { range.validate(); }

  CALIBRANT_HOST_DEVICE static double reward(double given) { return given; }
};

/// The judge's probability alone: `column::judge`.
struct judged {
  using reads = columns<column::judge>;

  CALIBRANT_HOST_DEVICE static double reward(double judge) { return judge; }
};

/// A scorer's expected reward: `column::prediction`.
struct prediction {
  using reads = columns<column::prediction>;

  CALIBRANT_HOST_DEVICE static double reward(double given) { return given; }
};

/// A reward for each token: `column::token_rewards`.
struct given_tokens {
  using reads = columns<column::token_rewards>;

  template <class Real>
  CALIBRANT_HOST_DEVICE static Real token_reward(Real given) {
    return given;
  }
};

/// A reward for each turn: `column::turn_rewards`.
struct given_turns {
  using reads = columns<column::turn_rewards>;

  CALIBRANT_HOST_DEVICE static double turn_reward(double given) { return given; }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::reward
