// A judge's advantages, corrected by a few labels so that its bias cancels. This estimator is ours.
#pragma once

#include <calibrant/concepts/summary.hpp>

namespace calibrant::advantage {

/// Of a group's G rollouts, k are labelled at random in `column::label`. With the judge's score s,
/// and e as the label minus s:
///   A_i = (s_i − mean(s)) + [labelled] · (G − 1)/(k − 1) · (e_i − mean(e))
/// Over the draw its mean is the fully labelled Dr. GRPO advantage, for any judge not fitted on
/// these labels. With k < 2 there is no correction. A rollout that was not judged leaves its group.
struct label_budget {
  using reads = columns<column::label>;
  using reports = notes<note::share<"labelled_rollouts">, note::group_share<"uncorrected_groups">>;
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

  CALIBRANT_HOST_DEVICE static double advantage(double judge, const summary& all, double label,
                                                bool& labelled, bool& uncorrected) {
    labelled = !math::is_missing(label);
    uncorrected = all.residuals.count < 2;
    const double centred = judge - all.judges.mean;
    if (uncorrected || !labelled) return centred;
    return centred + (all.judges.count - 1) / (all.residuals.count - 1) *
                         (label - judge - all.residuals.mean);
  }
};

}  // namespace calibrant::advantage
