// A short list of numbers for each rollout, such as a judge's options.
#pragma once

#include <calibrant/core/group.hpp>
#include <calibrant/core/weight_list.hpp>
#include <calibrant/detail/engine/rollouts.hpp>

namespace calibrant::detail {

struct feature_rows {
  /// Null if the column is optional and absent.
  const double* values = nullptr;
  index_t width = 0;

  CALIBRANT_HOST_DEVICE group<double> operator[](index_t row) const {
    return {values + row * width, width};
  }
};

template <class Name, class Element>
struct load_features {
  token_stream<const Element> given;
  index_t width;
  double* loaded;
  check in_domain;

  CALIBRANT_HOST_DEVICE void operator()(index_t item) const {
    const index_t row = item / width;
    const auto value = static_cast<double>(given.at({row, 0, 0, width}, item % width));
    loaded[item] = value;
    if (rejects<Name>(value)) in_domain.report(row, item % width, cause_of(value));
  }
};

/// A per_feature column, checked and widened. `unit` names one of a row's values.
template <class Name, class Context>
feature_rows feature_column(Context& work, const char* unit) {
  if constexpr (Context::template has<Name>) {
    if (!work.template given<Name>()) return {};
    const auto given = work.template input<Name>();
    const index_t width = given.shape()[1];
    auto* const loaded = work.template scratch<double>(given.size());
    work.for_each(
        given.size(),
        load_features<Name, element_of<decltype(given)>>{
            as_stream(given), width, loaded,
            work.add_check({Name::text, Name::accepted.description, "rollout", unit, width},
                           work.rollouts())});
    return {loaded, width};
  } else {
    return {};
  }
}

/// The same, for a column that has one value for each of `weights`.
template <const auto& Column, class Context>
feature_rows weighted_column(Context& work, const weight_list& weights, const char* unit) {
  using name = name_of<Column>;
  const feature_rows rows = feature_column<name>(work, unit);
  if (work.template given<name>() && rows.width != weights.size()) {
    fail(name::text, " has ", rows.width, " values a rollout, but there are ", weights.size(),
         " weights");
  }
  return rows;
}

}  // namespace calibrant::detail
