// The stages that map a turn.
#pragma once

#include <calibrant/detail/engine/turn_fill.hpp>
#include <calibrant/detail/stages/rollout_call.hpp>

namespace calibrant::detail {

template <class Call>
struct turn_reward_of {
  Call call;
  check finite;

  CALIBRANT_HOST_DEVICE void enter(index_t row) const { call.enter(row); }
  CALIBRANT_INLINE double operator()(const site& at) const {
    const double value = call(at);
    if (math::abs(value) == math::infinity()) finite.report(at.of.row, at.turn, cause_of(value));
    return value;
  }
};

template <class Call>
struct span_value_of {
  const double* values;
  Call call;

  CALIBRANT_HOST_DEVICE void enter(index_t row) const { call.enter(row); }
  CALIBRANT_INLINE double operator()(const site& at) const {
    return Call::takes_missing || is_present(values[at.slot]) ? call(at, values[at.slot]) : 0;
  }
};

template <class Mask, class Element>
struct count_masked_turns {
  token_layout layout;
  token_stream<const Mask> mask;
  token_stream<const Element> rewards;
  mean_terms lost;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t row) const {
    const index_t count = team.count(masked_nonzero{}, mask, rewards, layout.whole_row(row));
    team.once([&] { lost.set(row, count > 0 ? 1 : 0); });
  }
};

void look_under_turn_mask(auto& work, const token_layout& layout) {
  const auto mask = work.template mask<per_turn>();
  const auto rewards = as_stream(work.template input<name_of<column::turn_rewards>>());
  const mean_terms lost =
      work.add_mean("masked_turn_rewards", layout.rows,
                    {"`turn_rewards` is not 0 at masked turns, which are skipped"});
  work.for_each_team(
      layout.rows,
      count_masked_turns<pointee<decltype(mask.data)>, pointee<decltype(rewards.data)>>{
          layout, mask, rewards, lost},
      layout.tokens_per(layout.rows));
}

template <class Part>
struct turn_source_stage : policy_stage<Part> {
  static constexpr stage_traits traits =
      policy_stage<Part>::as(role::source, signal_kind::none, signal_kind::turns);

  by_turn run(auto& work, no_signal /*start*/) const {
    const turn_slots slots{work.template layout<per_turn>()};
    if constexpr (takes_rewards_from<policy_of<Part>, column::turn_rewards>)
      look_under_turn_mask(work, slots.layout);
    auto call = bind<member::turn_reward, scope::turn>(work, this->policy_in(work));
    const check finite =
        add_turn_check(work, slots, "the turn's reward", accepts::finite_or_missing.description);
    return {slots, map_turns(work, slots, turn_reward_of<decltype(call)>{call, finite})};
  }
};

/// Takes turns, or nothing, and gives each turn's tokens its value.
template <class Part, class Member, role Role, signal_kind Takes>
struct span_stage : policy_stage<Part> {
  using reads =
      join<typename policy_stage<Part>::reads, columns<column::turn_begin, column::turn_end>>;
  static constexpr stage_traits traits = policy_stage<Part>::as(Role, Takes, signal_kind::tokens);

  auto run(auto& work, [[maybe_unused]] const auto& turns) const {
    const turn_slots slots{work.template layout<per_turn>()};
    const token_layout layout = work.template layout<per_token>();
    const auto buffer = work.token_buffer();
    auto call = bind<Member, scope::turn>(work, this->policy_in(work));
    if constexpr (Takes == signal_kind::none) {
      fill_turns(work, slots, layout, call, buffer);
    } else {
      fill_turns(work, slots, layout, span_value_of<decltype(call)>{turns.values, call}, buffer);
    }
    return stored_in(buffer);
  }
};

}  // namespace calibrant::detail
