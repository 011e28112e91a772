// Do the labelled rollouts, with their weights, look like all rollouts?
#pragma once

#include <array>

#include <calibrant/detail/audit/level.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Each row's rank among some 250 evenly spaced ones, from −1 to 1, and NaN where it has no value.
inline std::vector<double> rough_ranks(audit_group rows, const auto& value_of) {
  std::vector<double> ranks;
  std::vector<double> marks;
  ranks.reserve(rows.size());
  std::size_t passed = 0;
  for (const audit_row& row : rows) {
    ranks.push_back(value_of(row));
    if (!math::is_missing(ranks.back()) && passed++ % (rows.size() / 250 | 1U) == 0)
      marks.push_back(ranks.back());
  }
  std::sort(marks.begin(), marks.end());
  for (double& each : ranks) {
    if (math::is_missing(each)) continue;
    const auto [low, high] = std::equal_range(marks.begin(), marks.end(), each);
    const auto twice = (low - marks.begin()) + (high - marks.begin());
    each = static_cast<double>(twice) / static_cast<double>(marks.size()) - 1;
  }
  return ranks;
}

/// Whether the labelled rollouts' mean of `term(row)` is off that of all, by more than chance and
/// by more than `margin` stds.
inline bool mean_is_off(audit_groups groups, const auto& term, double margin) {
  allow_interrupt();
  moments all;
  moments labelled;
  summands<2> squared_weights;  // of rollouts, and of groups
  summands<2> by_group;         // their number, and their squared sizes
  moments means;
  for (const audit_group group : groups) {
    summands<5> own;
    for (const audit_row& row : group) {
      const double value = term(row);
      if (math::is_missing(value)) continue;
      own.merge({1, value, value * value, row.weight, row.weight * value});
      squared_weights.merge({row.weight * row.weight, 0});
    }
    if (own[0] == 0) continue;
    all.merge({own[0], own[1] / own[0], std::max(own[2] - own[1] * own[1] / own[0], 0.0)});
    means.merge({own[0], own[1] / own[0], 0});
    if (own[3] > 0) labelled.merge({own[3], own[4] / own[3], 0});
    squared_weights.merge({0, own[3] * own[3]});
    by_group.merge({1, own[0] * own[0]});
  }
  const double variance = all.population_variance();
  const double gap = std::abs(labelled.mean - all.mean);
  if (labelled.count == 0 || gap <= margin * std::sqrt(variance) + 1e-9) return false;

  // The variance of a fair draw, from all rollouts. The sample's own is too small just when it
  // misses a part of them. It is larger as far as labels come in groups whose rollouts are alike.
  const double spare = all.count - by_group[0];
  const double within = spare > 0 ? std::min((all.squares - means.squares) / spare, variance) : 0;
  const auto drawn = [&](double squares, double of_all) {
    return std::max(squares / labelled.count / labelled.count - of_all / all.count / all.count,
                    0.0);
  };
  const double fair = within * drawn(squared_weights[0], all.count) +
                      (variance - within) * drawn(squared_weights[1], by_group[1]);
  if (gap * gap <= 3.8 * 3.8 * fair) return false;

  // Where a few rollouts make the gap, the sample's own variance is the larger.
  const auto mean = [&](bool of_labelled) {
    return jackknife::of_mean(groups, [&](const audit_row& row) {
      const double value = term(row);
      return summands<2>{value, math::is_missing(value) ? 0 : of_labelled ? row.weight : 1};
    });
  };
  return gap * gap > 3 * 3 * mean(true).plus(-1, mean(false)).power_sum(2);
}

/// Neyman's (1937) smooth test: the first four Legendre polynomials of the rank show labels that
/// lean to one end, to the middle or to both ends.
inline bool spread_is_off(const audit_table& table, const auto& value_of, double margin) {
  const std::vector<double> ranks = rough_ranks(table.rows(), value_of);
  constexpr std::array<std::array<double, 4>, 4> polynomials{
      {{1, 0, 0, 0}, {0, 1, 0, 0}, {-3, 0, 5, 0}, {0, -6, 0, 7}}};
  return std::any_of(polynomials.begin(), polynomials.end(), [&](const auto& factors) {
    const auto term = [&](const audit_row& row) {
      const double u = ranks[static_cast<std::size_t>(&row - table.rows().data())];
      return u * (factors[0] + u * (factors[1] + u * (factors[2] + u * factors[3])));
    };
    return mean_is_off(table.groups(), term, margin);
  });
}

/// In what the labelled rollouts differ from all, or null. Labels at every tenth step are as good
/// as fair, so steps and lengths have a margin.
inline const char* unfair_in(const audit_table& table, const label_fit& fit) {
  const auto judged = [](const audit_row& row) { return row.judged() ? 1.0 : 0.0; };
  if (spread_is_off(
          table, [](const audit_row& row) { return row.judge; }, 0))
    return "scores";
  // The other way round is fair, since a judge may be asked only where there is a label.
  if (fit.judged_share() * static_cast<double>(table.rows().size()) < fit.judge.count &&
      mean_is_off(table.groups(), judged, 0))
    return "missing scores";
  if (spread_is_off(
          table, [](const audit_row& row) { return row.step; }, 0.4))
    return "steps";
  if (spread_is_off(
          table, [](const audit_row& row) { return row.length; }, 0.2))
    return "lengths";
  return nullptr;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
