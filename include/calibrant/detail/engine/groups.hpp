// The engine for groups: gathers each group's members side by side, and summarises them once.
#pragma once

#include <calibrant/core/group.hpp>
#include <calibrant/detail/engine/rollouts.hpp>

namespace calibrant::detail {

template <class Summary>
struct group_summaries {
  group_table table;
  /// By position; only a group's first position is filled.
  const Summary* summaries;

  [[nodiscard]] CALIBRANT_HOST_DEVICE const Summary& of(index_t row) const {
    return summaries[table.group_start[table.first_own + row]];
  }

  /// True for one row of each group.
  [[nodiscard]] CALIBRANT_HOST_DEVICE bool leads(index_t row) const {
    return table.row_at[table.group_start[table.first_own + row]] == table.first_own + row;
  }
};

/// A Plan has the types `member` and `summary`, and:
///   load(row)                  the row's member
///   absorb(member, later)      joins a later row of its episode; false if the two disagree
///   counts(member)             whether it enters the group
///   summarize(group<member>)
template <class Plan>
struct gather_group {
  Plan plan;
  /// The members of all ranks by row, or null.
  const typename Plan::member* shared;
  group_table table;
  typename Plan::member* members;
  typename Plan::summary* summaries;
  check episode_agrees;

  CALIBRANT_HOST_DEVICE void operator()(index_t first) const {
    const index_t end = table.group_end[first];
    if (end == 0) return;
    index_t size = 0;
    for (index_t position = first; position < end;) {
      auto member = load(table.row_at[position]);
      for (++position; position < end && table.continues[position]; ++position) {
        const index_t row = table.row_at[position];
        if (!plan.absorb(member, load(row))) episode_agrees.report(row);
      }
      if (plan.counts(member)) members[first + size++] = member;
    }
    summaries[first] = plan.summarize(group<typename Plan::member>(members + first, size));
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE typename Plan::member load(index_t row) const {
    return shared == nullptr ? plan.load(row) : shared[row];
  }
};

template <class Plan>
struct load_member {
  Plan plan;
  typename Plan::member* members;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const { members[row] = plan.load(row); }
};

inline constexpr check_text episode_disagrees{"reward",
                                              "differs from an earlier row of its episode"};

template <class Context, class Plan>
group_summaries<typename Plan::summary> summarize_groups(Context& work, const Plan& plan) {
  const group_table& table = work.groups_on_any_rank();
  const index_t positions = table.rollouts;
  auto* const members = work.template scratch<typename Plan::member>(positions);
  auto* const summaries = work.template scratch<typename Plan::summary>(positions);
  const typename Plan::member* shared = nullptr;
  if (table.spans_ranks) {
    work.for_each(work.rollouts(), load_member<Plan>{plan, members});
    shared = work.gather(members, work.rollouts()).values;
  }
  work.for_each(positions, gather_group<Plan>{plan, shared, table, members, summaries,
                                              work.add_check(episode_disagrees)});
  return {table, summaries};
}

CALIBRANT_HOST_DEVICE inline bool same_reward(double a, double b) {
  return a == b || (math::is_missing(a) && math::is_missing(b));
}

struct reward_plan {
  using member = double;
  using summary = reward_group;

  const double* rewards;

  [[nodiscard]] CALIBRANT_HOST_DEVICE double load(index_t row) const { return rewards[row]; }
  CALIBRANT_HOST_DEVICE static bool absorb(double first, double later) {
    return same_reward(first, later);
  }
  CALIBRANT_HOST_DEVICE static bool counts(double reward) { return !math::is_missing(reward); }
  CALIBRANT_HOST_DEVICE static reward_group summarize(group<double> members) {
    return reward_group(members);
  }
};

inline constexpr check_text variance_overflow{"reward",
                                              "is in a group whose variance overflows a double"};

template <class Estimator>
struct estimate_in_group {
  Estimator estimator;
  const double* rewards;
  group_summaries<reward_group> groups;
  mean_terms flat;
  check variance_fits;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    const reward_group& members = groups.of(row);
    flat.set(row, members.flat() ? 1 : 0, groups.leads(row) && members.size() > 0);
    if (math::is_missing(rewards[row])) return 0;
    if (!math::is_finite(members.statistics().squares)) variance_fits.report(row);
    return estimator.advantage(rewards[row], members);
  }
};

/// Runs a group estimator. A rollout without a reward gets 0.
template <class Context, class Estimator>
rollout_signal estimate_in_groups(Context& work, const Estimator& estimator, rollout_signal rewards,
                                  const group_summaries<reward_group>& groups) {
  return map_advantages(work,
                        estimate_in_group<Estimator>{estimator, rewards.values, groups,
                                                     work.add_mean("flat_groups", work.rollouts()),
                                                     work.add_check(variance_overflow)});
}

}  // namespace calibrant::detail
