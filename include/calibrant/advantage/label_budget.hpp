// A judge's advantages, corrected by a few labels so that its bias cancels. This estimator is ours.
#pragma once

#include <calibrant/concepts/summary.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

/// Of a group's G rollouts, k are labelled at random in `column::label`. With the judge's score s,
/// and e as the label minus s:
///   A_i = (s_i − mean(s)) + [labelled] · (G − 1)/(k − 1) · (e_i − mean(e))
/// Over the draw its mean is the fully labelled Dr. GRPO advantage, for any judge not fitted on
/// these labels. With k < 2 nothing cancels the bias, so the group gets 0, and a batch of only such
/// groups is an error. A rollout that was not judged leaves its group.
struct label_budget {
  using reads = columns<column::label>;
  using reports = notes<note::share<"labelled_rollouts">, note::group_share<"uncorrected_groups">>;
  using plan_reports = notes<note::refusal<
      "label",
      "is given for under two rollouts of every group, so nothing cancels the judge's bias">>;
  static constexpr bool sees_missing = true;

  /// What a rollout needs to know of its group.
  struct summary {
    /// The judge's scores.
    moments judges;
    /// The labels minus their scores.
    moments residuals;

    /// Adds another part of the group.
    CALIBRANT_HOST_DEVICE void merge(const summary& other) {
      judges.merge(other.judges);
      residuals.merge(other.residuals);
    }
  };

  CALIBRANT_HOST_DEVICE static summary group_terms(double judge, double label) {
    summary own;
    own.judges.add(judge);
    if (!math::is_missing(label)) own.residuals.add(label - judge);
    return own;
  }

  /// Counts the groups that have a comparison to make, and those that have the labels for it.
  CALIBRANT_HOST_DEVICE static summands<2> batch_terms(const summary& all) {
    return {all.judges.count >= 2 ? 1.0 : 0.0, all.residuals.count >= 2 ? 1.0 : 0.0};
  }
  /// There is nothing to plan, only to check.
  CALIBRANT_HOST_DEVICE static bool batch_plan(const summands<2>& groups, bool& unlabelled) {
    unlabelled = groups[0] > 0 && groups[1] == 0;
    return true;
  }

  CALIBRANT_HOST_DEVICE static double advantage(double judge, const summary& all, bool /*plan*/,
                                                double label, bool& labelled, bool& uncorrected) {
    labelled = !math::is_missing(label);
    uncorrected = all.residuals.count < 2;
    if (uncorrected) return 0;
    const double centred = judge - all.judges.mean;
    if (!labelled) return centred;
    return centred + (all.judges.count - 1) / (all.residuals.count - 1) *
                         (label - judge - all.residuals.mean);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
