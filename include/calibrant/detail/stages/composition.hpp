// Which sequences of stages make sense, and the sentence that the compiler prints for the others.
#pragma once

#include <initializer_list>
#include <type_traits>

#include <calibrant/detail/policy/function_table.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

enum class also_takes { nothing, intervals, any_signal };

/// What a stage does to rewards that a later one could undo or bias, and what it would do to those.
struct reward_effects {
  /// It scales all of a group's rewards by one trust.
  bool scales_groups = false;
  /// Its rewards are noisy, and only their mean is right.
  bool right_on_average = false;
  /// Scaling a group's rewards does not change its result.
  bool standardizes = false;
  /// Its result is not linear in the rewards.
  bool nonlinear = false;
};

struct stage_traits {
  role part;
  /// At the head of a pipeline, the stage gets the batch's rewards of this kind.
  signal_kind takes;
  /// `none` for what it was given.
  signal_kind gives;
  bool needs_groups = false;
  also_takes also = also_takes::nothing;
  reward_effects effects{};
};

/// A stage has `traits`, the lists `reads` and `writes` (its further outputs), and
/// `run(context, signal, upstream)`. That returns the next signal, `with_marks` if it changes them.
template <class Stage>
concept stage_type = std::is_same_v<decltype(Stage::traits), const stage_traits>;

enum class misfit {
  none,
  reported,
  out_of_order,
  two_sources,
  own_source,
  unnamed_source,
  two_estimators,
  tokens_to_rollouts,
  turns_to_rollouts,
  turns_to_tokens,
  rollouts_to_tokens,
  intervals_to_points,
  needs_turns,
  undoes_trust,
  biases_labels
};

/// A conversion that loses nothing happens by itself. Only a reward can be paid at the last token.
constexpr misfit misfit_of(signal_kind given, signal_kind taken, bool is_reward = true) {
  using kind = signal_kind;
  if (given == taken) return misfit::none;
  if (taken == kind::turns) return misfit::needs_turns;
  if (given == kind::intervals) return misfit::intervals_to_points;
  if (given == kind::tokens) return misfit::tokens_to_rollouts;
  if (given == kind::turns)
    return taken == kind::tokens ? misfit::turns_to_tokens : misfit::turns_to_rollouts;
  return taken == kind::tokens && !is_reward ? misfit::rollouts_to_tokens : misfit::none;
}

constexpr misfit misfit_of(signal_kind given, const stage_traits& stage) {
  const bool taken = stage.also == also_takes::any_signal ||
                     (stage.also == also_takes::intervals && given == signal_kind::intervals);
  return taken ? misfit::none : misfit_of(given, stage.takes, stage.part != role::finisher);
}

constexpr misfit misfit_of(const reward_effects& so_far, const stage_traits& stage) {
  if (stage.takes == signal_kind::none || stage.part == role::finisher) return misfit::none;
  if (so_far.scales_groups && stage.effects.standardizes) return misfit::undoes_trust;
  const bool bends =
      stage.effects.standardizes || stage.effects.nonlinear || stage.part == role::filter;
  return so_far.right_on_average && bends ? misfit::biases_labels : misfit::none;
}

constexpr signal_kind given_by(const stage_traits& stage, signal_kind given) {
  if (stage.gives != signal_kind::none) return stage.gives;
  return stage.part == role::estimator && given == signal_kind::intervals ? signal_kind::rollouts
                                                                          : given;
}

/// A filter at the head brings `column::reward`, where a stage alone might read another column.
constexpr bool follows_bare_filter(const stage_traits& stage) {
  const bool is_scan = stage.part == role::estimator && stage.gives == signal_kind::tokens;
  return is_scan || stage.takes == signal_kind::none || stage.takes == signal_kind::rollouts;
}

struct composition {
  misfit fault = misfit::none;
  signal_kind gives = signal_kind::none;
  bool estimates = false;
  bool needs_groups = false;
  bool makes_intervals = false;
  /// How many stages make the reward, if that is one number a rollout; else -1.
  int reward_stages = -1;
  /// What has been done to the last signal.
  reward_effects effects{};
};

