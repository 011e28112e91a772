// Standard errors by prompt: how far a statistic moves when a prompt is left out at all its steps.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include <calibrant/core/estimate.hpp>
#include <calibrant/core/moments.hpp>
#include <calibrant/detail/audit/table.hpp>
#include <calibrant/detail/base/interrupt.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

inline estimate clamped(estimate given, double lowest, double highest) {
  if (!given.known()) return given;
  return {std::clamp(given.value, lowest, highest), std::clamp(given.lower, lowest, highest),
          std::clamp(given.upper, lowest, highest)};
}

struct jackknife {
  double value = 0;
  /// For each cluster, the value minus the value without it.
  std::vector<double> shifts;
  /// How many of them hold data for it.
  double groups = 0;
  /// The same, with a prompt counted at each of its steps.
  double cases = 0;

  /// Σ a / Σ b, where `terms(group)` gives {a, b}.
  static jackknife of_ratio(audit_groups all, const auto& terms) {
    allow_interrupt();
    std::vector<summands<2>> each;
    summands<2> total;
    double cases = 0;
    for (const audit_group group : all) {
      const summands<2> own = terms(group);
      each.resize(std::max(each.size(), group[0].cluster + 1));
      each[group[0].cluster].merge(own);
      total.merge(own);
      cases += own[1] != 0 ? 1 : 0;
    }
    jackknife ratio{total[0] / total[1], std::vector<double>(each.size()), 0, cases};
    for (std::size_t k = 0; k < each.size(); ++k) {
      if (each[k][1] == 0) continue;
      ratio.shifts[k] = (each[k][0] - ratio.value * each[k][1]) / (total[1] - each[k][1]);
      ++ratio.groups;
    }
    return ratio;
  }

  /// A weighted mean, where `term(row)` gives {value, weight}. A value of weight 0 is not read.
  static jackknife of_mean(audit_groups all, const auto& term) {
    return of_ratio(all, [&](audit_group group) {
      summands<2> sums;
      for (const audit_row& row : group) {
        const summands<2> own = term(row);
        if (own[1] > 0) sums.merge({own[0] * own[1], own[1]});
      }
      return sums;
    });
  }

  /// Both must be over the same groups.
  [[nodiscard]] jackknife plus(double factor, const jackknife& other) const {
    jackknife sum{value + factor * other.value, shifts, std::min(groups, other.groups),
                  std::min(cases, other.cases)};
    for (std::size_t k = 0; k < shifts.size(); ++k) sum.shifts[k] += factor * other.shifts[k];
    return sum;
  }

  /// For a power of 2, 3 or 4.
  [[nodiscard]] double power_sum(int power) const {
    double sum = 0;
    for (const double shift : shifts)
      sum += shift * shift * (power == 2 ? 1 : power == 3 ? shift : shift * shift);
    return sum;
  }

  /// `unseen` allows for rare cases that the sample happens to lack: it is added like a standard
  /// error, so that labels which all agree do not give an interval of no width. The end on the side
  /// of a long tail moves out by Johnson's (1978) term for skewness. That is taken `tails` times,
  /// because the samples that need it are those which show too little of the tail. Once is
  /// enough for a mean of shares, whose tail is short.
  [[nodiscard]] estimate interval(double unseen = 0, double tails = 3) const {
    if (groups < least_groups) return {};
    const double variance = power_sum(2) * (groups - 1) / groups + unseen * unseen;
    const double t = student_t(groups - 1);
    const double reach = t * std::sqrt(variance);
    const double tail = variance > 0 ? tails * (2 * t * t + 1) / 6 * power_sum(3) / variance : 0;
    if (!math::is_finite(value + reach + tail)) return {};
    return {value, value - reach + std::min(tail, 0.0), value + reach + std::max(tail, 0.0)};
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
