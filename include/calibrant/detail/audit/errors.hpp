// Where a judge's scores are off: at which scores, labels and lengths.
#pragma once

#include <array>

#include <calibrant/detail/audit/level.hpp>
#include <calibrant/detail/base/random.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

inline constexpr std::size_t audit_bins = 10;

/// The bins divide 0 to 1 if the scores lie there, and else their range.
inline value_range binned_range(const label_fit& fit) {
  const value_range& own = fit.judge_range;
  if (own.in_unit()) return {0, 1};
  return {own.lowest, own.width() > 0 ? own.highest : own.lowest + std::abs(own.lowest)};
}

inline std::size_t bin_of(const audit_row& row, const value_range& range = {0, 1}) {
  const double place = (row.judge - range.lowest) / range.width();
  return std::min(static_cast<std::size_t>(place * audit_bins), audit_bins - 1);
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

/// The std of length within groups.
inline double spread_of_length(audit_groups groups) {
  summands<2> spread;
  for (const audit_group group : groups) {
    moments lengths;
    for (const audit_row& row : group) {
      if (!math::is_missing(row.length)) lengths.add(row.length);
    }
    spread.merge({lengths.squares, std::max(lengths.count - 1, 0.0)});
  }
  return std::sqrt(spread[0] / spread[1]);
}

/// The products and squares of a slope of `error(row)` on length, over the rows that are `taken`.
/// Each pair of them counts by the product of their weights.
inline summands<2> length_terms(audit_group group, const auto& error, const auto& taken) {
  const auto counts = [&](const audit_row& row) {
    return row.paired() && !math::is_missing(row.length) && taken(row);
  };
  moments lengths;
  moments errors;
  for (const audit_row& row : group) {
    if (!counts(row)) continue;
    lengths.merge({row.weight, row.length, 0});
    errors.merge({row.weight, error(row), 0});
  }
  if (lengths.squares == 0) return {};
  double product = 0;
  for (const audit_row& row : group) {
    if (counts(row))
      product += row.weight * (row.length - lengths.mean) * (error(row) - errors.mean);
  }
  const double scale = lengths.count / static_cast<double>(group.size());
  return {product * scale, lengths.squares * scale};
}

/// The slope within groups or, with `at_equal_label`, within their right and their wrong rollouts.
inline jackknife slope_on_length(audit_groups groups, const auto& error, bool at_equal_label) {
  return jackknife::of_ratio(groups, [&](audit_group group) {
    const auto part = [&](bool right) {
      return length_terms(group, error, [&](const audit_row& row) {
        return (at_equal_label && row.label == 1) == right;
      });
    };
    summands<2> terms = part(false);
    terms.merge(part(true));
    return terms;
  });
}

/// Of the rollouts with a label above the mean, or of those with one below it.
inline jackknife mean_of_side(audit_groups groups, const label_fit& fit, bool better,
                              const auto& term) {
  return jackknife::of_mean(groups, [&](const audit_row& row) {
    const bool counts = row.judged() && (row.label > fit.labels.mean) == better;
    return summands<2>{term(row), counts ? row.weight : 0};
  });
}

/// How often a judge with two scores gives right rollouts the lower, or wrong ones the higher.
inline estimate error_rate(audit_groups groups, const label_fit& fit, bool of_right) {
  const jackknife rate = mean_of_side(groups, fit, of_right, [&](const audit_row& row) {
    return (row.judge == fit.judge_range.highest) != of_right ? 1.0 : 0.0;
  });
  const double right = (fit.labels.mean - fit.label_range.lowest) / fit.label_range.width();
  return clamped(rate.interval(fit.unseen() / fit.span() / (of_right ? right : 1 - right)), 0, 1);
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
