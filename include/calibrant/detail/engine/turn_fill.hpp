// Gives each turn's value to its tokens, and 0 to the tokens between turns.
#pragma once

#include <calibrant/detail/engine/token_signal.hpp>
#include <calibrant/detail/engine/turns.hpp>

namespace calibrant::detail {

using turn_bounds = columns<column::turn_begin, column::turn_end>;

/// A masked turn is empty, and lies where the one before it ended. So ends ascend along a row.
template <class Real>
struct token_span {
  index_t begin;
  index_t end;
  Real value;
};

/// Values gives `operator()(row, turn, slot)`, and hears the `finish(row, missing, turns)` of a
/// row.
template <class Real, class Values, class Begins, class Ends, class Mask>
struct order_spans {
  Values values;
  Begins begins;
  Ends ends;
  token_stream<const Mask> mask;
  turn_slots slots;
  token_layout tokens;
  token_span<Real>* spans;
  check whole;
  check within_row;
  check forwards;
  check apart;
  check fits;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const segment turns = slots.layout.whole_row(row);
    const auto length = static_cast<double>(tokens.whole_row(row).end);
    index_t reached = 0;
    index_t present = 0;
    index_t missing = 0;
    for (index_t turn = 0, slot = slots.first(row); turn < turns.end; ++turn, ++slot) {
      spans[slot] = {reached, reached, 0};
      if (mask.data != nullptr && mask.at(turns, turn) == 0) continue;
      const double value = values(turns, turn, slot);
      const double begin = begins(turns, turn);
      const double end = ends(turns, turn);
      if (!(begin <= end && end <= length)) {
        (end > length ? within_row : forwards).report(row, turn);
        continue;
      }
      const token_span<Real> span{static_cast<index_t>(begin), static_cast<index_t>(end),
                                  static_cast<Real>(math::is_missing(value) ? 0 : value)};
      if (static_cast<double>(span.begin) != begin || static_cast<double>(span.end) != end)
        whole.report(row, turn);
      if (span.begin < reached) apart.report(row, turn);
      if (!math::is_finite(span.value)) fits.report(row, turn);
      spans[slot] = span;
      reached = span.end;
      ++present;
      missing += math::is_missing(value) ? 1 : 0;
    }
    values.finish(row, missing, present);
  }
};

struct signal_values {
  const double* values;

  CALIBRANT_HOST_DEVICE double operator()(const segment& /*row*/, index_t /*turn*/,
                                          index_t slot) const {
    return values[slot];
  }
  CALIBRANT_HOST_DEVICE static void finish(index_t /*row*/, index_t /*missing*/,
                                           index_t /*turns*/) {}
};

template <class Real, class Mask>
struct fill_segment {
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

/// `make_values(slots)` returns the Values of `order_spans`, and declares their checks.
template <class Context, class MakeValues>
stored_tokens fill_turns(Context& work, const MakeValues& make_values) {
  using real = typename Context::real;
  const turn_slots slots = slots_of(work);
  const token_layout layout = work.template layout<per_token>();
  auto* const spans = work.template scratch<token_span<real>>(slots.count());
  auto values = make_values(slots);
  auto begins = read_turns<column::turn_begin>(work, slots);
  auto ends = read_turns<column::turn_end>(work, slots);
  const auto turn_mask = work.template mask<per_turn>();
  const auto rule = [&](const char* argument, const char* words) {
    return add_turn_check(work, slots, argument, words);
  };
  work.for_each(work.rollouts(),
                order_spans<real, decltype(values), decltype(begins), decltype(ends),
                            pointee<decltype(turn_mask.data)>>{
                    values, begins, ends, turn_mask, slots, layout, spans,
                    rule("turn_begin", "and turn_end must be whole numbers"),
                    rule("turn_end", "is past the rollout's last token"),
                    rule("turn_begin", "is after turn_end"),
                    rule("turn_begin", "overlaps the turn before it"),
                    rule("the turn's value", "overflows the output's type")},
                8 * slots.layout.tokens_per(work.rollouts()));

  const auto mask = work.template mask<per_token>();
  work.for_each_team(layout.slots(),
                     fill_segment<real, pointee<decltype(mask.data)>>{
                         layout, as_stream(work.main_output()), mask, slots, spans},
                     layout.tokens_per(layout.slots()));
  return {};
}

}  // namespace calibrant::detail
