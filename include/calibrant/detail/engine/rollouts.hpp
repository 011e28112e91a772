// The engine for one value a rollout. All such values are doubles in scratch memory.
#pragma once

#include <type_traits>
#include <utility>

#include <calibrant/detail/engine/context.hpp>

namespace calibrant::detail {

/// The signal between stages that work on whole rollouts. NaN is missing.
struct rollout_signal {
  const double* values;
};

template <class Name, class Element>
struct load_column {
  strided<const Element> given;
  double* loaded;
  check in_domain;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const auto value = static_cast<double>(given[row]);
    loaded[row] = value;
    if (rejects<Name>(value)) in_domain.report(row, 0, cause_of(value));
  }
};

/// A rollout column, checked and widened.
template <class Name, class Context>
const double* rollout_column(Context& work) {
  static_assert(is_per_rollout<Name>,
                "calibrant: a policy for whole rollouts can read only per_rollout columns");
  const auto& given = work.template input<Name>();
  auto* const loaded = work.template scratch<double>(work.rollouts());
  work.for_each(
      work.rollouts(),
      load_column<Name, element_of<std::remove_cvref_t<decltype(given)>>>{
          as_strided(given), loaded, work.add_check({Name::text, Name::accepted.description})});
  return loaded;
}

/// The same, or null if the batch lacks it.
template <class Name, class Context>
const double* optional_rollout_column(Context& work) {
  if constexpr (Context::template has<Name>) {
    return work.template given<Name>() ? rollout_column<Name>(work) : nullptr;
  } else {
    return nullptr;
  }
}

/// The columns that a policy reads.
template <int Count>
struct rollout_columns {
  array<const double*, Count> columns;

  /// Returns `function(the row's values...)`.
  template <class Function>
  CALIBRANT_HOST_DEVICE auto apply(index_t row, const Function& function) const {
    return apply(row, function, std::make_integer_sequence<int, Count>{});
  }

 private:
  template <class Function, int... I>
  CALIBRANT_HOST_DEVICE auto apply([[maybe_unused]] index_t row, const Function& function,
                                   std::integer_sequence<int, I...> /*indices*/) const {
    return function(columns[I][row]...);
  }
};

template <class Context, class... Names>
rollout_columns<sizeof...(Names)> load_columns([[maybe_unused]] Context& work,
                                               list<Names...> /*names*/) {
  return {{{rollout_column<Names>(work)...}}};
}

template <class Function>
struct map_rollout {
  Function function;
  double* values;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const { values[row] = function(row); }
};

/// values[row] = function(row).
template <class Context, class Function>
const double* map_rollouts(Context& work, const Function& function, index_t cost = 8) {
  auto* const values = work.template scratch<double>(work.rollouts());
  work.for_each(work.rollouts(), map_rollout<Function>{function, values}, cost);
  return values;
}

template <class Function>
struct finite_advantage {
  Function function;
  check finite;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    const double advantage = function(row);
    if (!math::is_finite(advantage)) finite.report(row, 0, cause_of(advantage));
    return advantage;
  }
};

/// What every estimator of whole rollouts ends with: `function(row)`, which must be finite.
template <class Context, class Function>
rollout_signal map_advantages(Context& work, const Function& function, index_t cost = 8) {
  const check finite = work.add_check({"the estimator's advantage", accepts::finite.description});
  return rollout_signal{map_rollouts(work, finite_advantage<Function>{function, finite}, cost)};
}

struct audit_reward {
  const double* rewards;
  mean_terms missing;
  check finite;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const double reward = rewards[row];
    missing.set(row, math::is_missing(reward) ? 1 : 0);
    if (math::abs(reward) == math::infinity()) finite.report(row, 0, cause_of(reward));
  }
};

/// What every source of rollout rewards ends with: counts the missing, and refuses infinities.
template <class Context>
rollout_signal audited_rewards(Context& work, const double* rewards) {
  work.for_each(work.rollouts(),
                audit_reward{rewards, work.add_mean("missing_rewards", work.rollouts()),
                             work.add_check(
                                 {"the source's reward", accepts::finite_or_missing.description})});
  return {rewards};
}

template <class Element>
struct store_rollout {
  const double* values;
  strided<Element> output;
  check fits;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const auto stored = static_cast<Element>(values[row]);
    output[row] = stored;
    if (math::abs(static_cast<double>(stored)) == math::infinity()) fits.report(row);
  }
};

template <class Context, class View>
void store_rollouts(Context& work, const double* values, const View& output, const char* name) {
  work.for_each(work.rollouts(), store_rollout<element_of<View>>{
                                     values, as_strided(output),
                                     work.add_check({name, "overflows the output's type"})});
}

/// Fills a named output that must hold fractions, and NaN for missing.
template <class Name, class Context>
void store_reals(Context& work, const double* values) {
  const auto output = work.template output<Name>();
  static_assert(std::is_floating_point_v<element_of<decltype(output)>>,
                "calibrant: rewards and their bounds must be written to float or double");
  store_rollouts(work, values, output, Name::text);
}

}  // namespace calibrant::detail
