// The true mean reward from a judge and a few labels (PPI++: Angelopoulos et al., arXiv
// 2311.01453), and what the judge is worth in that.
#pragma once

#include <numbers>

#include <calibrant/detail/audit/jackknife.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// The least and the most of some numbers.
struct value_range {
  double lowest = math::infinity();
  double highest = -math::infinity();
  bool has_others = false;

  void add(double value) {
    has_others = has_others || (lowest < highest && value != lowest && value != highest);
    lowest = std::min(lowest, value);
    highest = std::max(highest, value);
  }
  [[nodiscard]] double width() const { return highest - lowest; }
  [[nodiscard]] bool in_unit() const { return lowest >= 0 && highest <= 1; }
  [[nodiscard]] bool has_two_values() const { return lowest < highest && !has_others; }
};

/// How the labels go with the judge's scores.
class label_fit {
 public:
  moments judge;
  moments labels;
  double label_count = 0;
  double labelled_groups = 0;
  /// The labels beside a score.
  double paired_count = 0;
  /// How many prompts have a label above the mean, or how many have one below it: the fewer.
  double rarer_prompts = 0;
  value_range judge_range;
  value_range label_range;
  bool binary = true;
  /// The slope of the labels on the scores.
  double slope = 0;

  explicit label_fit(const audit_table& table) {
    for (const audit_group group : table.groups()) {
      const double earlier = label_count;
      for (const audit_row& row : group) add(row);
      labelled_groups += label_count > earlier ? 1 : 0;
    }
    double product = 0;
    for (const audit_row& row : table.rows()) {
      if (row.paired())
        product += row.weight * (row.judge - paired_judge_.mean) * (row.label - paired_label_.mean);
    }
    if (paired_judge_.squares > 0) slope = product / paired_judge_.squares;
    count_prompts(table);
  }

  /// Kish's effective size: how many labels of equal weight would tell as much.
  [[nodiscard]] double effective_labels() const { return weights_.effective_size(); }
  /// The share of the whole that the least likely label stands for.
  [[nodiscard]] double heaviest() const { return 1 / weights_.sum; }
  [[nodiscard]] double span() const {
    return binary || label_range.width() == 0 ? std::max(1.0, std::abs(label_range.highest))
                                              : label_range.width();
  }
  /// The error if two labels were off by the whole span (Agresti and Coull, 1998), or the heaviest
  /// one. Where few prompts have the rarer labels, the sample may lack whole prompts of them.
  [[nodiscard]] double unseen() const {
    const double size =
        rarer_prompts < least_groups ? prompt_weights_.effective_size() : effective_labels();
    return span() * std::max(std::numbers::sqrt2 / size, heaviest());
  }

  /// Whether most scores lie within half a span of the labels' range, and fill much of it.
  [[nodiscard]] bool look_alike() const {
    if (judge_range.in_unit()) return label_range.in_unit();
    const double middle =
        label_range.in_unit() ? 0.5 : label_range.lowest + label_range.width() / 2;
    return judge_range.width() > 0.6 * label_range.width() &&
           std::abs(judge.mean - middle) + std::sqrt(judge.population_variance()) <=
               (label_range.in_unit() ? 1 : span());
  }
  [[nodiscard]] double judged_share() const { return paired_label_.count / labels.count; }
  [[nodiscard]] const moments& paired_labels() const { return paired_label_; }
  [[nodiscard]] double on_line(double score) const {
    return paired_label_.mean + slope * (score - paired_judge_.mean);
  }
  [[nodiscard]] estimate in_range(const estimate& reward) const {
    return label_range.in_unit() ? clamped(reward, 0, 1) : reward;
  }

 private:
  void add(const audit_row& row) {
    if (row.judged()) {
      judge.add(row.judge);
      judge_range.add(row.judge);
    }
    if (!row.labelled()) return;
    ++label_count;
    labels.merge({row.weight, row.label, 0});
    weights_.merge(weight_sums::of(row.weight));
    binary = binary && (row.label == 0 || row.label == 1);
    label_range.add(row.label);
    if (!row.judged()) return;
    ++paired_count;
    paired_judge_.merge({row.weight, row.judge, 0});
    paired_label_.merge({row.weight, row.label, 0});
  }

