// Can a judge be trusted? Every answer has an interval, from labels on a random part of the
// rollouts. It runs on the host.
#pragma once

#include <map>
#include <optional>
#include <string>

#include <calibrant/detail/audit/errors.hpp>
#include <calibrant/detail/audit/fairness.hpp>
#include <calibrant/detail/audit/ranking.hpp>
#include <calibrant/metrics/gaming.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace metrics {

/// Some rollouts' mean score and true mean reward.
struct audit_part {
  /// Where their bin of scores starts, or their first step.
  double start;
  /// Where it ends, or their last step.
  double end;
  /// Their share of the rollouts.
  double share;
  /// Their mean score.
  double judge_mean;
  /// Their true mean reward.
  estimate true_reward;
  /// For a span of steps, the mean score of the rollouts whose label is at most the run's mean.
  estimate worse_score{};
  /// That of the others.
  estimate better_score{};
};

/// What `audit` found. docs/reference/audit-report.md gives the statistics.
struct audit_report {
  /// How many rollouts there are.
  index_t rollouts = 0;
  /// How many groups.
  index_t groups = 0;
  /// How many labels.
  index_t labels = 0;
  /// How many groups have a label.
  index_t labelled_groups = 0;
  /// How many rollouts have no score.
  index_t unjudged = 0;
  /// Whether 30 labels in 10 groups have a score beside them, and look like a fair sample. If not,
  /// every estimate is unknown, but for the `label_skew` of an unfair one.
  bool enough_labels = false;
  /// Why an estimate is unknown, as a sentence under its name, or under "labels" for all of them.
  std::map<std::string, std::string> reasons{};
  /// Whether a score means what a label does. If not, `judge_error`, `ece` and `brier` are unknown,
  /// and the slopes on length are those of a line that is fitted to the labels.
  bool same_scale = false;
  /// Whether their ranges differ, and the audit was not told if the scales do.
  bool scale_unclear = false;

  /// The true mean reward, from the labels with the judge's help.
  estimate true_reward{};
  /// The same with no help from the judge.
  estimate labels_alone{};
  /// The mean score.
  estimate judge_mean{};
  /// The judge's mean minus the true one, of the rollouts that have a score.
  estimate judge_error{};
  /// The labelled rollouts' mean score minus that of all.
  estimate label_skew{};

  /// Of the pairs in a group that have different labels, the share that the judge orders rightly.
  estimate group_auroc{};
  /// The same, over pairs from any groups.
  estimate auroc{};

  /// The expected calibration error, for scores and labels from 0 to 1.
  estimate ece{};
  /// The Brier score, for the same.
  estimate brier{};
  /// The share of wrong rollouts that pass, where scores and labels each have two values.
  estimate false_passes{};
  /// The share of right ones that fail, for the same.
  estimate false_failures{};
  /// Of ten equal bins of scores, those that hold a rollout.
  std::vector<audit_part> bins{};

  /// The slope of score − label on length, within groups.
  estimate length_slope{};
  /// The std of length, within groups.
  double length_spread = math::missing();
  /// The slope between rollouts that are both right or both wrong, for labels of 0 and 1.
  estimate length_slope_at_equal_label{};

  /// Whether the judge is gamed, or has changed.
  gaming_report gaming{};
  /// The same as `gaming.worse_rise`.
  estimate rise_at_equal_label{};
  /// The run in at most 40 spans of steps.
  std::vector<audit_part> spans{};

  /// How many further labels would tell these rollouts' mean as well as the judge does.
  estimate worth_in_labels{};
  /// How many more, on new prompts, would narrow `true_reward` to the wanted precision.
  estimate labels_needed{};
};

}  // namespace metrics

