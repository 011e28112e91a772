// One value for each turn of a row. Turns lie like tokens: padded or packed, with a mask.
#pragma once

#include <calibrant/detail/engine/rollouts.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Numbers the turns of all rows, the masked ones too.
struct turn_slots {
  token_layout layout;

  [[nodiscard]] CALIBRANT_HOST_DEVICE index_t first(index_t row) const {
    return layout.offsets == nullptr ? row * layout.width : layout.offsets[row];
  }
  [[nodiscard]] CALIBRANT_HOST_DEVICE index_t end(index_t row) const { return first(row + 1); }
  [[nodiscard]] CALIBRANT_HOST_DEVICE site start_of(index_t row) const {
    return {layout.whole_row(row), 0, first(row)};
  }
  [[nodiscard]] index_t count() const { return layout.tokens_per(1); }
};

check add_turn_check(auto& work, const char* argument, const char* words) {
  return work.add_check(
      {argument, words, "rollout", per_turn::unit, work.template layout<per_turn>().width},
      work.rollouts());
}

/// A turn column where it lies.
template <class Name, class Element>
struct turn_reader {
  token_stream<const Element> given;
  check in_domain{};

  /// Launch the kernel that reads next.
  void declare(auto& work) {
    in_domain = add_turn_check(work, Name::text, Name::accepted.description);
  }

  /// NaN for a value that it has reported.
  CALIBRANT_INLINE double operator()(const site& at) const {
    constexpr double otherwise = if_absent<Name>;
    if (Name::optional && given.data == nullptr) return otherwise;
    const auto value = static_cast<double>(given.at(at.of, at.turn));
    if (!rejects<Name>(value)) return value;
    in_domain.report(at.of.row, at.turn, cause_of(value));
    return math::missing();
  }
};

template <class Name>
auto turn_reader_of(const auto& work) {
  const auto given = work.template input<Name>();
  return turn_reader<Name, element_of<decltype(given)>>{as_stream(given)};
}

template <const auto& Column>
auto read_turns(auto& work) {
  auto reader = turn_reader_of<name_of<Column>>(work);
  reader.declare(work);
  return reader;
}

template <class Function, class Mask>
struct map_row_of_turns {
  turn_slots slots;
  token_stream<const Mask> mask;
  Function function;
  double masked;
  double* values;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    if constexpr (requires { function.enter(row); }) function.enter(row);
    for (site at = slots.start_of(row); at.turn < at.of.end; ++at.turn, ++at.slot) {
      const bool is_masked = mask.data != nullptr && mask.at(at.of, at.turn) == 0;
      values[at.slot] = is_masked ? masked : function(at);
      if constexpr (requires { function.masked(at); }) {
        if (is_masked) function.masked(at);
      }
    }
  }
};

/// By slot: `function(site)` for each unmasked turn, in order along its row.
template <class Function>
double* map_turns(auto& work, const turn_slots& slots, const Function& function,
                  double masked = math::missing()) {
  const auto mask = work.template mask<per_turn>();
  auto* const values = work.template scratch<double>(slots.count());
  work.for_each(work.rollouts(),
                map_row_of_turns<Function, pointee<decltype(mask.data)>>{slots, mask, function,
                                                                         masked, values},
                4 * slots.layout.tokens_per(work.rollouts()));
  return values;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
