// Credit for each turn of an agent, from judged progress under a cumulative safety gate.
#pragma once

#include <calibrant/detail/stages/policy_stage.hpp>

namespace calibrant {
namespace detail {

/// By slot. A masked turn has -inf, which no such column accepts.
struct turn_column {
  const double* values;

  template <const auto& Column>
  static turn_column load(auto& work, const turn_slots& slots) {
    return turn_column{map_turns(work, slots, read_turns<Column>(work), -math::infinity())};
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE bool masked(index_t slot) const {
    return values[slot] == -math::infinity();
  }
  CALIBRANT_HOST_DEVICE double operator[](index_t slot) const { return values[slot]; }
};

/// An episode's rows are adjacent positions, and its turns go on from each to the next.
struct episode_turns {
  group_table table;
  turn_slots slots;

  [[nodiscard]] CALIBRANT_HOST_DEVICE bool goes_on_at(index_t position) const {
    return position < table.rollouts && table.continues[position];
  }
  [[nodiscard]] CALIBRANT_HOST_DEVICE index_t first(index_t position) const {
    return slots.first(table.row_at[position]);
  }
  [[nodiscard]] CALIBRANT_HOST_DEVICE index_t end(index_t position) const {
    return slots.end(table.row_at[position]);
  }
};

/// For the episode that starts at a position: each turn's return, and each row's gated outcome.
template <class Gate>
struct gate_episode {
  Gate gate;
  episode_turns turns;
  turn_column progress;
  turn_column safe;
  const double* rewards;
  double* returns;
  double* outcomes;
  mean_terms final_safety;
  mean_terms missing;
  check agrees;
  check finite;

  CALIBRANT_HOST_DEVICE void operator()(index_t lead) const {
    final_safety.set(lead, 0, false);
    missing.set(lead, 0, false);
    if (turns.table.continues[lead]) return;
    index_t last = lead;
    while (turns.goes_on_at(last + 1)) ++last;

    const double safety = gate_progress(lead, last);
    const double reward = rewards[turns.table.row_at[lead]];
    const bool failed = math::is_missing(reward + safety);
    const double outcome = failed ? math::missing() : gate.gate(safety, reward);
    double later = 0;
    for (index_t position = last; position >= lead; --position) {
      const index_t row = turns.table.row_at[position];
      if (!same_reward(rewards[row], reward)) agrees.report(row);
      outcomes[row] = outcome;
      for (index_t slot = turns.end(position) - 1; slot >= turns.first(position); --slot) {
        returns[slot] = failed || progress.masked(slot) ? math::missing() : later += returns[slot];
      }
    }
    if (!failed && !math::is_finite(later + outcome)) finite.report(turns.table.row_at[lead]);
  }

 private:
  /// Leaves each turn's reward in `returns`, and gives the safety of the whole episode. That is NaN
  /// too if the last turn has no progress, since no later turn could make up for it.
  CALIBRANT_HOST_DEVICE double gate_progress(index_t lead, index_t last) const {
    double safety = 1;
    double reached = 0;
    bool ends_judged = true;
    ratio unjudged;
    for (index_t position = lead; position <= last; ++position) {
      for (index_t slot = turns.first(position); slot < turns.end(position); ++slot) {
        if (progress.masked(slot)) continue;
        ends_judged = is_present(progress[slot]);
        const double now = ends_judged ? progress[slot] : reached;
        safety *= safe[slot];
        returns[slot] = is_present(safety) ? gate.gate(safety, now - reached) : 0;
        reached = now;
        unjudged.merge({math::is_missing(progress[slot] + safe[slot]) ? 1.0 : 0.0, 1});
      }
    }
    missing.set_sum(lead, unjudged.sum, unjudged.count);
    final_safety.set(lead, safety, is_present(safety));
    return ends_judged ? safety : math::missing();
  }
};

struct turn_cursor {
  index_t position;
  index_t slot;
};

/// Steps through a group's episodes side by side, and drops each as it ends.
struct centre_turns {
  episode_turns turns;
  const double* outcomes;
  group_summaries<reward_group> groups;
  double* values;
  turn_cursor* all_cursors;
  check variance_fits;

  CALIBRANT_HOST_DEVICE void operator()(index_t first) const {
    turn_cursor* const cursors = all_cursors + first;
    index_t live = 0;
    for (index_t position = first; position < turns.table.group_end[first]; ++position) {
      if (!turns.table.continues[position]) cursors[live++] = {position, turns.first(position) - 1};
    }
    if (live == 0) return;
    const reward_group& members = groups.summaries[first];
    if (!math::is_finite(members.statistics().squares))
      variance_fits.report(turns.table.row_at[first]);
    while (live > 0) {
      moments returns;
      index_t kept = 0;
      for (index_t k = 0; k < live; ++k) {
        if (!advance(cursors[k])) continue;
        returns.add(values[cursors[k].slot]);
        cursors[kept++] = cursors[k];
      }
      live = kept;
      for (index_t k = 0; k < live; ++k) {
        const double outcome = outcomes[turns.table.row_at[cursors[k].position]];
        double& value = values[cursors[k].slot];
        value = (members.flat() ? 0 : outcome - members.mean()) + (value - returns.mean);
      }
    }
  }

 private:
  /// To the episode's next unmasked turn, if it has one.
  CALIBRANT_HOST_DEVICE bool advance(turn_cursor& at) const {
    do {
      for (++at.slot; at.slot == turns.end(at.position); at.slot = turns.first(at.position)) {
        if (!turns.goes_on_at(++at.position)) return false;
      }
    } while (math::is_missing(values[at.slot]));
    return true;
  }
};

}  // namespace detail

namespace advantage {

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

  /// How safety scales a reward: any `safety_gate`.
  Gate gate{};

  void validate() const { validate_inner(gate); }

  static constexpr detail::stage_traits traits{
      detail::role::estimator,     detail::signal_kind::rollouts,
      detail::signal_kind::turns,  true,
      detail::also_takes::nothing, {.nonlinear = true}};
  using reads = columns<column::progress, column::safe>;
  using writes = detail::list<>;

  detail::by_turn run(auto& work, detail::by_rollout<double> rewards) const {
    const index_t rows = work.rollouts();
    const detail::episode_turns episodes{work.groups(), {work.template layout<per_turn>()}};
    const index_t cost = 8 * episodes.slots.layout.tokens_per(rows);
    auto* const values = work.template scratch<double>(episodes.slots.count());
    auto* const outcomes = work.template scratch<double>(rows);
    work.for_each(
        rows,
        detail::gate_episode<Gate>{
            gate, episodes, detail::turn_column::load<column::progress>(work, episodes.slots),
            detail::turn_column::load<column::safe>(work, episodes.slots), rewards.values, values,
            outcomes, work.add_mean("safety", rows), work.add_mean("missing_verdicts", rows),
            work.add_check(detail::episode_disagrees),
            work.add_check({"the gate", "gave a value that is not finite"})},
        cost);
    work.for_each(rows,
                  detail::centre_turns{
                      episodes, outcomes,
                      with_lone_groups(work, detail::summarize_groups(
                                                 work, detail::value_plan<double>{outcomes})),
                      values, work.template scratch<detail::turn_cursor>(rows),
                      work.add_check(detail::variance_overflow)},
                  cost);
    detail::require_comparisons(work);
    work.present = outcomes;
    return {episodes.slots, values};
  }
};

template <class Gate>
turns(Gate) -> turns<Gate>;

}  // namespace advantage
}  // namespace calibrant
