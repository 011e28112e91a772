// Gives each turn's value to its tokens, and 0 to the tokens between turns.
#pragma once

#include <calibrant/detail/engine/turns.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// A masked turn is empty, and lies where the one before it ended. So ends ascend along a row.
template <class Real>
struct token_span {
  index_t begin;
  index_t end;
  Real value;
};

/// Values has `enter(row)` and `operator()(site)`.
template <class Real, class Values, class Begins, class Ends, class Mask, class TokenMask>
struct order_spans {
  Values values;
  Begins begins;
  Ends ends;
  token_stream<const Mask> mask;
  turn_slots slots;
  token_layout tokens;
  token_stream<const TokenMask> token_mask;
  /// A reward is paid once, at the last unmasked token. An advantage goes to each token.
  bool pays_once;
  Real if_missing;
  token_span<Real>* spans;
  check whole;
  check within_row;
  check forwards;
  check apart;
  check fits;
  check trained;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const segment own = tokens.whole_row(row);
    const auto length = static_cast<double>(own.end);
    index_t reached = 0;
    index_t first_empty = -1;
    bool loses_reward = false;
    // Copies, which the compiler knows that no store changes.
    const Values value_at = values;
    const Begins begin_at = begins;
    const Ends end_at = ends;
    value_at.enter(row);
    for (site at = slots.start_of(row); at.turn < at.of.end; ++at.turn, ++at.slot) {
      const index_t turn = at.turn;
      if (mask.data != nullptr && mask.at(at.of, turn) == 0) {
        spans[at.slot] = {reached, reached, 0};
        continue;
      }
      const double value = value_at(at);
      const double begin = begin_at(at);
      const double end = end_at(at);
      if (!(begin <= end && end <= length)) {
        (end > length ? within_row : forwards).report(row, turn);
        return;
      }
      const token_span<Real> span{static_cast<index_t>(begin), static_cast<index_t>(end),
                                  math::value_or(static_cast<Real>(value), if_missing)};
      if (static_cast<double>(span.begin) != begin || static_cast<double>(span.end) != end)
        whole.report(row, turn);
      if (span.begin < reached) apart.report(row, turn);
      if (math::abs(span.value) == math::infinity<Real>()) fits.report(row, turn);
      spans[at.slot] = span;
      reached = span.end;

      const index_t last = last_unmasked(own, span.begin, span.end);
      if (last < 0 && first_empty < 0) first_empty = turn;
      if (!pays_once) continue;
      loses_reward = loses_reward || (last < 0 && span.value != 0);
      // Zeros before a missing reward would count in a mean over the tokens.
      if (last >= 0 && is_present(span.value)) spans[at.slot] = {last, span.end, span.value};
    }
    if (first_empty >= 0 && (loses_reward ? last_unmasked(own, 0, own.end) >= 0 : leaves_out(own)))
      trained.report(row, first_empty);
  }

  /// The last unmasked token from `begin` up to `end`, or -1 if there is none.
  [[nodiscard]] CALIBRANT_INLINE index_t last_unmasked(const segment& row, index_t begin,
                                                       index_t end) const {
    while (end > begin && token_mask.data != nullptr && token_mask.at(row, end - 1) == 0) --end;
    return end > begin ? end - 1 : -1;
  }

  /// Whether an unmasked token lies in no turn. Beside an empty turn, that shows wrong bounds.
  [[nodiscard]] CALIBRANT_HOST_DEVICE bool leaves_out(const segment& row) const {
    index_t reached = 0;
    for (site at = slots.start_of(row.row); at.turn < at.of.end; ++at.turn) {
      if (mask.data != nullptr && mask.at(at.of, at.turn) == 0) continue;
      if (last_unmasked(row, reached, static_cast<index_t>(begins(at))) >= 0) return true;
      reached = static_cast<index_t>(ends(at));
    }
    return last_unmasked(row, reached, row.end) >= 0;
  }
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
    index_t slot = math::first_where(slots.first(rest.row), last,
                                     [&](index_t k) { return spans[k].end > rest.begin; });
    for (; slot < last && spans[slot].begin < rest.end; ++slot) {
      fill_to(spans[slot].begin, 0);
      fill_to(spans[slot].end, spans[slot].value);
    }
    fill_to(rest.end, 0);
  }
};

/// The checks of `values` must be the last that were declared.
template <class Real, class Values>
void fill_turns(auto& work, const turn_slots& slots, const token_layout& layout,
                const Values& values, bool pays_once, Real if_missing,
                const token_stream<Real>& output) {
  auto* const spans = work.template scratch<token_span<Real>>(slots.count());
  auto begins = read_turns<column::turn_begin>(work);
  auto ends = read_turns<column::turn_end>(work);
  const auto turn_mask = work.template mask<per_turn>();
  const auto mask = work.template mask<per_token>();
  const auto rule = [&](const char* argument, const char* words) {
    return add_turn_check(work, argument, words);
  };
  work.for_each(work.rollouts(),
                order_spans<Real, Values, decltype(begins), decltype(ends),
                            pointee<decltype(turn_mask.data)>, pointee<decltype(mask.data)>>{
                    values, begins, ends, turn_mask, slots, layout, mask, pays_once, if_missing,
                    spans, rule("turn_begin", "and turn_end must be whole numbers"),
                    rule("turn_end", "is past the rollout's last token"),
                    rule("turn_begin", "is after turn_end"),
                    rule("turn_begin", "overlaps the turn before it"),
                    rule("the turn's value", "overflows the output's type"),
                    rule("turn_begin",
                         "and turn_end hold no unmasked token, so the turn would never be trained "
                         "or paid; they count from the row's first token, and turn_end is one "
                         "past the turn's last")},
                8 * slots.layout.tokens_per(work.rollouts()));

  work.for_each_team(
      layout.slots(),
      fill_segment<Real, pointee<decltype(mask.data)>>{layout, output, mask, slots, spans},
      layout.tokens_per(layout.slots()));
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
