// The stages that map a turn.
#pragma once

#include <calibrant/detail/engine/turn_fill.hpp>
#include <calibrant/detail/stages/token_stages.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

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
    const double value = values[at.slot];
    return Call::takes_missing || is_present(value) ? call(at, value) : value;
  }
};

template <class Element>
struct check_masked_turn {
  token_stream<const Element> rewards;
  check is_zero;

  CALIBRANT_HOST_DEVICE double operator()(const site& /*at*/) const { return 0; }
  CALIBRANT_HOST_DEVICE void masked(const site& at) const {
    if (masked_nonzero::holds(static_cast<double>(rewards.at(at.of, at.turn))))
      is_zero.report(at.of.row, at.turn);
  }
};

void refuse_masked_turn_rewards(auto& work, const turn_slots& slots) {
  if (work.data.settings().masked_is_padding || work.template mask<per_turn>().data == nullptr)
    return;
  const auto rewards = as_stream(work.template input<name_of<column::turn_rewards>>());
  map_turns(work, slots,
            check_masked_turn<pointee<decltype(rewards.data)>>{
                rewards, add_turn_check(work, "turn_rewards",
                                        "is not 0 under the mask, where it would be lost; if it is "
                                        "padding, set `masked_is_padding`")});
}

template <class Part>
struct stage_for<member::turn_reward, Part> : stage_base<member::turn_reward, Part> {
  by_turn run(auto& work, no_signal /*start*/, const upstream& /*before*/) const {
    const turn_slots slots{work.template layout<per_turn>()};
    if constexpr (takes_rewards_from<policy_of<Part>, column::turn_rewards>)
      refuse_masked_turn_rewards(work, slots);
    auto call = bind<member::turn_reward, scope::turn>(work, this->policy_in(work));
    const check finite =
        add_turn_check(work, "the turn's reward", accepts::finite_or_missing.description);
    return {slots, map_turns(work, slots, turn_reward_of<decltype(call)>{call, finite})};
  }
};

/// Takes turns, or nothing, and gives each turn's tokens its value.
template <one_of<member::span_reward, member::onto_span> Member, class Part>
struct stage_for<Member, Part> : stage_base<Member, Part> {
  using reads =
      join<typename policy_stage<Part>::reads, columns<column::turn_begin, column::turn_end>>;
  auto run(auto& work, [[maybe_unused]] const auto& turns, const upstream& before) const {
    const turn_slots slots{work.template layout<per_turn>()};
    const token_layout layout = work.template layout<per_token>();
    const auto buffer = before.token_buffer(work);
    using real = pointee<decltype(buffer.data)>;
    // After an estimator, a missing turn's tokens get 0.
    const real if_missing = before.marks.present == nullptr ? math::missing<real>() : 0;
    auto call = bind<Member, scope::turn>(work, this->policy_in(work));
    if constexpr (Member::part == role::source) {
      fill_turns(work, slots, layout, call, false, if_missing, buffer);
    } else {
      fill_turns(work, slots, layout, span_value_of<decltype(call)>{turns.values, call},
                 before.is_added_up, if_missing, buffer);
    }
    return stored_in(buffer);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
