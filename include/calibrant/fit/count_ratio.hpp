// A density ratio for discrete states, from smoothed counts. The choice is ours.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <vector>

#include <calibrant/detail/host/host_data.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::fit {

/// A ratio for each state that was seen, and one for all others. It can be saved.
class ratio_table {
 public:
  /// The ratio of each state, and 1 for one with a missing feature.
  template <class States>
  [[nodiscard]] std::vector<double> operator()(const States& states) const {
    const detail::state_table& asked =
        detail::read_states("state", states, accepts::finite_or_missing);
    asked.check_width("state", states_.width);
    std::vector<double> ratios(asked.rows, 1);
    for (std::size_t row = 0; row < asked.rows; ++row) {
      if (asked.is_missing(row)) continue;
      const auto at = static_cast<std::size_t>(
          math::first_where(0, static_cast<index_t>(states_.rows), [&](index_t k) {
            return !std::ranges::lexicographical_compare(states_[static_cast<std::size_t>(k)],
                                                         asked[row]);
          }));
      ratios[row] =
          at < states_.rows && std::ranges::equal(states_[at], asked[row]) ? ratios_[at] : unseen_;
    }
    return ratios;
  }

 private:
  friend struct count_ratio;
  friend class range_judge;
  ratio_table() = default;

  friend detail::state_access;
  static constexpr const char* kind = "ratio_table";
  static void each_member(auto& self, auto& visit) {
    visit(self.states_, self.ratios_, self.unseen_);
  }
  void check_loaded() const {
    detail::check_count("ratios", ratios_.size(), "states", states_.rows);
    for (const double ratio : ratios_) check_setting("a ratio", ratio, accepts::non_negative);
    check_setting("the ratio of unseen states", unseen_, accepts::non_negative);
    for (std::size_t k = 1; k < states_.rows; ++k) {
      if (!std::ranges::lexicographical_compare(states_[k - 1], states_[k]))
        detail::fail("the states are not sorted");
    }
  }

  detail::state_table states_;
  std::vector<double> ratios_;
  double unseen_ = 1;
};

/// Each density is (count + smoothing) / (n + smoothing · K), where K counts the states seen in
/// either sample, and one more for all others.
struct count_ratio {
  /// What is added to each count.
  double smoothing = 0.5;

  /// Fits the ratio of the target's density to the source's, from the states of each.
  template <class Source, class Target>
  ratio_table operator()(const Source& source, const Target& target) const {
    check_setting("count_ratio::smoothing", smoothing,
                  {.lowest = 1e-9, .highest = 1e9, .description = "a number from 1e-9 to 1e9"});
    const detail::state_table& before = detail::read_states("source state", source);
    const detail::state_table& now = detail::read_states("target state", target);
    detail::check_ratio_samples(before, now);

    struct counts {
      double before = 0;
      double now = 0;
    };
    std::map<std::vector<double>, counts> seen;
    for (std::size_t row = 0; row < before.rows; ++row)
      ++seen[{before[row].begin(), before[row].end()}].before;
    for (std::size_t row = 0; row < now.rows; ++row) ++seen[{now[row].begin(), now[row].end()}].now;

    const double added = smoothing * static_cast<double>(seen.size() + 1);
    ratio_table table;
    table.unseen_ =
        (static_cast<double>(before.rows) + added) / (static_cast<double>(now.rows) + added);
    for (const auto& [state, count] : seen) {
      table.states_.push_back(state);
      table.ratios_.push_back(table.unseen_ * (count.now + smoothing) / (count.before + smoothing));
    }
    return table;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::fit
