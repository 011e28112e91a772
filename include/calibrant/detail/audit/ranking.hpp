// How often a judge orders two rollouts as their labels do. For labels of 0 and 1 that is AUROC.
#pragma once

#include <calibrant/detail/audit/level.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Weights by rank, with sums of those below a rank (Fenwick, 1994).
class ranked_weights {
 public:
  void reset(std::size_t ranks) { sums_.assign(ranks + 1, 0); }
  void add(std::size_t rank, double weight) {
    for (++rank; rank < sums_.size(); rank += rank & (~rank + 1)) sums_[rank] += weight;
  }
  [[nodiscard]] double below(std::size_t rank) const {
    double sum = 0;
    for (; rank > 0; rank &= rank - 1) sum += sums_[rank];
    return sum;
  }
  [[nodiscard]] double above(std::size_t rank) const {
    return below(sums_.size() - 1) - below(rank + 1);
  }

 private:
  std::vector<double> sums_;
};

class concordance {
 public:
  /// For each row, the weight of its pairs with another label: {those ordered rightly, all}.
  /// A tie counts a half. The result lasts until the next call.
  const std::vector<summands<2>>& operator()(audit_group rows) {
    pairs_.assign(rows.size(), {});
    order(rows);
    passed_.reset(labels_.size());
    const auto compare = [&](const entry& own) {
      pairs_[own.row].values[0] += (passed_.below(own.rank) - passed_.above(own.rank)) / 2;
    };
    for (auto first = entries_.begin(), end = first; first != entries_.end(); first = end) {
      while (end != entries_.end() && end->judge == first->judge) ++end;
      std::for_each(first, end, compare);
      std::for_each(first, end,
                    [&](const entry& own) { passed_.add(own.rank, rows[own.row].weight); });
      std::for_each(first, end, compare);
    }
    for (const entry& own : entries_) {
      const double weight = rows[own.row].weight;
      const double above = passed_.above(own.rank);
      pairs_[own.row] = {weight * (pairs_[own.row][0] + above),
                         weight * (passed_.below(own.rank) + above)};
    }
    return pairs_;
  }

 private:
  struct entry {
    double judge;
    std::size_t row;
    std::size_t rank;
  };

  void order(audit_group rows) {
    entries_.clear();
    labels_.clear();
    for (std::size_t row = 0; row < rows.size(); ++row) {
      if (!rows[row].paired()) continue;
      entries_.push_back({rows[row].judge, row, 0});
      labels_.push_back(rows[row].label);
    }
    std::sort(labels_.begin(), labels_.end());
    labels_.erase(std::unique(labels_.begin(), labels_.end()), labels_.end());
    for (entry& each : entries_) {
      const auto found = std::lower_bound(labels_.begin(), labels_.end(), rows[each.row].label);
      each.rank = static_cast<std::size_t>(found - labels_.begin());
    }
    std::sort(entries_.begin(), entries_.end(),
              [](const entry& a, const entry& b) { return a.judge < b.judge; });
  }

  std::vector<entry> entries_;
  std::vector<double> labels_;
  ranked_weights passed_;
  std::vector<summands<2>> pairs_;
};

/// How many ordered pairs of a group would differ, were all of it labelled. For labels of 0 and 1
/// the others are guessed from the judge, and from how far off it is in this group.
inline double differing_pairs(audit_group group, const label_fit& fit, double shown) {
  const auto guess = [&](const audit_row& row) {
    return std::clamp(fit.on_line(row.judge), 0.0, 1.0);
  };
  double size = 0;
  double labelled = 0;
  double error = 0;
  summands<2> weights;
  for (const audit_row& row : group) {
    size += row.judged() ? 1 : 0;
    if (!row.paired()) continue;
    ++labelled;
    error += row.label - guess(row);
    weights.merge({row.weight, row.weight * row.weight});
  }
  if (!fit.binary) return size * (size - 1) * shown / (weights[0] * weights[0] - weights[1]);
  double right = 0;
  for (const audit_row& row : group) {
    if (!row.judged()) continue;
    right += row.labelled() ? row.label : std::clamp(guess(row) + error / (labelled + 8), 0.0, 1.0);
  }
  return 2 * right * (size - right);
}

/// With all labels, the plain mean over the groups whose labels differ. With fewer, a group that
/// has one wrong rollout shows a pair less often than an even one, so each group counts by the
/// pairs that it shows over those that it has. That weight is ours.
inline jackknife ranking_within(audit_groups groups, const label_fit& fit) {
  concordance compare;
  return jackknife::of_ratio(groups, [&](audit_group group) {
    summands<2> pairs;
    for (const summands<2>& each : compare(group)) pairs.merge(each);
    if (pairs[1] <= 0) return summands<2>{};
    const double scale = differing_pairs(group, fit, pairs[1]);
    return summands<2>{pairs[0] / scale, pairs[1] / scale};
  });
}

inline estimate ranking_overall(const audit_table& table, const label_fit& fit) {
  if (fit.rarer_prompts < least_groups) return {};
  concordance compare;
  const std::vector<summands<2>>& pairs = compare(table.rows());
  jackknife ranking = jackknife::of_ratio(table.groups(), [&](audit_group group) {
    summands<2> sums;
    const auto first = static_cast<std::size_t>(group.data() - table.rows().data());
    for (std::size_t k = 0; k < group.size(); ++k) sums.merge(pairs[first + k]);
    return sums;
  });
  for (double& shift : ranking.shifts) shift *= 2;  // a group that leaves takes both ends of a pair
  const double rarer = fit.binary ? std::min(fit.labels.mean, 1 - fit.labels.mean) : 1;
  return clamped(ranking.interval(fit.heaviest() / rarer), 0, 1);
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
