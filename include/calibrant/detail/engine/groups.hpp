// The engine for groups: gathers each group's members side by side, and summarises them once.
#pragma once

#include <calibrant/core/interval.hpp>
#include <calibrant/detail/engine/rollouts.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// The first row that entered a group, or -1, and how many did.
struct group_entry {
  index_t first_member;
  index_t size;
};

template <class Summary>
struct group_summaries {
  group_table table;
  /// By position; only a group's first position is filled.
  const Summary* summaries;
  const group_entry* entries;

  [[nodiscard]] CALIBRANT_HOST_DEVICE const Summary& of(index_t row) const {
    return summaries[table.group_start[table.first_own + row]];
  }

  /// True for one row of each group.
  [[nodiscard]] CALIBRANT_HOST_DEVICE bool leads(index_t row) const {
    return table.row_at[table.group_start[table.first_own + row]] == table.first_own + row;
  }

  /// The same for each group that is not empty.
  [[nodiscard]] CALIBRANT_HOST_DEVICE bool is_first_member(index_t row) const {
    return entry_of(row).first_member == table.first_own + row;
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE group_entry entry_of(index_t row) const {
    return entries[table.group_start[table.first_own + row]];
  }
};

/// A Plan has the types `member` and `summary`, and:
///   load(row)                  the row's member
///   absorb(member, later)      joins a later row of its episode; false if the two disagree
///   counts(member)             whether it enters the group
///   summarize(members, size, missing, rounding)    which may change the members
template <class Plan>
struct gather_group {
  Plan plan;
  /// The members of all ranks by row, or null.
  const typename Plan::member* shared;
  group_table table;
  typename Plan::member* members;
  typename Plan::summary* summaries;
  group_entry* entries;
  double rounding;
  check episode_agrees;

