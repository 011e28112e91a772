// The columns that a batch can hold, and the further outputs that a call can write.
#pragma once

#include <limits>

#include <calibrant/core/keyword.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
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

/// Where each row's tokens start in a packed column, and where the last row's end.
CALIBRANT_DETAIL_KEYWORD(offsets, offsets, per_token, "the batch lacks the column", {});
/// Booleans, or integers from 0. A token with 0 is ignored, whatever it holds, and its output is 0.
CALIBRANT_DETAIL_KEYWORD(mask, mask, per_token, "the batch lacks the column", {});
/// As `offsets`, for the tokens of the reference answers.
CALIBRANT_DETAIL_KEYWORD(reference_offsets, offsets, per_reference_token,
                         "the batch lacks the column", {});
/// As `mask`, for the tokens of the reference answers.
CALIBRANT_DETAIL_KEYWORD(reference_mask, mask, per_reference_token, "the batch lacks the column",
                         {});
/// As `offsets`, for turns.
CALIBRANT_DETAIL_KEYWORD(turn_offsets, offsets, per_turn, "the batch lacks the column", {});
/// As `mask`, for turns.
CALIBRANT_DETAIL_KEYWORD(turn_mask, mask, per_turn, "the batch lacks the column", {});

/// Each rollout's reward, usually a verifier's.
CALIBRANT_COLUMN(reward, per_rollout, accepts::finite_or_missing);
/// A reward for each token.
CALIBRANT_COLUMN(token_rewards, per_token, accepts::finite_or_missing);
/// A reward for each turn.
CALIBRANT_COLUMN(turn_rewards, per_turn, accepts::finite_or_missing);
/// [rollouts, parts]: several rewards for each rollout.
CALIBRANT_COLUMN(reward_parts, detail::per_part, accepts::finite_or_missing);
/// The reward of a greedy rollout of the same prompt.
CALIBRANT_COLUMN(greedy_reward, per_rollout, accepts::finite_or_missing);

/// The policy's log-probability of each sampled token.
CALIBRANT_COLUMN(logprobs, per_token, accepts::finite);
/// A teacher's log-probability of each sampled token; -inf for probability 0, and NaN for missing.
CALIBRANT_COLUMN(teacher_logprobs, per_token, detail::teacher_logprob_domain);
/// The entropy of the teacher's distribution at each token.
CALIBRANT_COLUMN(teacher_entropy, per_token, detail::entropy_domain);
/// The share of the teacher's own attempts at the rollout's prompt that passed.
CALIBRANT_COLUMN(teacher_pass_rate, per_rollout, accepts::probability);

/// The policy's log-probability of each token of the reference answer, after the rollout's
/// reasoning.
CALIBRANT_COLUMN(reference_logprobs, per_reference_token, accepts::logprob);
/// The same, with no reasoning before it.
CALIBRANT_COLUMN(baseline_logprobs, per_reference_token, accepts::logprob);
/// Whether the rollout has the required format.
CALIBRANT_COLUMN(format_ok, per_rollout, accepts::probability);

/// A critic's value of the state at each token.
CALIBRANT_COLUMN(values, per_token, accepts::finite);
/// The critic's value of the state after a row's last token, for a row that was cut short.
CALIBRANT_COLUMN(bootstrap_value, per_rollout, accepts::finite);
/// GAE's λ, where each row has its own.
CALIBRANT_COLUMN(row_lambda, per_rollout, accepts::probability);

/// A judge's lower bound on the reward.
CALIBRANT_COLUMN(lower, per_rollout, accepts::finite_or_missing);
/// A judge's upper bound on the reward.
CALIBRANT_COLUMN(upper, per_rollout, accepts::finite_or_missing);
/// A scorer's prediction of the reward.
CALIBRANT_COLUMN(prediction, per_rollout, accepts::finite_or_missing);
/// The true reward of the rollouts that have been labelled, and NaN for the others.
CALIBRANT_COLUMN(label, per_rollout, accepts::finite_or_missing);
/// The chance that the rollout had of being labelled.
CALIBRANT_COLUMN(chance, per_rollout, accepts::probability);
/// The density ratio of the rollout's state: the current policy's over the calibration set's.
CALIBRANT_COLUMN(weight, per_rollout, accepts::non_negative);
/// Your own ψ, the size of error to expect, for a calibration set with `normalizer::given`.
CALIBRANT_COLUMN(normalizer, per_rollout, accepts::positive);
/// [rollouts, features]: how a judge describes each rollout.
CALIBRANT_COLUMN(state, per_feature, accepts::finite_or_missing);
/// [rollouts, signals]: the signals of a fitted mix, each on any scale.
CALIBRANT_COLUMN(signals, detail::per_signal, accepts::finite_or_missing);

