// What a mix predicts from, and what it learns from.
#pragma once

#include <cstdint>
#include <numeric>
#include <unordered_map>
#include <utility>

#include <calibrant/detail/host/mix_model.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// A batch's signals, a rollout to a row, with each group's mean of each.
struct grouped_signals {
  std::size_t width;
  std::vector<double> values;
  /// Each rollout's group, numbered in the order in which they appear.
  std::vector<std::size_t> group;
  std::vector<double> levels;

  /// With no ids, each rollout is a group of its own, and the levels are missing.
  grouped_signals(const std::vector<mix_term>& terms, std::vector<double> given,
                  const std::vector<index_t>& ids)
      : width(terms.size()),
        values(std::move(given)),
        group(width == 0 ? 0 : values.size() / width) {
    std::unordered_map<index_t, std::size_t> numbers;
    for (std::size_t i = 0; i < rows(); ++i)
      group[i] = ids.empty() ? i : numbers.try_emplace(ids[i], numbers.size()).first->second;
    std::vector<moments> sums(ids.empty() ? values.size() : numbers.size() * width);
    for (std::size_t i = 0; i < ids.size(); ++i) {
      for (std::size_t j = 0; j < width; ++j) {
        if (!math::is_missing(row(i)[j]))
          sums[group[i] * width + j].add(terms[j].clipped(row(i)[j]));
      }
    }
    for (const moments& sum : sums) levels.push_back(sum.count > 0 ? sum.mean : math::missing());
  }

  [[nodiscard]] std::size_t rows() const { return group.size(); }
  [[nodiscard]] std::size_t groups() const { return width == 0 ? 0 : levels.size() / width; }
  [[nodiscard]] const double* row(std::size_t i) const { return &values[i * width]; }
  [[nodiscard]] const double* levels_of(std::size_t i) const { return &levels[group[i] * width]; }

  [[nodiscard]] std::vector<double> rewards(const mix_model& model) const {
    std::vector<double> all(rows());
    for (std::size_t i = 0; i < rows(); ++i) all[i] = model.reward(row(i), levels_of(i));
    return all;
  }
};

/// Labelled rollouts, with those of a group side by side.
struct labelled_signals {
  std::vector<double> values;
  std::vector<double> levels;
  std::vector<double> labels;
  std::vector<double> weights;
  /// 1 for a rollout of the same group as the one before it.
  std::vector<std::uint8_t> follows;

  [[nodiscard]] std::size_t size() const { return labels.size(); }
  [[nodiscard]] std::size_t width() const { return labels.empty() ? 0 : values.size() / size(); }

  /// Takes the rollouts whose label is not missing.
  void append(const grouped_signals& batch, const std::vector<double>& given) {
    std::vector<std::pair<std::size_t, std::size_t>> order;
    for (std::size_t i = 0; i < batch.rows(); ++i) {
      if (!math::is_missing(given[i])) order.emplace_back(batch.group[i], i);
    }
    std::sort(order.begin(), order.end());
    for (std::size_t k = 0; k < order.size(); ++k) {
      const auto [group, i] = order[k];
      values.insert(values.end(), batch.row(i), batch.row(i) + batch.width);
      levels.insert(levels.end(), batch.levels_of(i), batch.levels_of(i) + batch.width);
      labels.push_back(given[i]);
      weights.push_back(1);
      follows.push_back(k > 0 && order[k - 1].first == group ? 1 : 0);
    }
  }

  void keep_last(std::size_t count) {
    const auto keep = [&, before = size()](auto& list) {
      list.erase(list.begin(), list.end() - static_cast<index_t>(list.size() / before * count));
    };
    if (count >= size()) return;
    for (auto* const list : {&values, &levels, &labels, &weights}) keep(*list);
    keep(follows);
  }

 private:
  friend state_access;
  static void each_member(auto& self, auto& visit) {
    visit(self.values, self.levels, self.labels, self.weights, self.follows);
  }
  void check_loaded() const {
    if (values.size() != size() * width() || levels.size() != values.size() ||
        weights.size() != size() || follows.size() != size())
      fail("the lists of labelled rollouts differ in length");
    for (const auto* const list : {&values, &levels})
      static_cast<void>(read_numbers("signals", *list, moderate_or_missing));
    for (const double label : labels) check_bounded("a label", label, 1e50);
    for (const double weight : weights)
      check_setting("a label's weight", weight, {1e-3, 1, false, "from 0.001 to 1"});
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