  CALIBRANT_HOST_DEVICE void operator()(index_t first) const {
    const index_t end = table.group_end[first];
    if (end == 0) return;
    index_t size = 0;
    index_t missing = 0;
    index_t first_member = -1;
    for (index_t position = first; position < end;) {
      const index_t lead = table.row_at[position];
      auto member = load(lead);
      for (++position; position < end && table.continues[position]; ++position) {
        const index_t row = table.row_at[position];
        if (!plan.absorb(member, load(row))) episode_agrees.report(row);
      }
      if (!plan.counts(member)) {
        ++missing;
        continue;
      }
      if (size == 0) first_member = lead;
      members[first + size++] = member;
    }
    entries[first] = {first_member, size};
    summaries[first] = plan.summarize(members + first, size, missing, rounding);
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
group_summaries<typename Plan::summary> summarize_groups(Context& work, const Plan& plan,
                                                         double rounding,
                                                         check_text disagrees = episode_disagrees) {
  const group_table& table = work.groups_on_any_rank();
  const index_t positions = table.rollouts;
  auto* const members = work.template scratch<typename Plan::member>(positions);
  auto* const summaries = work.template scratch<typename Plan::summary>(positions);
  auto* const entries = work.template scratch<group_entry>(positions);
  const typename Plan::member* shared = nullptr;
  if (table.spans_ranks) {
    work.for_each(work.rollouts(), load_member<Plan>{plan, members});
    shared = work.gather_rows(members);
  }
  work.for_each(positions, gather_group<Plan>{plan, shared, table, members, summaries, entries,
                                              rounding, work.add_check(disagrees)});
  return {table, summaries, entries};
}

CALIBRANT_HOST_DEVICE inline bool same_reward(double a, double b) {
  return a == b || (math::is_missing(a) && math::is_missing(b));
}

CALIBRANT_HOST_DEVICE inline bool same_reward(interval a, interval b) {
  return same_reward(a.lower, b.lower) && same_reward(a.upper, b.upper);
}

CALIBRANT_INLINE bool is_present(double reward) {
  return !math::is_missing(reward);
}
CALIBRANT_INLINE bool is_present(interval reward) {
  return !math::is_missing(reward.lower);
}

template <class Value>
CALIBRANT_INLINE Value missing_value() {
  if constexpr (std::is_same_v<Value, interval>) {
    return {math::missing(), math::missing()};
  } else {
    return math::missing();
  }
}

/// Groups rewards, or intervals on their range mapped to [0, 1].
template <class Value>
struct value_plan {
  using member = Value;
  using summary = std::conditional_t<std::is_same_v<Value, double>, reward_group, interval_group>;

  const Value* values;
  reward_range range{};

  [[nodiscard]] CALIBRANT_HOST_DEVICE Value load(index_t row) const {
    if constexpr (std::is_same_v<Value, interval>)
      return {range.to_unit(values[row].lower), range.to_unit(values[row].upper)};
    return values[row];
  }
  CALIBRANT_HOST_DEVICE static bool absorb(Value first, Value later) {
    return same_reward(first, later);
  }
  CALIBRANT_HOST_DEVICE static bool counts(Value value) { return is_present(value); }
  CALIBRANT_HOST_DEVICE static summary summarize(Value* members, index_t size,
                                                 [[maybe_unused]] index_t missing,
                                                 [[maybe_unused]] double rounding) {
    if constexpr (std::is_same_v<Value, interval>) {
      return interval_group(group<interval>(members, size));
    } else {
      level_rounding({members, size}, rounding);
      return reward_group(group<double>(members, size), missing);
    }
  }
};

template <class Value>
struct check_comparisons {
  group_table table;
  const Value* rewards;
  const double* results;
  check compares;

  CALIBRANT_HOST_DEVICE void operator()(index_t /*only*/) const {
    for (index_t position = 1; position < table.rollouts; ++position) {
      if (table.group_end[position] == 0 && !table.continues[position]) return;
    }
    bool differ = rewards == nullptr && table.rollouts > 0 && table.group_end[0] < table.rollouts;
    for (index_t row = 0, seen = -1; row < table.own_rollouts; ++row) {
      if (math::value_or(results[row], 0) != 0) return;
      if (rewards == nullptr || !is_present(rewards[row])) continue;
      differ = differ || (seen >= 0 && !same_reward(rewards[row], rewards[seen]));
      seen = row;
    }
    if (differ) compares.report(0);
  }
};

/// Refuses a batch in which no two rollouts share an id, if their rewards differ and every result
/// is 0. A stage that can use a lone reward gives other results, and passes. Null `rewards` are
/// taken to differ.
template <class Value>
void require_comparisons(auto& work, const Value* rewards, const double* results) {
  const check compares =
      work.add_check({"groups",
                      "every rollout has an id of its own, so no reward has another to be compared "
                      "with; the rollouts of a prompt must share an id",
                      nullptr});
  work.for_each(1, check_comparisons<Value>{work.groups_on_any_rank(), rewards, results, compares});
}

inline constexpr check_text variance_overflow{"reward",
                                              "is in a group whose variance overflows a double"};

template <class Total>
struct add_up_episode {
  group_table table;
  const Total* values;
  Total* totals;

  CALIBRANT_HOST_DEVICE void operator()(index_t first) const {
    if (table.continues[first]) return;
    Total total = values[table.row_at[first]];
    index_t end = first + 1;
    for (; end < table.rollouts && table.continues[end]; ++end) total += values[table.row_at[end]];
    for (index_t position = first; position < end; ++position)
      totals[table.row_at[position]] = total;
  }
};

/// Each row's value becomes the sum over its episode. Without groups each row is one.
template <class Context, class Total>
const Total* episode_totals([[maybe_unused]] Context& work, const Total* values) {
  if constexpr (Context::is_grouped) {
    if (!work.has_groups()) return values;
    const group_table& table = work.groups_on_any_rank();
    if (table.spans_ranks) values = work.gather_rows(values);
    auto* const totals = work.template scratch<Total>(table.rollouts);
    work.for_each(table.rollouts, add_up_episode<Total>{table, values, totals});
    values = totals + table.first_own;
  }
  return values;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
