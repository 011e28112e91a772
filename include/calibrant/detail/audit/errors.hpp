// Where a judge's scores are off: at which scores, and at which lengths.
#pragma once

#include <array>

#include <calibrant/detail/audit/level.hpp>
#include <calibrant/detail/base/random.hpp>

namespace calibrant::detail {

inline constexpr std::size_t audit_bins = 10;

inline std::size_t bin_of(const audit_row& row) {
  return std::min(static_cast<std::size_t>(row.judge * audit_bins), audit_bins - 1);
}

/// Σ share · |mean score − mean label| over the bins. Noise alone raises it, so the lower end
/// takes each bin's sign from the other half of the groups, where noise can only lower it.
inline estimate calibration_error(audit_groups groups, const label_fit& fit) {
  const auto half_of = [](const audit_row& row) { return draw(0, row.group) & 1U; };
  std::array<std::array<double, 2>, audit_bins> gaps{};
  for (const audit_group group : groups) {
    for (const audit_row& row : group) {
      if (row.paired()) gaps[bin_of(row)][half_of(row)] += row.weight * (row.judge - row.label);
    }
  }
  const auto signed_by = [&](const auto& gap_for) {
    const auto term = [&](const audit_row& row) {
      if (!row.paired()) return summands<2>{};
      return summands<2>{(gap_for(row) < 0 ? -1 : 1) * (row.judge - row.label), row.weight};
    };
    return jackknife::of_mean(groups, term).interval(fit.unseen());
  };
  estimate error =
      signed_by([&](const audit_row& row) { return gaps[bin_of(row)][0] + gaps[bin_of(row)][1]; });
  const estimate crossed =
      signed_by([&](const audit_row& row) { return gaps[bin_of(row)][1 - half_of(row)]; });
  error.lower = std::min(error.lower, crossed.lower);
  return clamped(error, 0, 1);
}

struct length_effect {
  /// Of score − label on length, within groups.
  estimate slope;
  /// The std of length within groups.
  double spread;
};

/// `error(row)` is the score minus the label.
inline length_effect effect_of_length(audit_groups groups, const auto& error) {
  summands<2> spread;
  const auto products = [&](audit_group group) {
    moments all;
    moments lengths;
    moments errors;
    const auto counts = [](const audit_row& row) {
      return row.paired() && !math::is_missing(row.length);
    };
    for (const audit_row& row : group) {
      if (!math::is_missing(row.length)) all.add(row.length);
      if (!counts(row)) continue;
      lengths.merge({row.weight, row.length, 0});
      errors.merge({row.weight, error(row), 0});
    }
    spread.merge({all.squares, std::max(all.count - 1, 0.0)});
    if (lengths.squares == 0) return summands<2>{};
    double product = 0;
    for (const audit_row& row : group) {
      if (counts(row))
        product += row.weight * (row.length - lengths.mean) * (error(row) - errors.mean);
    }
    // So that each pair of rollouts counts by the product of their weights.
    const double scale = lengths.count / all.count;
    return summands<2>{product * scale, lengths.squares * scale};
  };
  const jackknife slope = jackknife::of_ratio(groups, products);
  const double deviation = std::sqrt(spread[0] / spread[1]);
  // Beyond rounding, for a judge that is off by a constant.
  return {slope.interval(1e-9 / deviation), deviation};
}

}  // namespace calibrant::detail