  void count_prompts(const audit_table& table) {
    std::vector<summands<3>> prompts(table.groups().size());
    for (const audit_row& row : table.rows()) {
      prompts[row.cluster].merge({row.weight, row.label > labels.mean ? row.weight : 0,
                                  row.label < labels.mean ? row.weight : 0});
    }
    summands<2> sides;
    for (const summands<3>& each : prompts) {
      prompt_weights_.merge(weight_sums::of(each[0]));
      sides.merge({each[1] > 0 ? 1.0 : 0.0, each[2] > 0 ? 1.0 : 0.0});
    }
    rarer_prompts = std::min(sides[0], sides[1]);
  }

  moments paired_judge_;
  moments paired_label_;
  weight_sums weights_;
  weight_sums prompt_weights_;
};

inline jackknife mean_score(audit_groups groups) {
  return jackknife::of_mean(groups, [](const audit_row& row) {
    return summands<2>{row.judge, row.judged() ? 1.0 : 0.0};
  });
}

/// The labelled rollouts' mean score minus that of all. Its mean is 0 if they are a fair sample.
inline jackknife score_skew(audit_groups groups) {
  const auto labelled = [](const audit_row& row) {
    return summands<2>{row.judge, row.judged() ? row.weight : 0};
  };
  return jackknife::of_mean(groups, labelled).plus(-1, mean_score(groups));
}

inline jackknife mean_label(audit_groups groups, bool judged_only = false) {
  return jackknife::of_mean(groups, [&](const audit_row& row) {
    return summands<2>{row.label, row.judged() || !judged_only ? row.weight : 0};
  });
}

/// λ · the mean score of all + the mean of (label − λ · score), where there is a score.
inline jackknife mean_reward(audit_groups groups, const label_fit& fit, double lambda) {
  return mean_label(groups).plus(-lambda * fit.judged_share(), score_skew(groups));
}

/// How many more labels alone would tell the mean of these rollouts as well as the judge does.
inline estimate worth_in_labels(const audit_table& table, const label_fit& fit, double lambda) {
  const auto squares = [&](audit_group group) {
    summands<2> sums;
    for (const audit_row& row : group) {
      if (!row.paired()) continue;
      const double centred = row.label - fit.paired_labels().mean;
      const double left = centred - lambda * (row.judge - fit.judge.mean);
      sums.merge({row.weight * left * left, row.weight * centred * centred});
    }
    return sums;
  };
  const double unseen = fit.unseen() * fit.span() / fit.labels.population_variance() / 2;
  const estimate left =
      clamped(jackknife::of_ratio(table.groups(), squares).interval(unseen), 0, 1);
  const double all = fit.judge.count;
  const auto worth = [&](double unexplained) {
    const double matched = 1 / (1 / all + unexplained * (1 / fit.paired_count - 1 / all));
    return math::is_missing(matched) ? matched : std::max(matched - fit.paired_count, 0.0);
  };
  return {worth(left.value), worth(left.upper), worth(left.lower)};
}

/// How many more labels, on new prompts, would bring the interval's half-width to `precision`.
inline estimate labels_needed(const jackknife& reward, const label_fit& fit, double precision) {
  const double seen = reward.power_sum(2);
  const double kurtosis = seen > 0 ? reward.power_sum(4) / seen / seen : 0;
  const auto groups = static_cast<double>(reward.shifts.size());
  const double t = student_t(reward.groups - 1);
  const double margin = std::exp(t * std::sqrt(std::max(kurtosis - 1 / groups, 0.0)));
  const double wanted = precision * precision / (t * t);
  // At k times the data, the variance is seen / k + unseen² / k².
  const auto needed = [&](double variance) {
    const double times =
        (variance + std::hypot(variance, 2 * fit.unseen() * std::sqrt(wanted))) / (2 * wanted);
    return std::ceil(fit.label_count * std::max(times - 1, 0.0));
  };
  return {needed(seen), needed(seen / margin), needed(seen * margin)};
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
