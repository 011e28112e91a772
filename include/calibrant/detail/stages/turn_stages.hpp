// The stages that map a turn.
#pragma once

#include <calibrant/detail/engine/turn_fill.hpp>
#include <calibrant/detail/stages/rollout_call.hpp>

namespace calibrant::detail {

template <class Call, bool IsSource>
struct apply_to_turn {
  const double* values;
  Call call;
  check finite;

  CALIBRANT_HOST_DEVICE void enter(index_t row) const { call.enter(row); }
  CALIBRANT_INLINE double operator()(const site& at) const {
    double value = math::missing();
    if constexpr (IsSource) {
      value = call(at);
    } else if (Call::takes_missing || is_present(values[at.slot])) {
      value = call(at, values[at.slot]);
    }
    if (math::abs(value) == math::infinity()) finite.report(at.of.row, at.turn, cause_of(value));
    return value;
  }
};

template <class Member>
auto bind_turns(auto& work, const auto& policy, const turn_slots& slots,
                const double* values = nullptr) {
  auto call = bind<Member, scope::turn>(work, policy);
  return apply_to_turn<decltype(call), !std::is_same_v<Member, member::onto_span>>{
      values, call,
      add_turn_check(work, slots, "the turn's value", accepts::finite_or_missing.description)};
}

template <class Part>
struct turn_source_stage : policy_stage<Part> {
  static constexpr stage_traits traits =
      policy_stage<Part>::as(role::source, signal_kind::none, signal_kind::turns);

  by_turn run(auto& work, no_signal /*start*/) const {
    const turn_slots slots{work.template layout<per_turn>()};
    return {slots, map_turns(work, slots,
                             bind_turns<member::turn_reward>(work, this->policy_in(work), slots))};
  }
};

/// Takes turns, or nothing, and gives each turn's tokens its value.
template <class Part, class Member, role Role, signal_kind Takes>
struct span_stage : policy_stage<Part> {
  using reads =
      join<typename policy_stage<Part>::reads, columns<column::turn_begin, column::turn_end>>;
  static constexpr stage_traits traits = policy_stage<Part>::as(Role, Takes, signal_kind::tokens);

  auto run(auto& work, no_signal /*start*/) const {
    return run(work, by_turn{{work.template layout<per_turn>()}, nullptr});
  }

  auto run(auto& work, const by_turn& turns) const {
    const token_layout layout = work.template layout<per_token>();
    const auto buffer = work.token_buffer();
    fill_turns(work, turns.slots, layout,
               bind_turns<Member>(work, this->policy_in(work), turns.slots, turns.values), buffer);
    return stored_in(buffer);
  }
};

}  // namespace calibrant::detail
