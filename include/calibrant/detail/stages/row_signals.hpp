// The signals that run along a row, by token or by turn, and what can be done to any of them. A
// token signal is not an array but a formula: a `with_inputs` of a chain of steps.
#pragma once

#include <calibrant/detail/backend/cpu/token_convert.hpp>
#include <calibrant/detail/backend/cpu/token_fill.hpp>
#include <calibrant/detail/backend/cpu/token_scan.hpp>
#include <calibrant/detail/backend/cpu/transposed_scan.hpp>
#include <calibrant/detail/engine/missing_rows.hpp>
#include <calibrant/detail/engine/row_ends.hpp>
#include <calibrant/detail/engine/token_statistics.hpp>
#include <calibrant/detail/engine/turns.hpp>
#include <calibrant/detail/stages/signals.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// By slot. A masked turn has NaN.
struct by_turn {
  turn_slots slots;
  const double* values;
};

/// The start of a chain.
template <class Context>
with_inputs<real_of<Context>, token_step> no_tokens(const Context& /*work*/) {
  return {};
}

template <class Real>
struct row_step : token_step {
  static constexpr bool reads_row = true;

  row_value<Real> value;

  CALIBRANT_INLINE void enter(index_t row) { value.enter(row); }
  template <class At, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real /*signal*/, const Inputs& /*inputs*/, Sink& /*sink*/) const {
    return value.value;
  }
};

/// Every token has its rollout's value, or 1 if those are null.
template <class Context>
auto tokens_of(const Context& work, const double* values) {
  return then(no_tokens(work), row_step<real_of<Context>>{{}, {values, 1}});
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

template <class Real, class Chain>
auto weigh(auto& /*work*/, const with_inputs<Real, Chain>& tokens, const double* weights) {
  return then(tokens, scale_step<Real>{{}, {weights, 1}});
}

struct weigh_turn {
  const double* values;
  const double* weights;

  CALIBRANT_HOST_DEVICE double operator()(const site& at) const {
    return weights[at.of.row] * values[at.slot];
  }
};

by_turn weigh(auto& work, by_turn turns, const double* weights) {
  if (weights != nullptr)
    turns.values = map_turns(work, turns.slots, weigh_turn{turns.values, weights});
  return turns;
}

struct zero_step : token_step {
  template <class At, class Real, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real signal, const Inputs& /*inputs*/, Sink& sink) const {
    return signal_or(sink, signal, 0);
  }
};

template <class Real, class Chain>
auto zero_if_missing(const with_inputs<Real, Chain>& advantages) {
  return then(advantages, zero_step{});
}

/// Token advantages hold 0 where a rollout is missing. A finisher must find NaN there again, to
/// keep that rollout out of its statistics.
template <class Real, class Chain>
auto missing_again(auto& work, const with_inputs<Real, Chain>& advantages, const upstream& before) {
  if constexpr (std::is_same_v<Chain, stored_step>) {
    // The memory is the output or scratch, which only this signal reads.
    const token_stream<const Real> tokens = advantages.inputs[0];
    fill_missing_rows(
        work, token_stream<Real>{const_cast<Real*>(tokens.data), tokens.row_stride, tokens.stride},
        before.marks.present, math::missing<Real>());
    return advantages;
  } else {
    return weigh(work, advantages, map_rollouts(work, mark_present{before.marks.present}));
  }
}

/// Runs a chain into `buffer`, unless it only reads what an earlier pass has stored.
template <bool MayBeMissing = true, class Real, class Chain>
with_inputs<Real, stored_step> stored(auto& work, const with_inputs<Real, Chain>& tokens,
                                      [[maybe_unused]] const upstream& before) {
  if constexpr (std::is_same_v<Chain, stored_step>) {
    return tokens;
  } else {
    const token_stream<Real> buffer = before.token_buffer(work);
    write_tokens(work, then(tokens, store_step<Real, MayBeMissing>{}), {{buffer}});
    return stored_in(buffer);
  }
}

