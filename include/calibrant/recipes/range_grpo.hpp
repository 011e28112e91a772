// Range-GRPO (Lee et al., arXiv 2610.01548): conformal intervals, compared in pairs.
#pragma once

#include <calibrant/advantage/pairwise.hpp>
#include <calibrant/calibrate/conformal.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/reward/judge_interval.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::recipes {

/// The settings of `range_grpo`.
struct range_grpo_settings {
  /// The share of rewards that their intervals may miss.
  miscoverage alpha = 0.1;
  /// Caps the density ratios at this quantile of the set's, unless it is 0. The paper has 0.95,
  /// which narrows the intervals and voids their coverage.
  double cap_quantile = 0;
  /// As in `advantage::inverse_width`.
  double reference_width = 0.2;
};

/// Range-GRPO: conformal intervals, compared in pairs. It reads `column::prediction` and, if the
/// batch has them, `weight` and `label`. `fit::range_judge` makes the set, the predictions and the
/// weights from a judge's states.
template <back_end Backend>
auto range_grpo(Backend& on, const fit::calibration_set& set,
                const range_grpo_settings& settings = {}) {
  const calibrate::conformal_settings cutoffs{.alpha = settings.alpha,
                                              .cap_quantile = settings.cap_quantile};
  return pipeline(reward::prediction{}, calibrate::conformal(on, set, cutoffs),
                  advantage::pairwise{advantage::inverse_width{settings.reference_width}});
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::recipes