/// [rollouts, options]: a judge's logit for each answer that it may give.
CALIBRANT_COLUMN(option_logits, detail::per_option, detail::logit_domain);
/// [rollouts, options]: its probability of each.
CALIBRANT_COLUMN(option_probabilities, detail::per_option, accepts::probability_or_missing);
/// A judge's probability that the rollout is correct.
CALIBRANT_COLUMN(judge, per_rollout, accepts::probability_or_missing);
/// A judge's probability that the rollout earned its reward honestly.
CALIBRANT_COLUMN(genuine, per_rollout, accepts::probability_or_missing);
/// A judge's score of the way to the answer.
CALIBRANT_COLUMN(process, per_rollout, accepts::probability_or_missing);
/// [rollouts, criteria]: a judge's score on each criterion of a rubric.
CALIBRANT_COLUMN(scores, detail::per_criterion, accepts::probability_or_missing);
/// [rollouts, criteria]: its confidence in each score.
CALIBRANT_COLUMN(score_confidences, detail::per_criterion, accepts::probability_or_missing);
/// [rollouts, criteria]: each criterion's weight, where rubrics differ. 0 pads a shorter rubric.
CALIBRANT_COLUMN(score_weights, detail::per_criterion, accepts::finite);
/// The rollout's length, usually in tokens.
CALIBRANT_COLUMN(length, per_rollout, accepts::non_negative);

/// The judged progress after each turn, or in each window.
CALIBRANT_COLUMN(progress, per_turn, accepts::probability_or_missing);
/// A judge's probability that the turn was safe.
CALIBRANT_COLUMN(safe, per_turn, accepts::probability_or_missing);
/// A judge's probability that all was well in the window.
CALIBRANT_COLUMN(healthy, per_turn, accepts::probability_or_missing);
/// A turn's first token within its row.
CALIBRANT_COLUMN(turn_begin, per_turn, accepts::non_negative);
/// One past a turn's last token.
CALIBRANT_COLUMN(turn_end, per_turn, accepts::non_negative);

/// For rows that hold several episodes: not 0 at the last step of one that ended.
CALIBRANT_COLUMN(terminated, per_token, accepts::flag);
/// Not 0 at the last step of an episode that was cut short.
CALIBRANT_COLUMN(truncated, per_token, accepts::flag);
/// The critic's value of the state after a step. It is read only where an episode is cut short: at
/// `truncated`, and at a row's last token if that has no flag and the row no `bootstrap_value`.
CALIBRANT_COLUMN(next_values, per_token, accepts::finite);
/// The shaping potential of the state before a step.
CALIBRANT_COLUMN(potential, per_token, accepts::finite);
/// The shaping potential of the state after it.
CALIBRANT_COLUMN(next_potential, per_token, accepts::finite);

/// Where rows are the nodes of trees: the parent's row, or -1 at the top.
CALIBRANT_COLUMN(parent, per_rollout, {.lowest = -1, .description = "a row's number, or -1"});
/// A node's judged value.
CALIBRANT_COLUMN(value, per_rollout, accepts::finite_or_missing);
/// Where rows are paths through a tree: the node that each turn is.
CALIBRANT_COLUMN(turn_node, per_turn, accepts::non_negative);
/// One advantage for each node of those trees.
CALIBRANT_COLUMN(node_advantages, detail::per_node, accepts::finite);

/// For a loss: each rollout's advantage.
CALIBRANT_COLUMN(advantage, per_rollout, accepts::finite);
/// For a loss: each token's advantage.
CALIBRANT_COLUMN(token_advantages, per_token, accepts::finite);
/// Each token's log-probability under the policy before this update.
CALIBRANT_COLUMN(old_logprobs, per_token, accepts::finite);
/// Each token's log-probability under the engine that sampled it.
CALIBRANT_COLUMN(sampler_logprobs, per_token, accepts::finite);
/// Each token's log-probability under the reference policy of a KL term.
CALIBRANT_COLUMN(ref_policy_logprobs, per_token, accepts::finite);
/// The entropy of the policy's distribution at each token.
CALIBRANT_COLUMN(entropy, per_token, accepts::finite);
/// The critic's values before this update.
CALIBRANT_COLUMN(old_values, per_token, accepts::finite);
/// The critic's targets.
CALIBRANT_COLUMN(returns, per_token, accepts::finite);

}  // namespace column

namespace output {

/// Each rollout's reward, after the source and the calibrators.
CALIBRANT_DETAIL_OUTPUT(reward, per_rollout);
/// Each rollout's lower bound, in the reward's own units; NaN where it has none.
CALIBRANT_DETAIL_OUTPUT(lower, per_rollout);
/// Each rollout's upper bound.
CALIBRANT_DETAIL_OUTPUT(upper, per_rollout);
/// A judge's confidence in each reply; NaN where there is none.
CALIBRANT_DETAIL_OUTPUT(confidence, per_rollout);
/// 1 for each rollout whose group passed the filter, else 0.
CALIBRANT_DETAIL_OUTPUT(kept, per_rollout);
/// 1 for each rollout that an estimator left out, since its reward is missing or was filtered.
CALIBRANT_DETAIL_OUTPUT(missing, per_rollout);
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
}  // namespace calibrant::inline CALIBRANT_RELEASE
