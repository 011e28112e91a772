// Trust a teacher as far as it ranks a group's rollouts the way the verifier does.
#pragma once

#include <calibrant/core/span.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::calibrate {

/// With s as a rollout's mean signal, and over the pairs in which rollout i has the higher reward:
///   d = max(0, mean(sign(s_i − s_j)))
/// For rewards of 0 or 1 that is max(0, 2·AUROC − 1). With no such pair d = 1, so that all-right
/// and all-wrong groups still teach. The factor is TRAC's; this formula is ours.
struct discrimination {
  static constexpr const char* name = "discrimination";

  /// Counts the pairs by sorting, as in Knight's algorithm for Kendall's τ.
  CALIBRANT_HOST_DEVICE static double group_weight(span_of<scored_rollout> rollouts) {
    math::sort(rollouts, [](const scored_rollout& one, const scored_rollout& other) {
      return one.reward < other.reward ||
             (one.reward == other.reward && one.mean_token_reward < other.mean_token_reward);
    });
    const index_t all_pairs = rollouts.size() * (rollouts.size() - 1) / 2;
    const index_t pairs = all_pairs - ties(rollouts, {.in_reward = true, .in_signal = false});
    if (pairs == 0) return 1;
    const index_t tied_in_both = ties(rollouts, {.in_reward = true, .in_signal = true});
    const index_t disagreeing = sort_signals(rollouts);
    const index_t undecided =
        ties(rollouts, {.in_reward = false, .in_signal = true}) - tied_in_both;
    const index_t agreement = pairs - undecided - 2 * disagreeing;
    return math::max(static_cast<double>(agreement) / static_cast<double>(pairs), 0.0);
  }

 private:
  struct tie {
    bool in_reward;
    bool in_signal;
  };

  /// The pairs that tie, which must lie side by side.
  CALIBRANT_HOST_DEVICE static index_t ties(group<scored_rollout> sorted, tie wanted) {
    index_t pairs = 0;
    for (index_t i = 1, first = 0; i < sorted.size(); ++i) {
      if (wanted.in_reward && sorted[i].reward != sorted[first].reward) first = i;
      if (wanted.in_signal && sorted[i].mean_token_reward != sorted[first].mean_token_reward)
        first = i;
      pairs += i - first;
    }
    return pairs;
  }

  /// Sorts the signals alone, and returns how many pairs were out of order. The rewards are no
  /// longer needed, so each round of merging goes through their places.
  CALIBRANT_HOST_DEVICE static index_t sort_signals(span_of<scored_rollout> rollouts) {
    index_t inversions = 0;
    for (index_t width = 1; width < rollouts.size(); width *= 2) {
      for (index_t begin = 0; begin < rollouts.size(); begin += 2 * width) {
        const index_t middle = math::min(begin + width, rollouts.size());
        const index_t end = math::min(middle + width, rollouts.size());
        for (index_t to = begin, left = begin, right = middle; to < end; ++to) {
          const bool overtakes =
              left == middle ||
              (right < end && rollouts[right].mean_token_reward < rollouts[left].mean_token_reward);
          if (overtakes) inversions += middle - left;
          rollouts[to].reward = rollouts[overtakes ? right++ : left++].mean_token_reward;
        }
      }
      for (scored_rollout& each : rollouts) each.mean_token_reward = each.reward;
    }
    return inversions;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::calibrate
