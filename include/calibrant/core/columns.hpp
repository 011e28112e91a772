// The columns that a batch can hold, and the further outputs that a call can write.
#pragma once

#include <limits>

#include <calibrant/core/keyword.hpp>

namespace calibrant {
namespace detail {

inline constexpr domain teacher_logprob_domain{
    .lowest = -std::numeric_limits<double>::infinity(),
    .highest = accepts::rounding_slack,
    .may_be_missing = true,
    .description = "a log-probability: 0 or below, -inf for probability 0, or NaN for missing"};
inline constexpr domain logit_domain{.lowest = -std::numeric_limits<double>::infinity(),
                                     .description = "a finite number, or -inf for probability 0"};
inline constexpr domain entropy_domain{.lowest = -accepts::rounding_slack,
                                       .description = "a finite entropy, 0 or above"};

}  // namespace detail

namespace column {

/// Integers, one more than the rollouts. With them token columns are packed; without, padded.
CALIBRANT_DETAIL_KEYWORD(offsets, offsets, per_token, "the batch lacks the column", {});
/// Booleans, or integers from 0. A token with 0 is ignored, whatever it holds, and its output is 0.
CALIBRANT_DETAIL_KEYWORD(mask, mask, per_token, "the batch lacks the column", {});
/// The same two for the tokens of the reference answers.
CALIBRANT_DETAIL_KEYWORD(reference_offsets, offsets, per_reference_token,
                         "the batch lacks the column", {});
CALIBRANT_DETAIL_KEYWORD(reference_mask, mask, per_reference_token, "the batch lacks the column",
                         {});
/// And for turns.
CALIBRANT_DETAIL_KEYWORD(turn_offsets, offsets, per_turn, "the batch lacks the column", {});
CALIBRANT_DETAIL_KEYWORD(turn_mask, mask, per_turn, "the batch lacks the column", {});

CALIBRANT_COLUMN(reward, per_rollout, accepts::finite_or_missing);
CALIBRANT_COLUMN(token_rewards, per_token, accepts::finite_or_missing);
CALIBRANT_COLUMN(turn_rewards, per_turn, accepts::finite_or_missing);
/// [rollouts, parts]: several rewards for each rollout.
CALIBRANT_COLUMN(reward_parts, detail::per_part, accepts::finite_or_missing);
/// The reward of a greedy rollout of the same prompt.
CALIBRANT_COLUMN(greedy_reward, per_rollout, accepts::finite);

/// The policy's log-probability of each sampled token.
CALIBRANT_COLUMN(logprobs, per_token, accepts::finite);
CALIBRANT_COLUMN(teacher_logprobs, per_token, detail::teacher_logprob_domain);
CALIBRANT_COLUMN(teacher_entropy, per_token, detail::entropy_domain);
/// The share of the teacher's own attempts at the rollout's prompt that passed.
CALIBRANT_COLUMN(teacher_pass_rate, per_rollout, accepts::probability);

/// The reference answer scored after the rollout's reasoning, and with no reasoning.
CALIBRANT_COLUMN(reference_logprobs, per_reference_token, accepts::logprob);
CALIBRANT_COLUMN(baseline_logprobs, per_reference_token, accepts::logprob);
CALIBRANT_COLUMN(format_ok, per_rollout, accepts::probability);

/// A critic's value of each token, and of the state after the last: 0 unless the row was cut short.
CALIBRANT_COLUMN(values, per_token, accepts::finite);
CALIBRANT_COLUMN(bootstrap_value, per_rollout, accepts::finite);
/// GAE's λ, where each row has its own.
CALIBRANT_COLUMN(row_lambda, per_rollout, accepts::probability);

/// A judge's bounds on the reward, or a scorer's prediction of it.
CALIBRANT_COLUMN(lower, per_rollout, accepts::finite_or_missing);
CALIBRANT_COLUMN(upper, per_rollout, accepts::finite_or_missing);
CALIBRANT_COLUMN(prediction, per_rollout, accepts::finite_or_missing);
/// The true reward of the rollouts that have been labelled, and NaN for the others.
CALIBRANT_COLUMN(label, per_rollout, accepts::finite_or_missing);
/// The chance that the rollout had of being labelled.
CALIBRANT_COLUMN(chance, per_rollout, accepts::probability);
/// The density ratio of the rollout's state: the current policy's over the calibration set's.
CALIBRANT_COLUMN(weight, per_rollout, accepts::non_negative);
/// Your own ψ for conformal scores.
CALIBRANT_COLUMN(normalizer, per_rollout, accepts::positive);
/// [rollouts, features]: how a judge describes each rollout.
CALIBRANT_COLUMN(state, per_feature, accepts::finite);

/// [rollouts, options]: a judge's reply.
CALIBRANT_COLUMN(option_logits, detail::per_option, detail::logit_domain);
CALIBRANT_COLUMN(option_probabilities, detail::per_option, accepts::probability_or_missing);
/// A judge's probability that the rollout is correct, that it earned its reward honestly, and its
/// score of the way there.
CALIBRANT_COLUMN(judge, per_rollout, accepts::probability_or_missing);
CALIBRANT_COLUMN(genuine, per_rollout, accepts::probability_or_missing);
CALIBRANT_COLUMN(process, per_rollout, accepts::probability_or_missing);
/// [rollouts, criteria]: a rubric's scores, and the judge's confidence in each.
CALIBRANT_COLUMN(scores, detail::per_criterion, accepts::probability_or_missing);
CALIBRANT_COLUMN(score_confidences, detail::per_criterion, accepts::probability_or_missing);
CALIBRANT_COLUMN(length, per_rollout, accepts::non_negative);

/// The judged progress after each turn or in each window, and the probabilities that all was well.
CALIBRANT_COLUMN(progress, per_turn, accepts::probability_or_missing);
CALIBRANT_COLUMN(safe, per_turn, accepts::probability_or_missing);
CALIBRANT_COLUMN(healthy, per_turn, accepts::probability_or_missing);
/// A turn's first token within its row, and one past its last.
CALIBRANT_COLUMN(turn_begin, per_turn, accepts::non_negative);
CALIBRANT_COLUMN(turn_end, per_turn, accepts::non_negative);

/// For rows that hold several episodes: not 0 at the last step of one that ended, or was cut short.
/// Booleans, integers or floats.
CALIBRANT_COLUMN(terminated, per_token, accepts::flag);
CALIBRANT_COLUMN(truncated, per_token, accepts::flag);
/// The critic's value of the state after a step. It is read only where an episode is cut short: at
/// `truncated`, and at a row's last token if that has no flag and the row no `bootstrap_value`.
CALIBRANT_COLUMN(next_values, per_token, accepts::finite);
CALIBRANT_COLUMN(potential, per_token, accepts::finite);
CALIBRANT_COLUMN(next_potential, per_token, accepts::finite);

/// Where rows are the nodes of trees: the parent's row, or -1 at the top, and the judged value.
CALIBRANT_COLUMN(parent, per_rollout, {.lowest = -1, .description = "a row's number, or -1"});
CALIBRANT_COLUMN(value, per_rollout, accepts::finite_or_missing);
/// Where rows are paths: the node that each turn is, and one advantage for each node.
CALIBRANT_COLUMN(turn_node, per_turn, accepts::non_negative);
CALIBRANT_COLUMN(node_advantages, detail::per_node, accepts::finite);

/// What the objective reads.
CALIBRANT_COLUMN(advantage, per_rollout, accepts::finite);
CALIBRANT_COLUMN(token_advantages, per_token, accepts::finite);
CALIBRANT_COLUMN(old_logprobs, per_token, accepts::finite);
CALIBRANT_COLUMN(sampler_logprobs, per_token, accepts::finite);
CALIBRANT_COLUMN(ref_policy_logprobs, per_token, accepts::finite);
CALIBRANT_COLUMN(entropy, per_token, accepts::finite);
/// What the critic's loss reads beside `values`.
CALIBRANT_COLUMN(old_values, per_token, accepts::finite);
CALIBRANT_COLUMN(returns, per_token, accepts::finite);

}  // namespace column

namespace output {

/// Each rollout's reward, after the source and the calibrators.
CALIBRANT_DETAIL_OUTPUT(reward, per_rollout);
/// Each rollout's interval, in the reward's own units; NaN where it has none.
CALIBRANT_DETAIL_OUTPUT(lower, per_rollout);
CALIBRANT_DETAIL_OUTPUT(upper, per_rollout);
/// A judge's confidence in each reply; NaN where there is none.
CALIBRANT_DETAIL_OUTPUT(confidence, per_rollout);
/// 1 for each rollout whose group passed the filter, else 0.
CALIBRANT_DETAIL_OUTPUT(kept, per_rollout);
/// The critic's targets: advantage plus value.
CALIBRANT_DETAIL_OUTPUT(returns, per_token);
/// The loss's gradient with respect to `column::entropy`.
CALIBRANT_DETAIL_OUTPUT(entropy_gradient, per_token);

}  // namespace output

namespace detail {

/// The two columns that lay out an axis of tokens.
template <class Axis>
struct axis_columns;
template <>
struct axis_columns<per_token> {
  using offsets = name_of<column::offsets>;
  using mask = name_of<column::mask>;
};
template <>
struct axis_columns<per_reference_token> {
  using offsets = name_of<column::reference_offsets>;
  using mask = name_of<column::reference_mask>;
};
template <>
struct axis_columns<per_turn> {
  using offsets = name_of<column::turn_offsets>;
  using mask = name_of<column::turn_mask>;
};

}  // namespace detail
}  // namespace calibrant