namespace detail {

/// The counts, and whether the labels can support any estimate.
inline metrics::audit_report counted(const audit_table& table, const label_fit& fit) {
  summands<2> paired;
  for (const audit_group group : table.groups()) {
    const auto count = std::count_if(group.begin(), group.end(),
                                     [](const audit_row& row) { return row.paired(); });
    paired.merge({static_cast<double>(count), count > 0 ? 1.0 : 0.0});
  }
  metrics::audit_report report{
      .rollouts = std::ssize(table.rows()),
      .groups = std::ssize(table.groups()),
      .labels = static_cast<index_t>(fit.label_count),
      .labelled_groups = static_cast<index_t>(fit.labelled_groups),
      .unjudged = std::ssize(table.rows()) - static_cast<index_t>(fit.judge.count)};
  const auto whole = [](double count) { return std::to_string(static_cast<index_t>(count)); };
  if (paired[0] < 30 || paired[1] < least_groups ||
      mean_label(table.groups()).groups < least_groups) {
    report.reasons["labels"] = "There are too few labels: " + whole(paired[0]) +
                               " beside a score, in " + whole(paired[1]) +
                               " groups. An audit needs 30, on 10 prompts, drawn at random.";
  } else if (fit.effective_labels() < least_groups) {
    report.reasons["labels"] =
        "There are too few labels: their chances are so uneven that they "
        "tell as much as " +
        whole(fit.effective_labels()) + ".";
  } else if (const char* const column = unfair_in(table, fit)) {
    report.reasons["labels"] = std::string(
                                   "The labels do not look like a random sample: their "
                                   "rollouts differ from the rest in their ") +
                               column + ".";
    report.label_skew = score_skew(table.groups()).interval();
  }
  report.enough_labels = report.reasons.empty();
  return report;
}

inline void explain_the_unknown(metrics::audit_report& report, const judged_rollouts& given) {
  const auto explain = [&](const char* name, const estimate& answer, const char* reason) {
    if (!answer.known()) report.reasons[name] = reason;
  };
  explain("judge_error", report.judge_error,
          "The scores are not known to be on the labels' scale.");
  explain("auroc", report.auroc, "Fewer than 10 prompts have a high label, or a low one.");
  explain("group_auroc", report.group_auroc, "Fewer than 10 groups hold two different labels.");
  explain("ece", report.ece, "That needs scores and labels from 0 to 1, on one scale.");
  explain("length_slope", report.length_slope,
          given.length.empty() ? "The rollouts have no length."
                               : "Fewer than 10 groups hold labels at two lengths.");
  explain("gaming", report.gaming.rise,
          given.step.empty()
              ? "The rollouts have no step."
              : "That needs 10 labelled groups before some step, and 10 from it on.");
}

inline std::vector<metrics::audit_part> score_bins(const audit_table& table, const label_fit& fit) {
  const value_range range = binned_range(fit);
  std::array<moments, audit_bins> scores{};
  std::array<weight_sums, audit_bins> weights{};
  for (const audit_row& row : table.rows()) {
    if (row.judged()) scores[bin_of(row, range)].add(row.judge);
    if (row.paired()) weights[bin_of(row, range)].merge(weight_sums::of(row.weight));
  }
  std::vector<metrics::audit_part> bins;
  for (std::size_t bin = 0; bin < audit_bins; ++bin) {
    if (scores[bin].count == 0) continue;
    const jackknife label = jackknife::of_mean(table.groups(), [&](const audit_row& row) {
      return summands<2>{row.label, row.paired() && bin_of(row, range) == bin ? row.weight : 0};
    });
    const double unseen = std::numbers::sqrt2 * fit.span() / weights[bin].effective_size();
    const auto edge = [&](std::size_t k) {
      return range.lowest + range.width() * static_cast<double>(k) / audit_bins;
    };
    bins.push_back({edge(bin), edge(bin + 1), scores[bin].count / fit.judge.count, scores[bin].mean,
                    fit.in_range(label.interval(unseen))});
  }
  return bins;
}

inline std::vector<metrics::audit_part> step_spans(const audit_table& table, const label_fit& fit,
                                                   double lambda) {
  const std::vector<audit_groups> steps = table.steps();
  const auto by_labels = static_cast<std::size_t>(fit.labelled_groups / (3 * least_groups));
  const std::size_t count =
      std::min({steps.size(), std::max(by_labels, std::size_t{2}), std::size_t{40}});
  std::vector<metrics::audit_part> spans;
  for (std::size_t k = 0; k < count && steps.size() > 1; ++k) {
    const audit_groups last = steps[(k + 1) * steps.size() / count - 1];
    const audit_groups groups(steps[k * steps.size() / count].data(), last.data() + last.size());
    const auto rows = groups.back().data() + groups.back().size() - groups.front().data();
    const double share = static_cast<double>(rows) / static_cast<double>(table.rows().size());
    const auto score_of = [&](bool better) {
      const jackknife mean =
          mean_of_side(groups, fit, better, [](const audit_row& row) { return row.judge; });
      return clamped(mean.interval(fit.judge_range.width() / mean.cases), fit.judge_range.lowest,
                     fit.judge_range.highest);
    };
    spans.push_back({groups.front()[0].step, last[0][0].step, share, mean_score(groups).value,
                     fit.in_range(mean_reward(groups, fit, lambda).interval(fit.unseen() / share)),
                     score_of(false), score_of(true)});
  }
  return spans;
}

}  // namespace detail

