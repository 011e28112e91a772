// A judge's advantages, corrected by a few labels so that its bias cancels. This estimator is ours.
#pragma once

#include <calibrant/detail/engine/stage.hpp>

namespace calibrant {
namespace detail {

struct judged_rollout {
  double judge;
  double label;
};

struct budget_summary {
  moments judges;
  moments residuals;
};

struct budget_plan {
  using member = judged_rollout;
  using summary = budget_summary;

  const double* judges;
  const double* labels;

  [[nodiscard]] CALIBRANT_HOST_DEVICE judged_rollout load(index_t row) const {
    return {judges[row], labels[row]};
  }
  CALIBRANT_HOST_DEVICE static bool absorb(const judged_rollout& first,
                                           const judged_rollout& later) {
    return same_reward(first.judge, later.judge) && same_reward(first.label, later.label);
  }
  CALIBRANT_HOST_DEVICE static bool counts(const judged_rollout& own) {
    return !math::is_missing(own.judge);
  }
  CALIBRANT_HOST_DEVICE static budget_summary summarize(group<judged_rollout> members) {
    budget_summary all;
    for (const judged_rollout& own : members) {
      all.judges.add(own.judge);
      if (!math::is_missing(own.label)) all.residuals.add(own.label - own.judge);
    }
    return all;
  }
};

struct correct_judge {
  budget_plan plan;
  group_summaries<budget_summary> groups;
  mean_terms labelled;
  mean_terms uncorrected;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    const judged_rollout own = plan.load(row);
    const budget_summary& all = groups.of(row);
    const bool corrects = all.residuals.count >= 2;
    labelled.set(row, math::is_missing(own.label) ? 0 : 1);
    uncorrected.set(row, corrects ? 0 : 1, groups.leads(row) && all.judges.count > 0);
    if (!budget_plan::counts(own)) return 0;
    double advantage = own.judge - all.judges.mean;
    if (corrects && !math::is_missing(own.label)) {
      advantage += (all.judges.count - 1) / (all.residuals.count - 1) *
                   (own.label - own.judge - all.residuals.mean);
    }
    return advantage;
  }
};

}  // namespace detail

namespace advantage {

/// With k of G rollouts labelled at random in `column::label`, and residuals e = label − judge:
///   A_i = (judge_i − its group mean) + [i is labelled] · (G − 1)/(k − 1) · (e_i − mean e)
/// Over the draw its mean is the fully labelled Dr. GRPO advantage, for any judge not fitted on
/// these labels. With k < 2 there is no correction. A rollout that was not judged leaves its group.
struct label_budget {
  static constexpr detail::stage_traits traits{
      detail::role::estimator, detail::signal_kind::rollouts, detail::signal_kind::rollouts, true};
  using reads = columns<column::label>;
  using writes = detail::list<>;

  static detail::rollout_signal run(auto& work, detail::rollout_signal judged) {
    const detail::budget_plan plan{judged.values,
                                   detail::rollout_column<detail::name_of<column::label>>(work)};
    return detail::map_advantages(
        work, detail::correct_judge{plan, detail::summarize_groups(work, plan),
                                    work.add_mean("labelled_rollouts", work.rollouts()),
                                    work.add_mean("uncorrected_groups", work.rollouts())});
  }
};

}  // namespace advantage
}  // namespace calibrant
