// The arguments of a fit, which runs on the host: checked, and copied to double.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <type_traits>
#include <vector>

#include <calibrant/core/adapter.hpp>
#include <calibrant/core/domain.hpp>
#include <calibrant/detail/base/fault.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// For statistics that take fourth powers.
inline constexpr domain moderate_or_missing{-1e50, 1e50, true,
                                            "a number within 1e50 of 0, or NaN for missing"};

[[noreturn]] inline void refuse(const char* argument, std::size_t row, const std::string& cause,
                                index_t feature = -1) {
  const std::string place = message(argument, ", rollout ", row);
  throw data_error(feature < 0 ? place : message(place, ", feature ", feature), cause, argument,
                   static_cast<index_t>(row), feature);
}

inline void check_value(const char* argument, std::size_t row, double value, const domain& accepted,
                        index_t feature = -1) {
  if (value >= accepted.lowest && value <= accepted.highest) return;
  if (accepted.may_be_missing && math::is_missing(value)) return;
  refuse(argument, row, message(words_for(cause_of(value)), accepted.description), feature);
}

inline void check_count(const char* name, std::size_t count, const char* other,
                        std::size_t expected) {
  if (count != expected) fail(name, " has ", count, " rollouts, but ", other, " has ", expected);
}

template <class Array>
auto host_input(const Array& array) {
  auto given = hold_input(array);
  static_assert(std::is_same_v<typename decltype(given)::space, host_memory>,
                "calibrant: fitting runs on the host, so its arrays must be in host memory");
  return given;
}

template <class T, class Array>
std::vector<T> read_list(const char* name, const Array& array) {
  const auto given = host_input(array);
  check_shape(name, given.shape(), {given.size()}, "one value for each rollout");
  std::vector<T> values(static_cast<std::size_t>(given.size()));
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<T>(given.data()[static_cast<index_t>(i) * given.strides()[0]]);
  }
  return values;
}

template <class Array>
std::vector<double> read_numbers(const char* name, const Array& array, const domain& accepted) {
  std::vector<double> values = read_list<double>(name, array);
  for (std::size_t i = 0; i < values.size(); ++i) check_value(name, i, values[i], accepted);
  return values;
}

template <class Array>
std::vector<index_t> read_ids(const char* name, const Array& array) {
  static_assert(known_array<Array>,
                "calibrant: this call takes an array with each rollout's id, and no group size, "
                "fixed_groups or group_index");
  static_assert(std::is_integral_v<element_of<decltype(host_input(array))>>,
                "calibrant: ids and counts must be integers; pass strings through number_ids");
  return read_list<index_t>(name, array);
}

/// All 1 if none are given.
template <class... Weights>
std::vector<double> read_weights(const char* like, std::size_t count, const Weights&... weights) {
  static_assert(sizeof...(Weights) <= 1, "calibrant: a fit takes one array of weights");
  std::vector<double> shares(count, 1);
  ((shares = read_numbers("weight", weights, accepts::non_negative)), ...);
  check_count("weight", shares.size(), like, count);
  return shares;
}

/// One state a row. Those of a fit are finite, but one that is only scored may be missing.
struct state_table {
  std::size_t rows = 0;
  std::size_t width = 0;
  std::vector<double> values;

  [[nodiscard]] std::span<const double> operator[](std::size_t row) const {
    return {values.data() + row * width, width};
  }

  [[nodiscard]] bool is_missing(std::size_t row) const {
    return std::ranges::any_of((*this)[row], [](double value) { return math::is_missing(value); });
  }

  void push_back(std::span<const double> state) {
    width = state.size();
    values.insert(values.end(), state.begin(), state.end());
    ++rows;
  }

  void check_width(const char* name, std::size_t expected) const {
    if (rows > 0 && width != expected) {
      refuse(name, 0, message("has ", width, " features, but the fit has ", expected));
    }
  }

 private:
  friend state_access;
  static void each_member(auto& self, auto& visit) { visit(self.rows, self.width, self.values); }
  void check_loaded() const {
    const bool whole = width == 0 ? rows == 0 && values.empty()
                                  : values.size() % width == 0 && values.size() / width == rows;
    if (!whole) fail("a table of states does not have its stated size");
    for (const double value : values) check_setting("a feature", value, accepts::finite);
  }
};

inline void check_ratio_samples(const state_table& source, const state_table& target) {
  if (source.rows == 0 || target.rows == 0) {
    fail("a density ratio needs states on both sides, but the source has ", source.rows,
         " and the target ", target.rows);
  }
  target.check_width("target state", source.width);
}

/// Takes [rollouts, features], [rollouts] for one feature, or a list of lists.
template <class Array>
state_table read_states(const char* name, const Array& array,
                        const domain& accepted = accepts::finite) {
  const auto given = host_input(array);
  if (given.rank() > 2) {
    fail(name, " has shape ", to_text(given.shape()), "; expected [rollouts, features]");
  }
  state_table table;
  std::vector<double> state;
  for (index_t row = 0; row < given.shape()[0]; ++row) {
    const auto* const first = given.data() + row * given.strides()[0];
    if constexpr (std::is_arithmetic_v<element_of<decltype(given)>>) {
      state.clear();
      for (index_t j = 0; j < (given.rank() == 1 ? 1 : given.shape()[1]); ++j) {
        state.push_back(static_cast<double>(first[j * given.strides()[1]]));
      }
    } else {
      state = read_list<double>(name, *first);
    }
    if (state.empty()) refuse(name, table.rows, "has no features");
    if (row > 0 && state.size() != table.width) {
      refuse(name, table.rows,
             message("has ", state.size(), " features, but the first state has ", table.width));
    }
    for (std::size_t j = 0; j < state.size(); ++j) {
      check_value(name, table.rows, state[j], accepted, static_cast<index_t>(j));
    }
    table.push_back(state);
  }
  return table;
}

inline const state_table& read_states(const char* /*name*/, const state_table& checked,
                                      const domain& /*accepted*/ = accepts::finite) {
  return checked;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
