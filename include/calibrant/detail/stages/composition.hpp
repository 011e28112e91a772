// Which sequences of stages make sense, and the sentence that the compiler prints for the others.
#pragma once

#include <initializer_list>

#include <calibrant/detail/engine/stage_traits.hpp>

namespace calibrant::detail {

enum class composition_fault {
  none,
  out_of_order,
  two_sources,
  two_filters,
  two_estimators,
  needs_rollouts,
  needs_tokens,
  needs_intervals,
  needs_points,
  turns_unmatched,
};

struct composition {
  composition_fault fault = composition_fault::none;
  signal_kind gives = signal_kind::none;
  bool estimates = false;
  bool needs_groups = false;
  /// The last source or calibrator, if what it gives is one reward a rollout; else -1.
  int reward_stage = -1;
};

constexpr composition_fault fault_between(const stage_traits& before, const stage_traits& after) {
  if (after.part < before.part) return composition_fault::out_of_order;
  if (after.part == before.part) {
    if (after.part == role::source) return composition_fault::two_sources;
    if (after.part == role::filter) return composition_fault::two_filters;
    if (after.part == role::estimator) return composition_fault::two_estimators;
  }
  if (after.takes == signal_kind::none) return composition_fault::two_sources;
  if (after.takes == before.gives) return composition_fault::none;
  if (after.takes == signal_kind::intervals) return composition_fault::needs_intervals;
  if (before.gives == signal_kind::intervals) return composition_fault::needs_points;
  if (after.takes == signal_kind::turns || before.gives == signal_kind::turns)
    return composition_fault::turns_unmatched;
  if (after.takes == signal_kind::either) return composition_fault::none;
  return after.takes == signal_kind::rollouts ? composition_fault::needs_rollouts
                                              : composition_fault::needs_tokens;
}

constexpr composition compose(std::initializer_list<stage_traits> stages) {
  composition whole;
  int position = 0;
  for (const stage_traits& stage : stages) {
    if (position > 0 && whole.fault == composition_fault::none) {
      whole.fault = fault_between(stages.begin()[position - 1], stage);
    }
    whole.gives = stage.gives;
    whole.estimates |= stage.part == role::estimator;
    whole.needs_groups |= stage.needs_groups;
    if (stage.part <= role::calibrator) {
      whole.reward_stage = stage.gives == signal_kind::rollouts ? position : -1;
    }
    ++position;
  }
  return whole;
}

template <composition_fault Fault>
constexpr bool require_sound() {
  static_assert(Fault != composition_fault::out_of_order,
                "calibrant: the stages must run source, calibrators, filter, estimator, and then "
                "broadcast or whiten");
  static_assert(Fault != composition_fault::two_sources,
                "calibrant: a pipeline has one reward source");
  static_assert(Fault != composition_fault::two_filters, "calibrant: a pipeline has one filter");
  static_assert(Fault != composition_fault::two_estimators,
                "calibrant: a pipeline has one advantage estimator");
  static_assert(Fault != composition_fault::needs_rollouts,
                "calibrant: a stage needs one value a rollout, but the stage before it gives one a "
                "token; advantage::reshaped and advantage::gae take token rewards");
  static_assert(Fault != composition_fault::needs_tokens,
                "calibrant: a stage needs one value a token, but the stage before it gives one a "
                "rollout; advantage::broadcast spreads advantages over tokens");
  static_assert(Fault != composition_fault::needs_intervals,
                "calibrant: a stage needs intervals, but the stage before it gives plain rewards; "
                "calibrate::conformal makes intervals of them");
  static_assert(Fault != composition_fault::needs_points,
                "calibrant: a stage needs plain rewards, but the stage before it gives intervals; "
                "calibrate::midpoint makes rewards of them");
  static_assert(Fault != composition_fault::turns_unmatched,
                "calibrant: advantage::onto_tokens, and no other stage, takes one value a turn");
  return Fault == composition_fault::none;
}

}  // namespace calibrant::detail
