// One value for each turn of a row. Turns lie like tokens: padded or packed, with a mask.
#pragma once

#include <calibrant/detail/engine/rollouts.hpp>
#include <calibrant/detail/engine/stage_traits.hpp>

namespace calibrant::detail {

/// Numbers the turns of all rows, the masked ones too.
struct turn_slots {
  token_layout layout;

  [[nodiscard]] CALIBRANT_HOST_DEVICE index_t first(index_t row) const {
    return layout.offsets == nullptr ? row * layout.width : layout.offsets[row];
  }
  [[nodiscard]] CALIBRANT_HOST_DEVICE index_t end(index_t row) const { return first(row + 1); }
  [[nodiscard]] index_t count() const { return layout.tokens_per(1); }
};

/// By slot. A masked turn has NaN.
struct turn_signal {
  turn_slots slots;
  const double* values;
};

/// A turn column in double. A masked turn has -inf, which no such column accepts.
struct turn_column {
  const double* values;

  [[nodiscard]] CALIBRANT_HOST_DEVICE bool masked(index_t slot) const {
    return values[slot] == -math::infinity();
  }
  CALIBRANT_HOST_DEVICE double operator[](index_t slot) const { return values[slot]; }
};

/// Calls `visit(row, turn, slot)` for each turn.
template <class Visit>
struct visit_turns {
  turn_slots slots;
  Visit visit;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t row) const {
    const segment turns = slots.layout.whole_row(row);
    team.each(0, turns.end, [&](index_t turn) { visit(turns, turn, slots.first(row) + turn); });
  }
};

template <class Context>
turn_slots slots_of(Context& work) {
  return turn_slots{work.template layout<per_turn>()};
}

template <class Context, class Visit>
void for_each_turn(Context& work, const turn_slots& slots, const Visit& visit) {
  work.for_each_team(work.rollouts(), visit_turns<Visit>{slots, visit},
                     4 * slots.layout.tokens_per(work.rollouts()));
}

check add_turn_check(auto& work, const turn_slots& slots, const char* argument, const char* words) {
  return work.add_check({argument, words, "rollout", per_turn::unit, slots.layout.width},
                        work.rollouts());
}

/// A turn column where it lies.
template <class Name, class Element>
struct turn_reader {
  token_stream<const Element> given;
  check in_domain;

  /// NaN for a value that it has reported.
  CALIBRANT_INLINE double operator()(const segment& row, index_t turn) const {
    const auto value = static_cast<double>(given.at(row, turn));
    if (!rejects<Name>(value)) return value;
    in_domain.report(row.row, turn, cause_of(value));
    return math::missing();
  }
};

/// Declares a check, so launch the kernel that reads next.
template <const auto& Column, class Context>
auto read_turns(Context& work, const turn_slots& slots) {
  using name = name_of<Column>;
  const auto given = work.template input<name>();
  return turn_reader<name, element_of<decltype(given)>>{
      as_stream(given), add_turn_check(work, slots, name::text, name::accepted.description)};
}

template <class Reader, class Mask>
struct load_turn {
  Reader read;
  token_stream<const Mask> mask;
  double* loaded;

  CALIBRANT_HOST_DEVICE void operator()(const segment& row, index_t turn, index_t slot) const {
    const bool masked = mask.data != nullptr && mask.at(row, turn) == 0;
    loaded[slot] = masked ? -math::infinity() : read(row, turn);
  }
};

template <const auto& Column, class Context>
turn_column load_turns(Context& work) {
  const turn_slots slots = slots_of(work);
  auto read = read_turns<Column>(work, slots);
  const auto mask = work.template mask<per_turn>();
  auto* const loaded = work.template scratch<double>(slots.count());
  for_each_turn(work, slots,
                load_turn<decltype(read), pointee<decltype(mask.data)>>{read, mask, loaded});
  return {loaded};
}

template <class Function>
struct map_turn {
  Function function;
  double* values;

  CALIBRANT_HOST_DEVICE void operator()(const segment& row, index_t turn, index_t slot) const {
    values[slot] = function(row.row, turn, slot);
  }
};

/// The signal `function(row, turn, slot)`.
template <class Context, class Function>
turn_signal map_turns(Context& work, const Function& function) {
  const turn_slots slots = slots_of(work);
  auto* const values = work.template scratch<double>(slots.count());
  for_each_turn(work, slots, map_turn<Function>{function, values});
  return {slots, values};
}

struct given_turn {
  turn_column given;

  CALIBRANT_HOST_DEVICE double operator()(index_t /*row*/, index_t /*turn*/, index_t slot) const {
    return given.masked(slot) ? math::missing() : given[slot];
  }
};

/// The source of a pipeline that starts with a stage for turns.
struct given_turns {
  static constexpr stage_traits traits{role::source, signal_kind::none, signal_kind::turns};
  using reads = columns<column::turn_rewards>;
  using writes = list<>;

  static turn_signal run(auto& work, no_signal /*start*/) {
    return map_turns(work, given_turn{load_turns<column::turn_rewards>(work)});
  }
};

template <class Real>
struct store_turn {
  const double* values;
  token_stream<Real> output;
  check fits;

  CALIBRANT_HOST_DEVICE void operator()(const segment& row, index_t turn, index_t slot) const {
    const Real stored = math::is_missing(values[slot]) ? 0 : static_cast<Real>(values[slot]);
    output.at(row, turn) = stored;
    if (!math::is_finite(stored)) fits.report(row.row, turn);
  }
};

template <class Context>
void store_turns(Context& work, const turn_signal& signal) {
  for_each_turn(work, signal.slots,
                store_turn<typename Context::real>{signal.values, as_stream(work.main_output()),
                                                   add_turn_check(work, signal.slots, "advantages",
                                                                  "overflows the output's type")});
}

}  // namespace calibrant::detail
