// Trust a teacher as far as it ranks a group's rollouts the way the verifier does.
#pragma once

#include <calibrant/core/group.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::calibrate {

/// With s as a rollout's mean signal, and over the pairs in which rollout i has the higher reward:
///   d = max(0, mean(sign(s_i − s_j)))
/// For rewards of 0 or 1 that is max(0, 2·AUROC − 1). With no such pair d = 1, so that all-right
/// and all-wrong groups still teach. The factor is TRAC's; this formula is ours.
struct discrimination {
  static constexpr const char* name = "discrimination";

  CALIBRANT_HOST_DEVICE static double group_weight(group<scored_rollout> rollouts) {
    index_t pairs = 0;
    index_t agreement = 0;
    for (const scored_rollout& better : rollouts) {
      for (const scored_rollout& worse : rollouts) {
        if (better.reward <= worse.reward) continue;
        ++pairs;
        if (better.mean_token_reward > worse.mean_token_reward) ++agreement;
        if (better.mean_token_reward < worse.mean_token_reward) --agreement;
      }
    }
    if (pairs == 0) return 1;
    return math::max(static_cast<double>(agreement) / static_cast<double>(pairs), 0.0);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::calibrate
