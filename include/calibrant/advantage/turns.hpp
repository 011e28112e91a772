// Credit for each turn of an agent, from its rewards or its judged progress, under a safety gate.
#pragma once

#include <calibrant/concepts/span_map.hpp>
#include <calibrant/concepts/turn_map.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

/// Scales gains by the safety so far, and leaves losses whole. This gate is ours.
struct gate_gains {
  CALIBRANT_HOST_DEVICE static double gate(double safety, double change) {
    return change > 0 ? safety * change : change;
  }
};

/// Scales losses too. Published, but it pays an agent to become unsafe before a setback.
struct gate_gains_and_losses {
  CALIBRANT_HOST_DEVICE static double gate(double safety, double change) { return safety * change; }
};

template <class Gate = gate_gains>
struct turns;

/// With r as a turn's reward, G_t as the product of `column::safe` up to turn t, and R as the
/// episode's `column::reward`:
///   U_t = Σ_{j≥t} gate(G_j, r_j)
///   A_t = (gate(G_T, R) − its group mean) + (U_t − its mean)
/// The last mean is over the group's episodes that have a turn t. These baselines are ours. Without
/// its column, R is 0, and every turn is safe. An episode that lacks any value is missing.
template <class Gate = gate_gains>
struct turn_returns {
  static_assert(safety_gate<Gate>,
                "calibrant: advantage::turns needs a policy with `double gate(double safety, "
                "double change)`");

  using role = as_estimator<per_turn>;
  using reads = columns<column::given_or<column::reward, 0>, column::given_or<column::safe, 1>>;
  using scratch =
      temporaries<temporary<double, per_rollout>, temporary<reward_list, per_rollout>, moments>;
  using reports = notes<note::mean<"safety">, note::ratio<"missing_verdicts">,
                        note::refusal<"the gate", "gave a value that is not finite">,
                        note::refusal<"reward", "is in a group whose variance overflows a double">>;
  static constexpr bool sees_missing = true;
  static constexpr bool nonlinear = true;

  /// How safety scales a reward: any `safety_gate`.
  Gate gate{};

  void validate() const { validate_inner(gate); }

  CALIBRANT_HOST_DEVICE void map_group(spans_of<const double> earned, spans_of<double> advantages,
                                       span_of<const double> rewards, spans_of<const double> safe,
                                       span_of<double> outcomes, reward_list compared,
                                       spans_of<moments> room, span_of<double> safety,
                                       span_of<summands<2>> unjudged, span_of<bool> not_finite,
                                       span_of<bool> overflows) const {
    estimate<false>(earned, advantages, rewards, safe, outcomes, compared, room.flat(), safety,
                    unjudged, not_finite, overflows);
  }

 private:
  template <class>
  friend struct turns;

  /// With IsProgress, `judged` holds the progress so far, and a turn's reward is its change.
  template <bool IsProgress>
  CALIBRANT_HOST_DEVICE void estimate(spans_of<const double> judged, spans_of<double> advantages,
                                      span_of<const double> rewards, spans_of<const double> safe,
                                      span_of<double> outcomes, reward_list compared,
                                      span_of<moments> by_turn, span_of<double> safety,
                                      span_of<summands<2>> unjudged, span_of<bool> not_finite,
                                      span_of<bool> overflows) const {
    index_t longest = 0;
    for (index_t i = 0; i < rewards.size(); ++i) {
      const span_of<double> returns = advantages[i];
      const bool whole =
          gate_turns<IsProgress>(judged[i], safe[i], returns, safety[i], unjudged[i]);
      const bool failed = !whole || math::is_missing(rewards[i] + safety[i]);
      outcomes[i] = failed ? math::missing() : gate.gate(safety[i], rewards[i]);
      compared.add(outcomes[i]);
      if (failed) continue;

      while (longest < returns.size()) by_turn[longest++] = {};
      double later = 0;
      for (index_t t = returns.size() - 1; t >= 0; --t) {
        returns[t] = later += returns[t];
        by_turn[t].add(later);
      }
      not_finite[i] = !math::is_finite(later + outcomes[i]);
    }

    const reward_group all = compared.take();
    overflows[0] = !math::is_finite(all.statistics().squares);
    for (index_t i = 0; i < rewards.size(); ++i) {
      const bool failed = math::is_missing(outcomes[i]);
      const double centred = all.flat() ? 0 : outcomes[i] - all.mean();
      const span_of<double> own = advantages[i];
      for (index_t t = 0; t < own.size(); ++t)
        own[t] = failed ? math::missing() : centred + (own[t] - by_turn[t].mean);
    }
  }

  /// Writes each turn's gated reward, and the safety of the whole episode. Returns whether the
  /// rewards are all known.
  template <bool IsProgress>
  CALIBRANT_HOST_DEVICE bool gate_turns(span_of<const double> judged, span_of<const double> safe,
                                        span_of<double> rewards, double& safety,
                                        summands<2>& unjudged) const {
    safety = 1;
    double reached = 0;
    bool whole = true;
    for (index_t t = 0; t < rewards.size(); ++t) {
      const double now = math::value_or(judged[t], reached);
      safety *= safe[t];
      rewards[t] = math::is_missing(safety) ? 0 : gate.gate(safety, now - reached);
      if constexpr (IsProgress) reached = now;
      // A later turn's progress makes up for a gap, but its reward does not.
      whole = (whole || IsProgress) && !math::is_missing(judged[t]);
      unjudged.merge({math::is_missing(judged[t] + safe[t]) ? 1.0 : 0.0, 1});
    }
    return whole;
  }
};

template <class Gate>
turn_returns(Gate) -> turn_returns<Gate>;

/// `turn_returns` of the changes in `column::progress` S, with the pipeline's reward as R:
///   r_t = S_t − S_{t−1}
/// These rewards and their gate are published (DC-Jev). A missing S leaves its change to the next
/// turn that has one, so only the last turn's must be there.
template <class Gate>
struct turns {
  using role = as_estimator<per_rollout, per_turn>;
  using reads = columns<column::progress, column::given_or<column::safe, 1>>;
  using scratch = typename turn_returns<Gate>::scratch;
  using reports = typename turn_returns<Gate>::reports;
  static constexpr bool sees_missing = true;
  static constexpr bool nonlinear = true;

  /// How safety scales a reward: any `safety_gate`.
  Gate gate{};

  void validate() const { validate_inner(gate); }

  CALIBRANT_HOST_DEVICE void map_group(span_of<const double> rewards, spans_of<double> advantages,
                                       spans_of<const double> progress, spans_of<const double> safe,
                                       span_of<double> outcomes, reward_list compared,
                                       spans_of<moments> room, span_of<double> safety,
                                       span_of<summands<2>> unjudged, span_of<bool> not_finite,
                                       span_of<bool> overflows) const {
    turn_returns<Gate>{gate}.template estimate<true>(progress, advantages, rewards, safe, outcomes,
                                                     compared, room.flat(), safety, unjudged,
                                                     not_finite, overflows);
  }
};

template <class Gate>
turns(Gate) -> turns<Gate>;

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
