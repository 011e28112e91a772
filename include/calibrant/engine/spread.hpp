// Gives each turn's value to its tokens, and 0 to the tokens between turns.
#pragma once

#include <calibrant/engine/token_signal.hpp>
#include <calibrant/engine/turns.hpp>

namespace calibrant::detail {

using turn_bounds = columns<column::turn_begin, column::turn_end>;

/// A masked turn is empty, and lies where the one before it ended. So ends ascend along a row.
template <class Real>
struct token_span {
  index_t begin;
  index_t end;
  Real value;
};

template <class Real>
struct order_spans {
  turn_signal signal;
  turn_column begins;
  turn_column ends;
  token_layout tokens;
  token_span<Real>* spans;
  check whole;
  check within_row;
  check forwards;
  check apart;
  check fits;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const auto length = static_cast<double>(tokens.whole_row(row).end);
    index_t reached = 0;
    for (index_t slot = signal.slots.first(row); slot < signal.slots.end(row); ++slot) {
      spans[slot] = {reached, reached, 0};
      if (begins.masked(slot)) continue;
      const index_t turn = slot - signal.slots.first(row);
      if (ends[slot] > length) return within_row.report(row, turn);
      if (begins[slot] > ends[slot]) return forwards.report(row, turn);
      const double value = signal.values[slot];
      const token_span<Real> span{static_cast<index_t>(begins[slot]),
                                  static_cast<index_t>(ends[slot]),
                                  static_cast<Real>(math::is_missing(value) ? 0 : value)};
      if (static_cast<double>(span.begin) != begins[slot] ||
          static_cast<double>(span.end) != ends[slot])
        whole.report(row, turn);
      if (span.begin < reached) apart.report(row, turn);
      if (!math::is_finite(span.value)) fits.report(row, turn);
      spans[slot] = span;
      reached = span.end;
    }
  }
};

template <class Real, class Mask>
struct spread_segment {
  token_layout layout;
  token_stream<Real> output;
  token_stream<const Mask> mask;
  turn_slots slots;
  const token_span<Real>* spans;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t task) const {
    segment rest = layout.at_slot(task);
    const auto fill_to = [&](index_t end, Real value) __attribute__((always_inline)) {
      if (end <= rest.begin) return;
      team.fill(output, mask, rest, math::min(end, rest.end), value);
      rest.begin = math::min(end, rest.end);
    };
    const index_t last = slots.end(rest.row);
    index_t slot = first_where(slots.first(rest.row), last,
                               [&](index_t k) { return spans[k].end > rest.begin; });
    for (; slot < last && spans[slot].begin < rest.end; ++slot) {
      fill_to(spans[slot].begin, 0);
      fill_to(spans[slot].end, spans[slot].value);
    }
    fill_to(rest.end, 0);
  }
};

template <class Context>
stored_tokens spread_turns(Context& work, const turn_signal& signal) {
  using real = typename Context::real;
  const turn_slots& slots = signal.slots;
  auto* const spans = work.template scratch<token_span<real>>(slots.count());
  const auto rule = [&](const char* argument, const char* words) {
    return add_turn_check(work, slots, argument, words);
  };
  work.for_each(
      work.rollouts(),
      order_spans<real>{signal, load_turns<column::turn_begin>(work),
                        load_turns<column::turn_end>(work), work.template layout<per_token>(),
                        spans, rule("turn_begin", "and turn_end must be whole numbers"),
                        rule("turn_end", "is past the rollout's last token"),
                        rule("turn_begin", "is after turn_end"),
                        rule("turn_begin", "overlaps the turn before it"),
                        rule("the turn's value", "overflows the output's type")},
      4 * slots.layout.tokens_per(work.rollouts()));

  const token_layout layout = work.template layout<per_token>();
  const auto mask = work.template mask<per_token>();
  work.for_each_team(layout.slots(),
                     spread_segment<real, pointee<decltype(mask.data)>>{
                         layout, as_stream(work.main_output()), mask, slots, spans},
                     layout.tokens_per(layout.slots()));
  return {};
}

}  // namespace calibrant::detail