/// What the outermost sequence has stored lies in the output already.
template <bool MayBeMissing, class Real, class Chain>
void write_signal(auto& work, const with_inputs<Real, Chain>& tokens) {
  stored<MayBeMissing>(work, tokens, upstream{});
}

template <class Real, bool MayBeMissing>
struct store_turn {
  const double* values;
  token_stream<Real> output;
  check fits;

  CALIBRANT_HOST_DEVICE double operator()(const site& at) const {
    const double value = MayBeMissing ? values[at.slot] : math::value_or(values[at.slot], 0);
    if (math::abs(output.at(at.of, at.turn) = static_cast<Real>(value)) == math::infinity<Real>())
      fits.report(at.of.row, at.turn);
    return value;
  }
  CALIBRANT_HOST_DEVICE void masked(const site& at) const { output.at(at.of, at.turn) = 0; }
};

template <bool MayBeMissing, class Context>
void write_signal(Context& work, const by_turn& turns) {
  map_turns(work, turns.slots,
            store_turn<real_of<Context>, MayBeMissing>{
                turns.values, as_stream(work.main_output()),
                add_turn_check(work, "advantages", "overflows the output's type")});
}

/// Adds up the `summands` that Terms gives for each of a row's turns. A masked turn and a missing
/// one both hold NaN, so only the mask tells them apart.
template <int Count, class Mask, class Terms>
struct total_row_of_turns {
  by_turn turns;
  token_stream<const Mask> mask;
  bool skips_missing;
  Terms terms;

  CALIBRANT_HOST_DEVICE row_total<Count> operator()(index_t row) const {
    row_total<Count> total;
    for (site at = turns.slots.start_of(row); at.turn < at.of.end; ++at.turn, ++at.slot) {
      if (is_present(turns.values[at.slot])) {
        total += {1, terms(at, turns.values[at.slot])};
      } else if (!skips_missing && (mask.data == nullptr || mask.at(at.of, at.turn) != 0)) {
        total.lacking += 1;
      }
    }
    return total;
  }
};

struct plain_term {
  CALIBRANT_HOST_DEVICE summands<1> operator()(const site& /*at*/, double value) const {
    return {value};
  }
};

template <int Count = 1, class Mask, class Terms = plain_term>
const row_total<Count>* total_turns(auto& work, const by_turn& turns, token_stream<const Mask> mask,
                                    bool skips_missing = false, const Terms& terms = {}) {
  return map_rollouts(work,
                      total_row_of_turns<Count, Mask, Terms>{turns, mask, skips_missing, terms});
}

/// Each row's count and sum. The same pass stores a token signal, since reading that back later
/// moves no more bytes than working it out from its columns again.
template <class Context, class Signal>
auto with_totals(Context& work, const Signal& signal, [[maybe_unused]] const upstream& before) {
  using real = real_of<Context>;
  if constexpr (kind_of<Signal> == signal_kind::tokens) {
    const token_stream<real> buffer = before.token_buffer(work);
    const auto sums = map_tokens(work, then(signal, total_step<real, 1>{}), {{buffer}});
    return summed_signal<with_inputs<real, stored_step>, row_total<1>>{
        stored_in(buffer), row_totals<1, true>(work, sums)};
  } else if constexpr (kind_of<Signal> == signal_kind::turns) {
    return summed_signal<Signal, row_total<1>>{
        signal, total_turns(work, signal, work.template mask<per_turn>())};
  } else {
    const by_turn one_each{{{work.rollouts(), 1}}, midpoints(work, signal)};
    return summed_signal<Signal, row_total<1>>{
        signal, total_turns(work, one_each, token_stream<const unsigned char>{})};
  }
}

struct sum_or_missing {
  const row_total<1>* totals;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    return is_present(totals[row]) ? totals[row].sums[0] : math::missing();
  }
};

/// The sum over the rows of each episode.
template <class Signal>
auto with_rollout_values(auto& work, const Signal& signal, const upstream& before) {
  const auto summed = with_totals(work, signal, before);
  return summed_signal<decltype(summed.signal), double>{
      summed.signal, map_rollouts(work, sum_or_missing{episode_totals(work, summed.values)})};
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
