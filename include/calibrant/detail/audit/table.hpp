// An audit's rollouts, checked and ordered by step and group.
#pragma once

#include <algorithm>
#include <span>
#include <tuple>
#include <vector>

#include <calibrant/core/judged_rollouts.hpp>
#include <calibrant/detail/host/host_data.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// With fewer groups than this, a standard error means little.
inline constexpr double least_groups = 10;

struct audit_row {
  double step;
  index_t group;
  double judge;
  /// 0 if there is none, and then the weight is 0 too.
  double label;
  /// 1 / the chance of being labelled.
  double weight;
  double length;
  /// The jackknife leaves out one cluster at a time. They are numbered from 0.
  std::size_t cluster = 0;

  [[nodiscard]] bool judged() const { return !math::is_missing(judge); }
  [[nodiscard]] bool labelled() const { return weight > 0; }
  [[nodiscard]] bool paired() const { return judged() && labelled(); }
};

using audit_group = std::span<const audit_row>;
using audit_groups = std::span<const audit_group>;

class audit_table {
 public:
  explicit audit_table(const judged_rollouts& given) {
    const std::size_t count = given.group.size();
    check_count("judge", given.judge.size(), "group", count);
    check_count("label", given.label.size(), "group", count);
    for (const auto& [name, column] :
         {std::pair{"step", &given.step}, {"length", &given.length}, {"chance", &given.chance}}) {
      if (!column->empty()) check_count(name, column->size(), "group", count);
    }
    rows_.reserve(count);
    for (std::size_t i = 0; i < count; ++i) rows_.push_back(checked_row(given, i));

    const auto before = [](const audit_row& a, const audit_row& b) {
      return std::tie(a.step, a.group) < std::tie(b.step, b.group);
    };
    std::stable_sort(rows_.begin(), rows_.end(), before);
    const std::vector<index_t> prompts = distinct_groups();
    for (std::size_t first = 0, end = 0; first < count; first = end) {
      // A prompt that comes at several steps is one cluster, unless the ids are too few to be
      // prompts.
      const auto prompt = std::lower_bound(prompts.begin(), prompts.end(), rows_[first].group);
      const std::size_t cluster = static_cast<double>(prompts.size()) < least_groups
                                      ? groups_.size()
                                      : static_cast<std::size_t>(prompt - prompts.begin());
      for (; end < count && !before(rows_[first], rows_[end]); ++end) rows_[end].cluster = cluster;
      groups_.emplace_back(&rows_[first], end - first);
    }
  }
  audit_table(const audit_table&) = delete;
  audit_table& operator=(const audit_table&) = delete;
  ~audit_table() = default;

  [[nodiscard]] audit_group rows() const { return rows_; }
  [[nodiscard]] audit_groups groups() const { return groups_; }

  /// The groups of each step, in order.
  [[nodiscard]] std::vector<audit_groups> steps() const {
    std::vector<audit_groups> all;
    for (std::size_t first = 0, end = 0; first < groups_.size(); first = end) {
      while (end < groups_.size() && groups_[end][0].step == groups_[first][0].step) ++end;
      all.emplace_back(&groups_[first], end - first);
    }
    return all;
  }

 private:
  [[nodiscard]] std::vector<index_t> distinct_groups() const {
    std::vector<index_t> ids;
    for (const audit_row& row : rows_) {
      if (ids.empty() || ids.back() != row.group) ids.push_back(row.group);
    }
    std::sort(ids.begin(), ids.end());
    ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
    return ids;
  }

  static audit_row checked_row(const judged_rollouts& given, std::size_t i) {
    const auto read = [i](const char* name, const std::vector<double>& column,
                          const domain& accepted, double otherwise) {
      if (column.empty()) return otherwise;
      check_value(name, i, column[i], accepted);
      return column[i];
    };
    const double label = read("label", given.label, moderate_or_missing, 0);
    const bool labelled = !math::is_missing(label);
    constexpr domain possible{1e-12, 1, false, "a chance above 0 and at most 1, beside a label"};
    const double chance =
        read("chance", given.chance, labelled ? possible : accepts::probability_or_missing, 1);
    constexpr domain length{0, 1e50, true, "a length of 0 or above, or NaN for missing"};
    return {read("step", given.step, accepts::finite, 0),
            given.group[i],
            read("judge", given.judge, moderate_or_missing, 0),
            labelled ? label : 0,
            labelled ? 1 / chance : 0,
            read("length", given.length, length, math::missing())};
  }

  std::vector<audit_row> rows_;
  std::vector<audit_group> groups_;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
