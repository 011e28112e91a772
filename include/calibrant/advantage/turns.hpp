// Credit for each turn of an agent, from judged progress under a cumulative safety gate.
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

/// With S as `column::progress`, G_t as the product of `column::safe` up to turn t, and R as the
/// reward:
///   U_t = Σ_{j≥t} gate(G_j, S_j − S_{j−1})
///   A_t = (gate(G_T, R) − its group mean) + (U_t − its mean)
/// The last mean is over the group's episodes that have a turn t. The rewards are published
/// (DC-Jev); the baselines are ours. A missing S leaves the progress to the next turn that has one.
/// An episode that lacks its reward, its last turn's S, or any turn's safety, is missing.
template <class Gate = gate_gains>
struct turns {
  static_assert(safety_gate<Gate>,
                "calibrant: advantage::turns needs a policy with `double gate(double safety, "
                "double change)`");

  using role = as_estimator<per_rollout, per_turn>;
  using reads = columns<column::progress, column::safe>;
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

  CALIBRANT_HOST_DEVICE void map_group(span_of<const double> rewards, spans_of<double> advantages,
                                       spans_of<const double> progress, spans_of<const double> safe,
                                       span_of<double> outcomes, reward_list compared,
                                       spans_of<moments> room, span_of<double> safety,
                                       span_of<summands<2>> unjudged, span_of<bool> not_finite,
                                       span_of<bool> overflows) const {
    const span_of<moments> by_turn = room.flat();
    index_t longest = 0;
    for (index_t i = 0; i < rewards.size(); ++i) {
      const span_of<double> returns = advantages[i];
      safety[i] = gate_progress(progress[i], safe[i], returns, unjudged[i]);
      const bool ends_judged =
          returns.size() == 0 || !math::is_missing(progress[i][returns.size() - 1]);
      const bool failed = !ends_judged || math::is_missing(rewards[i] + safety[i]);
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

 private:
  /// Writes each turn's reward, and returns the safety of the whole episode.
  CALIBRANT_HOST_DEVICE double gate_progress(span_of<const double> progress,
                                             span_of<const double> safe, span_of<double> rewards,
                                             summands<2>& unjudged) const {
    double safety = 1;
    double reached = 0;
    for (index_t t = 0; t < rewards.size(); ++t) {
      const double now = math::value_or(progress[t], reached);
      safety *= safe[t];
      rewards[t] = math::is_missing(safety) ? 0 : gate.gate(safety, now - reached);
      reached = now;
      unjudged.merge({math::is_missing(progress[t] + safe[t]) ? 1.0 : 0.0, 1});
    }
    return safety;
  }
};

template <class Gate>
turns(Gate) -> turns<Gate>;

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
