// The engine for one value a rollout. All such values are doubles in scratch memory.
#pragma once

#include <calibrant/detail/engine/context.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// A rollout, or one of its turns.
struct site {
  segment of;
  index_t turn = 0;
  index_t slot = 0;
  /// Whether it stands for its group in a diagnostic.
  bool leads = true;
};

CALIBRANT_INLINE site site_of(index_t row, bool leads = true) {
  return {{row, 0, 0, 0}, 0, 0, leads};
}

template <class Function, class Value>
struct map_rollout {
  Function function;
  Value* values;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const { values[row] = function(row); }
};

/// values[row] = function(row).
template <class Context, class Function>
const auto* map_rollouts(Context& work, const Function& function, index_t cost = 8) {
  using value = decltype(function(0));
  auto* const values = work.template scratch<value>(work.rollouts());
  work.for_each(work.rollouts(), map_rollout<Function, value>{function, values}, cost);
  return values;
}

/// Whether a row is NaN in `marks`, which may be null.
CALIBRANT_INLINE bool is_left_out(const double* marks, index_t row) {
  return marks != nullptr && math::is_missing(marks[row]);
}

/// Gives NaN to a row that is left out, and `mark` to any other.
struct mark_present {
  const double* present;
  double mark = 1;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    return is_left_out(present, row) ? math::missing() : mark;
  }
};

template <class Name>
CALIBRANT_INLINE double checked(double value, const check& in_domain, index_t row, index_t at = 0) {
  if (rejects<Name>(value)) in_domain.report(row, at, cause_of(value));
  return value;
}

template <class Name, class Element>
struct load_column {
  strided<const Element> given;
  check in_domain;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    return checked<Name>(static_cast<double>(given[row]), in_domain, row);
  }
};

/// A rollout column, checked and widened, or null if the batch lacks it.
template <class Name, class Context>
const double* rollout_column([[maybe_unused]] Context& work) {
  if constexpr (Context::template has<Name>) {
    const double*& loaded = work.template loaded<Name>();
    if (loaded != nullptr || !work.template given<Name>()) return loaded;
    const auto given = work.template input<Name>();
    return loaded = map_rollouts(
               work,
               load_column<typename Name::stored, element_of<decltype(given)>>{
                   as_strided(given), work.add_check({Name::text, Name::accepted.description})});
  } else {
    return nullptr;
  }
}

template <class Element>
struct store_rollout {
  const double* values;
  strided<Element> output;
  double if_missing;
  check fits;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const auto stored = static_cast<Element>(math::value_or(values[row], if_missing));
    output[row] = stored;
    if (math::abs(static_cast<double>(stored)) == math::infinity()) fits.report(row);
  }
};

/// Fills a named output, if the caller asked for it.
template <class Name, bool HasFractions = true, class Context>
void store_rollouts([[maybe_unused]] Context& work, [[maybe_unused]] const double* values,
                    [[maybe_unused]] double if_missing = math::missing()) {
  if constexpr (Context::template wants<Name>) {
    const auto output = work.template output<Name>();
    static_assert(!HasFractions || std::is_floating_point_v<element_of<decltype(output)>>,
                  "calibrant: rewards and their bounds must be written to float or double");
    if (output.rank() == 0) return;
    work.for_each(work.rollouts(),
                  store_rollout<element_of<decltype(output)>>{
                      values, as_strided(output), if_missing,
                      work.add_check({Name::text, "overflows the output's type"})});
  }
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
