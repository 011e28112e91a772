// What stages pass on, and the joins between its kinds. NaN is missing. A token signal is a
// `with_inputs` of a chain.
#pragma once

#include <calibrant/detail/engine/groups.hpp>
#include <calibrant/detail/engine/row_ends.hpp>
#include <calibrant/detail/engine/token_statistics.hpp>
#include <calibrant/detail/engine/turns.hpp>
#include <calibrant/detail/stages/composition.hpp>

namespace calibrant::detail {

struct no_signal {};

template <class Value>
struct by_rollout {
  const Value* values;
  /// In the reward's own units. For plain rewards it is a guess, which only a sum uses.
  reward_range range{};
};

/// By slot. A masked turn has NaN.
struct by_turn {
  turn_slots slots;
  const double* values;
};

template <class Signal>
inline constexpr signal_kind kind_of = static_cast<signal_kind>(
    position_in<Signal, list<no_signal, by_rollout<double>, by_rollout<interval>, by_turn>>);

template <class Context>
using real_of = typename std::remove_cvref_t<Context>::real;

/// The start of a chain.
template <class Context>
with_inputs<real_of<Context>, token_step> no_tokens(const Context& /*work*/) {
  return {};
}

struct as_point {
  const double* values;

  CALIBRANT_HOST_DEVICE interval operator()(index_t row) const {
    return {values[row], values[row]};
  }
};

template <class Value>
by_rollout<interval> as_intervals(auto& work, const by_rollout<Value>& signal) {
  if constexpr (std::is_same_v<Value, interval>) {
    return signal;
  } else {
    return {map_rollouts(work, as_point{signal.values})};
  }
}

struct midpoint_of {
  const interval* values;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const { return values[row].midpoint(); }
};

template <class Value>
const double* midpoints(auto& work, const by_rollout<Value>& signal) {
  if constexpr (std::is_same_v<Value, interval>) {
    return map_rollouts(work, midpoint_of{signal.values});
  } else {
    return signal.values;
  }
}

template <class Real>
struct pay_step : token_step {
  static constexpr bool reads_row = true;

  row_value<Real> reward;
  const index_t* last_by_row;
  index_t last = -1;

  CALIBRANT_INLINE void enter(index_t row) {
    reward.enter(row);
    last = last_by_row[row];
  }
  template <class At, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real /*signal*/, const Inputs& /*inputs*/, Sink& sink) const {
    const Real elsewhere = math::is_missing(reward.value) ? reward.value : 0;
    return math::select(sink.is_token(last), reward.value, elsewhere);
  }
};

/// A rollout's reward is paid at its last unmasked token.
template <class Context, class Signal>
auto as_tokens(Context& work, const Signal& signal) {
  if constexpr (kind_of<Signal> == signal_kind::tokens) {
    return signal;
  } else {
    constexpr bool terminates = Context::template has<name_of<column::terminated>>;
    static_assert(!terminates && !Context::template has<name_of<column::truncated>>,
                  "calibrant: rows with several episodes need token rewards, not one a rollout");
    const index_t* const last = last_tokens(work);
    return with_inputs<real_of<Context>, pay_step<real_of<Context>>>{{{}, {signal.values}, last},
                                                                     {}};
  }
}

template <class Value>
struct weigh_rollout {
  by_rollout<Value> signal;
  const double* weights;

  CALIBRANT_HOST_DEVICE Value operator()(index_t row) const {
    const double trust = weights[row];
    const Value value = signal.values[row];
    if constexpr (std::is_same_v<Value, interval>) {
      const reward_range range = signal.range;
      return {range.clamp(trust * value.lower + (1 - trust) * range.lowest),
              range.clamp(trust * value.upper + (1 - trust) * range.highest)};
    } else {
      return trust * value;
    }
  }
};

struct weigh_turn {
  const double* values;
  const double* weights;

  CALIBRANT_HOST_DEVICE double operator()(const site& at) const {
    return weights[at.of.row] * values[at.slot];
  }
};

/// Scales each rollout's signal, and widens an interval towards its range. Null changes nothing.
template <class Context, class Signal>
auto weigh(Context& work, Signal signal, const double* weights) {
  if constexpr (kind_of<Signal> == signal_kind::tokens) {
    return then(signal, scale_step<real_of<Context>>{{}, {weights, 1}});
  } else {
    if constexpr (kind_of<Signal> == signal_kind::turns) {
      if (weights != nullptr)
        signal.values = map_turns(work, signal.slots, weigh_turn{signal.values, weights});
    } else if constexpr (kind_of<Signal> != signal_kind::none) {
      using kernel = weigh_rollout<pointee<decltype(signal.values)>>;
      if (weights != nullptr) signal.values = map_rollouts(work, kernel{signal, weights});
    }
    return signal;
  }
}

/// A row's turns, or its one value.
struct total_values {
  turn_slots slots;
  const double* values;
  /// By row: how many values it should have. Null for one each.
  const double* wanted = nullptr;

  CALIBRANT_HOST_DEVICE row_total<1> operator()(index_t row) const {
    row_total<1> total;
    for (index_t slot = slots.first(row); slot < slots.end(row); ++slot) {
      total.count += is_present(values[slot]) ? 1 : 0;
      total.sums.merge({math::value_or(values[slot], 0)});
    }
    total.lacking = (wanted == nullptr ? 1 : wanted[row]) - total.count;
    return total;
  }
};

template <class Signal>
struct totalled {
  Signal signal;
  const row_total<1>* totals;
};

/// Each row's count and sum. Tokens go on stored, which moves no more bytes than a second working.
template <class Context, class Signal>
auto with_totals(Context& work, const Signal& signal) {
  using real = real_of<Context>;
  if constexpr (kind_of<Signal> == signal_kind::tokens) {
    const token_stream<real> buffer = work.token_buffer();
    const auto sums = map_tokens(work, then(signal, total_step<real, 1>{}), {{buffer}});
    return totalled<with_inputs<real, stored_step>>{stored_in(buffer),
                                                    row_totals<1, true>(work, sums)};
  } else if constexpr (kind_of<Signal> == signal_kind::turns) {
    const total_values of_turns{signal.slots, signal.values, count_turns(work, signal.slots)};
    return totalled<Signal>{signal, map_rollouts(work, of_turns)};
  } else {
    const total_values one_each{{{work.rollouts(), 1}}, midpoints(work, signal)};
    return totalled<Signal>{signal, map_rollouts(work, one_each)};
  }
}

}  // namespace calibrant::detail
