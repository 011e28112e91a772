// The named signals that a mix reads.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include <calibrant/detail/host/host_data.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

inline std::string listed(const std::vector<std::string>& names) {
  std::string all;
  for (const std::string& name : names) all += (all.empty() ? "'" : ", '") + name + "'";
  return names.empty() ? "none" : all;
}

[[noreturn]] inline void refuse_signal(const std::string& name, std::size_t row, std::size_t place,
                                       const std::string& cause) {
  throw data_error(message("the signal '", name, "', rollout ", row), cause, "signals",
                   static_cast<index_t>(row), static_cast<index_t>(place));
}

}  // namespace detail

namespace fit {

/// One value a rollout under each name, on any scale, and NaN where a source failed. It copies them
/// from host memory.
class signals {
 public:
  /// Adds one signal, and returns this table.
  template <class Values>
  signals& add(const std::string& name, const Values& values) {
    const std::string place = "the signal '" + name + "'";
    std::vector<double> read = detail::read_list<double>(place.c_str(), values);
    if (std::ranges::count(names_, name) > 0) detail::fail(place, " is given twice");
    if (!names_.empty()) detail::check_count(place.c_str(), read.size(), "the first", rollouts());
    for (std::size_t row = 0; row < read.size(); ++row) {
      if (!(std::abs(read[row]) > detail::moderate_or_missing.highest)) continue;
      detail::refuse_signal(name, row, names_.size(),
                            detail::message("is not ", detail::moderate_or_missing.description));
    }
    names_.push_back(name);
    columns_.push_back(std::move(read));
    return *this;
  }

  /// In the order in which they were added.
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  /// How many values each has.
  [[nodiscard]] std::size_t rollouts() const { return columns_.empty() ? 0 : columns_[0].size(); }

  /// [rollouts, signals], in the order of `wanted`. Throws `error` unless it names just these.
  [[nodiscard]] std::vector<double> in_rows(const std::vector<std::string>& wanted) const {
    for (const std::string& name : names_) {
      if (std::ranges::count(wanted, name) == 0)
        detail::fail("the signal '", name, "' is unknown; the mix has ", detail::listed(wanted));
    }
    std::vector<double> values(rollouts() * wanted.size());
    for (std::size_t j = 0; j < wanted.size(); ++j) {
      const auto found = std::ranges::find(names_, wanted[j]);
      if (found == names_.end())
        detail::fail("the signal '", wanted[j], "' is absent; give NaN where its source failed");
      const auto& column = columns_[static_cast<std::size_t>(found - names_.begin())];
      for (std::size_t row = 0; row < column.size(); ++row)
        values[row * wanted.size() + j] = column[row];
    }
    return values;
  }

 private:
  std::vector<std::string> names_;
  std::vector<std::vector<double>> columns_;
};

}  // namespace fit

namespace detail {

/// One array is the signal "judge".
template <class Scores>
fit::signals read_signals(const Scores& scores) {
  fit::signals one;
  one.add("judge", scores);
  return one;
}

inline const fit::signals& read_signals(const fit::signals& given) {
  return given;
}

/// Empty if none are given.
template <class... Groups>
std::vector<index_t> read_groups(const fit::signals& given, const Groups&... groups) {
  static_assert(sizeof...(Groups) <= 1, "calibrant: give one array of the rollouts' groups");
  std::vector<index_t> ids;
  ((ids = read_ids("groups", groups)), ...);
  if (sizeof...(Groups) > 0) check_count("groups", ids.size(), "each signal", given.rollouts());
  return ids;
}

}  // namespace detail
}  // namespace calibrant::inline CALIBRANT_RELEASE