constexpr composition compose(std::initializer_list<stage_traits> stages) {
  composition whole{.gives = stages.begin()->takes};
  if (whole.gives == signal_kind::rollouts) whole.reward_stages = 0;
  whole.makes_intervals = whole.gives == signal_kind::intervals;
  int count = 0;
  // A source may follow a filter.
  bool may_start = true;
  bool only_filters = true;
  for (const stage_traits& stage : stages) {
    if (stage.part == role::broken) return {misfit::reported};
    misfit fault = misfit::none;
    if (whole.estimates && stage.part != role::finisher) {
      fault = stage.part == role::estimator ? misfit::two_estimators : misfit::out_of_order;
    } else if (only_filters && count > 0 && !follows_bare_filter(stage)) {
      fault = misfit::unnamed_source;
    } else if (stage.takes != signal_kind::none) {
      fault = misfit_of(whole.gives, stage);
    } else if (!may_start) {
      fault = stage.part == role::estimator ? misfit::own_source : misfit::two_sources;
    }
    if (fault == misfit::none) fault = misfit_of(whole.effects, stage);
    if (whole.fault == misfit::none) whole.fault = fault;
    if (stage.takes == signal_kind::none) whole.effects = {};
    whole.effects.scales_groups |= stage.effects.scales_groups;
    whole.effects.right_on_average |= stage.effects.right_on_average;
    ++count;
    may_start = stage.part == role::filter;
    only_filters &= may_start;
    whole.gives = given_by(stage, whole.gives);
    whole.estimates |= stage.part == role::estimator;
    whole.needs_groups |= stage.needs_groups;
    whole.makes_intervals |= whole.gives == signal_kind::intervals;
    if (stage.part <= role::calibrator)
      whole.reward_stages = whole.gives == signal_kind::rollouts ? count : -1;
  }
  return whole;
}

template <misfit Fault>
constexpr bool require_sound() {
  static_assert(Fault != misfit::out_of_order,
                "calibrant: the stages must run source, calibrators, filter, estimator, and then "
                "broadcast or whiten");
  static_assert(
      Fault != misfit::two_sources,
      "calibrant: a pipeline has one reward source, at its head; reward::sum adds several");
  static_assert(Fault != misfit::own_source,
                "calibrant: this estimator has its own source, so only a filter can stand before "
                "it; in advantage::sum, give each term its source and calibrators");
  static_assert(Fault != misfit::unnamed_source,
                "calibrant: name the source beside this filter, such as reward::outcome, "
                "reward::given_tokens or reward::judge_interval");
  static_assert(Fault != misfit::two_estimators,
                "calibrant: a pipeline has one advantage estimator");
  static_assert(Fault != misfit::tokens_to_rollouts,
                "calibrant: a stage needs one value a rollout, but gets one a token; insert "
                "calibrate::token_mean or calibrate::token_sum");
  static_assert(Fault != misfit::turns_to_rollouts,
                "calibrant: a stage needs one value a rollout, but gets one a turn; insert "
                "calibrate::turn_mean or calibrate::turn_sum");
  static_assert(Fault != misfit::turns_to_tokens,
                "calibrant: a stage needs one value a token, but gets one a turn; insert "
                "advantage::onto_tokens");
  static_assert(Fault != misfit::rollouts_to_tokens,
                "calibrant: a stage needs one value a token, but gets one a rollout; insert "
                "advantage::broadcast");
  static_assert(Fault != misfit::intervals_to_points,
                "calibrant: a stage needs plain rewards, but gets intervals; insert "
                "calibrate::midpoint, calibrate::lower_bound or calibrate::upper_bound");
  static_assert(Fault != misfit::needs_turns,
                "calibrant: a stage needs one value a turn, as reward::given_turns and "
                "advantage::turns give");
  static_assert(Fault != misfit::undoes_trust,
                "calibrant: this estimator divides by the group's spread, which undoes a trust "
                "that the group shares; use advantage::dr_grpo, advantage::rloo or "
                "advantage::batch_scaled, or let the trust act through reward::sum or "
                "advantage::reshaped");
  static_assert(Fault != misfit::biases_labels,
                "calibrant: a budget's rewards are right only on average, so a filter or a stage "
                "that is not linear in them brings the judge's bias back; apply a calibrator to "
                "the scores and the labels alike, and follow the budget with advantage::dr_grpo or "
                "advantage::rloo");
  return Fault == misfit::none;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
