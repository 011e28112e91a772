// The weighted conformal cutoff. Published (Tibshirani et al., arXiv 1904.06019).
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include <calibrant/fit/calibration_set.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

/// A score, and the weight of the scores up to it.
struct cutoff_step {
  double reached;
  double score;
  /// Whether a neighbour has the same score, but for float32's rounding.
  bool tied = false;
  /// The share of the uncapped weight whose scores are at most this one.
  float covered = 1;
};

/// Weights are held times `unit`, a power of two that keeps their sum from overflowing.
struct cutoff_rule {
  /// Far above the sums' rounding, so that rounding never adds a rank.
  static constexpr double slack = 1e-12;

  double alpha;
  double cap;
  double unit;
  double total;
  index_t steps;
  /// 1 / the sum of the uncapped weights.
  double per_weight = 0;

  [[nodiscard]] CALIBRANT_HOST_DEVICE double needed(double weight) const {
    return (1 - alpha) * (total + unit * math::min(weight, cap)) * (1 - slack);
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE cutoff_step cutoff(const cutoff_step* table,
                                                         double weight) const {
    const double wanted = needed(weight);
    // One query weighs little beside the whole set, so its step is near the table's start.
    index_t end = 1;
    while (end < steps && table[end - 1].reached < wanted) end *= 2;
    const index_t first = math::first_where(end / 2, math::min(end, steps),
                                            [&](index_t k) { return table[k].reached >= wanted; });
    return first < steps ? table[first] : cutoff_step{total, math::infinity()};
  }

  /// By how much the calibration set must grow for this weight to get a finite cutoff.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double shortfall(double weight) const {
    const double level = (1 - alpha) * (1 - slack);
    return level / (1 - level) * (unit * math::min(weight, cap) / total);
  }
};

/// Interpolates linearly between ranks.
inline double quantile(std::vector<double> values, double level) {
  const double rank = level * static_cast<double>(values.size() - 1);
  const auto below = values.begin() + static_cast<index_t>(rank);
  std::nth_element(values.begin(), below, values.end());
  if (below + 1 == values.end()) return *below;
  return *below + (rank - std::floor(rank)) * (*std::min_element(below + 1, values.end()) - *below);
}

}  // namespace detail

namespace calibrate {

/// The settings of `conformal` and `conformal_cutoffs`.
struct conformal_settings {
  /// The miscoverage to allow.
  miscoverage alpha = 0.1;
  /// Caps every weight, a query's too. A cap narrows intervals, and voids their guarantee.
  double cap = std::numeric_limits<double>::infinity();
  /// Also caps them at this quantile of the calibration weights, unless it is 0.
  double cap_quantile = 0;

  void validate() const {
    check_setting("conformal_settings::alpha", alpha, accepts::open_unit);
    check_setting("conformal_settings::cap", cap,
                  {accepts::positive.lowest, math::infinity(), false, "a number above 0"});
    check_setting("conformal_settings::cap_quantile", cap_quantile, accepts::probability);
  }
};

/// Cutoffs on the host. Building takes O(n), and a query O(log n).
class conformal_cutoffs {
 public:
  /// Takes the set's scores with the weights that they have now.
  explicit conformal_cutoffs(const fit::calibration_set& set,
                             const conformal_settings& settings = {}) {
    settings.validate();
    const std::vector<double>& weights = set.weights();
    detail::weight_sums uncapped;
    for (const double weight : weights) uncapped.merge(detail::weight_sums::of(weight));
    effective_sample_size_ = uncapped.effective_size();

    double cap = settings.cap;
    if (settings.cap_quantile > 0)
      cap = std::min(cap, detail::quantile(weights, settings.cap_quantile));
    if (cap == 0) {
      throw_error("the calibration weights are all zero once capped at their ",
                  settings.cap_quantile, " quantile");
    }
    const int exponent = std::max(std::ilogb(std::min(cap, uncapped.largest)), -1000);
    rule_ = {settings.alpha, cap, std::ldexp(1.0, -exponent), 0, 0};

    // No query needs less weight than one that weighs nothing, so the steps below that are dropped.
    accumulate(set, [&](std::size_t /*rank*/, double reached) { rule_.total = reached; });
    const double least = rule_.needed(0);
    accumulate(set, [&](std::size_t rank, double reached) {
      if (reached < least) return;
      if (steps_.empty()) steps_.reserve(set.size() - rank);
      steps_.push_back({reached, set.scores()[rank], is_tied(set, rank)});
    });
    rule_.steps = static_cast<index_t>(steps_.size());
    note_coverage(set, uncapped);
  }

  /// The smallest score whose cumulative weight reaches (1 − α)(Σ w_k + weight), or else +inf.
  [[nodiscard]] double operator()(double weight = 1) const {
    check_setting("the query's weight", weight, accepts::non_negative);
    return rule_.cutoff(steps_.data(), weight).score;
  }

  /// The cap that is in force: the lower of `cap` and the quantile's.
  [[nodiscard]] double cap() const { return rule_.cap; }
  /// (Σw)² / Σw², before the cap.
  [[nodiscard]] double effective_sample_size() const { return effective_sample_size_; }

 private:
  template <class Space>
  friend class conformal;

  /// Neumaier's sum: a plain one drifts by a whole rank over a million weights.
  void accumulate(const fit::calibration_set& set, const auto& visit) const {
    double sum = 0;
    double lost = 0;
    double reached = 0;
    for (std::size_t k = 0; k < set.size(); ++k) {
      const double weight = rule_.unit * std::min(set.weights()[k], rule_.cap);
      const double next = sum + weight;
      lost += (std::max(sum, weight) - next) + std::min(sum, weight);
      sum = next;
      reached = std::max(reached, sum + lost);
      visit(k, reached);
    }
  }

  /// The steps are those of the highest scores.
  void note_coverage(const fit::calibration_set& set, const detail::weight_sums& uncapped) {
    rule_.per_weight = std::min(1 / uncapped.largest / uncapped.sum, 0x1p1000);
    double above = 0;
    double passed = 0;
    for (std::size_t k = steps_.size(), rank = set.size(); k-- > 0;) {
      if (k + 1 < steps_.size() && steps_[k].score < steps_[k + 1].score) above = passed;
      steps_[k].covered = static_cast<float>(std::max(1 - above / uncapped.sum, 0.0));
      passed += set.weights()[--rank] / uncapped.largest;
    }
  }

  static bool is_tied(const fit::calibration_set& set, std::size_t rank) {
    const reward_range range = set.scale().range;
    const double largest_term =
        std::max(-range.lowest, range.highest) / range.span() / set.scale().at(range.lowest);
    const std::vector<double>& scores = set.scores();
    const auto ties = [&](std::size_t other) {
      return other < scores.size() && std::abs(scores[other] - scores[rank]) <=
                                          0x1p-22 * (largest_term + std::abs(scores[rank]));
    };
    return ties(rank - 1) || ties(rank + 1);
  }

  detail::cutoff_rule rule_{};
  std::vector<detail::cutoff_step> steps_;
  double effective_sample_size_ = 0;
};

}  // namespace calibrate
}  // namespace calibrant::inline CALIBRANT_RELEASE