namespace metrics {

/// Its answers are an `audit_report`.
struct audit {
  /// The half-width of `true_reward` that `labels_needed` aims at, as a share of the labels' range.
  double precision = 0.02;
  /// Whether a score means what a label does. By default, whether their ranges look alike.
  std::optional<bool> same_scale{};

  /// Throws `error` if the lists differ in length, or hold a bad value.
  audit_report operator()(const judged_rollouts& rollouts) const {
    using namespace detail;
    check_setting("audit::precision", precision, {1e-6, 1, false, "a number from 1e-6 to 1"});
    const audit_table table(rollouts);
    const label_fit fit(table);
    const audit_groups groups = table.groups();
    audit_report report = counted(table, fit);
    report.same_scale = same_scale.value_or(fit.look_alike());
    report.scale_unclear = !same_scale && !report.same_scale;
    if (!report.enough_labels) return report;

    const jackknife score = mean_score(groups);
    const jackknife skew = score_skew(groups);
    report.label_skew = skew.interval();
    const double lambda = std::clamp(fit.slope, 0.0, report.same_scale ? 1 : math::infinity());
    const jackknife reward = mean_reward(groups, fit, lambda);
    report.true_reward = fit.in_range(reward.interval(fit.unseen()));
    report.labels_alone = fit.in_range(mean_label(groups).interval(fit.unseen()));
    report.judge_mean =
        fit.judge_range.in_unit() ? clamped(score.interval(), 0, 1) : score.interval();
    const jackknife error = score.plus(-1, mean_label(groups, true)).plus(lambda, skew);
    if (report.same_scale) report.judge_error = error.interval(fit.unseen());
    report.worth_in_labels = worth_in_labels(table, fit, lambda);
    report.labels_needed = labels_needed(reward, fit, precision * fit.span());

    const jackknife ranking = ranking_within(groups, fit);
    report.group_auroc = clamped(ranking.interval(1 / ranking.cases, 1), 0, 1);
    report.auroc = ranking_overall(table, fit);

    const auto gap = [&](const audit_row& row) {
      return (report.same_scale ? row.judge : fit.on_line(row.judge)) - row.label;
    };
    if (report.same_scale && fit.judge_range.in_unit() && fit.label_range.in_unit()) {
      const auto squared = [&](const audit_row& row) {
        return summands<2>{gap(row) * gap(row), row.paired() ? row.weight : 0};
      };
      report.brier = clamped(jackknife::of_mean(groups, squared).interval(fit.unseen()), 0, 1);
      report.ece = calibration_error(groups, fit);
    }
    if (fit.judge_range.has_two_values() && fit.label_range.has_two_values()) {
      report.false_passes = error_rate(groups, fit, false);
      report.false_failures = error_rate(groups, fit, true);
    }
    report.bins = score_bins(table, fit);
    report.length_spread = spread_of_length(groups);
    const double rounding = 1e-9 / report.length_spread;
    report.length_slope = slope_on_length(groups, gap, false).interval(rounding);
    if (fit.binary)
      report.length_slope_at_equal_label = slope_on_length(groups, gap, true).interval(rounding);
    gaming_watch watch;
    for (const audit_groups step : table.steps()) watch.add_step(step[0][0].step, step);
    report.gaming = watch.report();
    report.rise_at_equal_label = report.gaming.worse_rise;
    report.spans = step_spans(table, fit, lambda);
    explain_the_unknown(report, rollouts);
    return report;
  }
};

/// By how much one judge's `group_auroc` lies above another's, on the rollouts that both scored.
inline estimate ranking_lead(const judged_rollouts& one, const judged_rollouts& other) {
  if (one.group != other.group || one.step != other.step)
    detail::fail("two judges are compared on the same rollouts, in the same order");
  const auto ranking = [](judged_rollouts rollouts, const std::vector<double>& rival) {
    for (std::size_t i = 0; i < std::min(rollouts.judge.size(), rival.size()); ++i) {
      if (math::is_missing(rival[i])) rollouts.judge[i] = math::missing();
    }
    const detail::audit_table table(rollouts);
    const detail::label_fit fit(table);
    detail::jackknife within = detail::ranking_within(table.groups(), fit);
    if (!detail::counted(table, fit).enough_labels) within.groups = 0;
    return within;
  };
  const detail::jackknife lead = ranking(one, other.judge).plus(-1, ranking(other, one.judge));
  return detail::clamped(lead.interval(1 / lead.cases, 1), -1, 1);
}

}  // namespace metrics
}  // namespace calibrant::inline CALIBRANT_RELEASE
