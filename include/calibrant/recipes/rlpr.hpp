// RLPR (Yu et al., arXiv 2506.18254): GRPO on the reference answer's probability. Published.
#pragma once

#include <calibrant/advantage/grpo.hpp>
#include <calibrant/filter/spread.hpp>
#include <calibrant/loss.hpp>
#include <calibrant/objective/ppo.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/reward/reference_probability.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::recipes {

/// The settings of `rlpr`.
struct rlpr_settings {
  /// The source.
  calibrant::reward::reference_probability reward{};
  /// Take it from a `spread_schedule` at each step. The default keeps every group.
  calibrant::filter::spread filter{};
  /// The estimator.
  advantage::grpo grpo{};
};

/// RLPR: the reference answer's probability as the reward, a filter, and GRPO.
inline auto rlpr(const rlpr_settings& settings = {}) {
  return pipeline(settings.reward, settings.filter, settings.grpo);
}

/// The objective of RLPR's released training settings.
constexpr objective::aggregated<objective::ppo> rlpr_objective() {
  return {{.clip_low = 0.2, .clip_high = 0.27}, {.entropy_bonus = 0.001}};
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::recipes
