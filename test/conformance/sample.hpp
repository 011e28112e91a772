// Seeded rollouts with every column, and everything awkward that is still valid.
#pragma once

#include <vector>

namespace conformance {

struct rollout {
  using list = std::vector<double>;

  double group, reward, pass_rate, format_ok, bootstrap, advantage;
  double lower, upper, prediction, label, weight;
  double judge, genuine, process, parent;
  /// Three values each.
  list state, option_logits, scores, score_confidences;
  list turn_mask, turn_begin, turn_end, progress, turn_rewards, safe;
  list terminated, truncated, next_values;
  list mask, logprobs, teacher_logprobs, teacher_entropy, token_rewards, values;
  list old_logprobs, sampler_logprobs, ref_policy_logprobs, entropy, token_advantages;
  list reference_mask, reference_logprobs, baseline_logprobs;
};

using rollouts = std::vector<rollout>;
/// For each rollout, its one value or its tokens' values.
using table = std::vector<std::vector<double>>;

/// Groups are shuffled and of any size; rows are empty, short, or longer than `longest / 2`; masks
/// have holes, which hold NaN; some rewards and teacher log-probs are missing. All values are exact
/// in float, so both precisions see the same data. Holes and missing tokens can be many times
/// `rarer`.
rollouts make_sample(unsigned seed, int count, int longest, int rarer = 1);

/// The rows, and after them copies of some in which every source that can fail has failed. Of a
/// copy's token rewards, turns and parts, only one is missing.
rollouts with_failed_copies(const rollouts& rows);

}  // namespace conformance
