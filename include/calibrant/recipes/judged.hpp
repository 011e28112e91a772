// The recipes for a judge that gives probabilities.
#pragma once

#include <calibrant/advantage/batch_scaled.hpp>
#include <calibrant/advantage/label_budget.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/reward/judged_outcome.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::recipes {

/// `reward::additive`, and then `advantage::batch_scaled`. Published (DC-Jev).
inline auto additive_judge(const reward::additive& settings = {}) {
  return pipeline(settings, advantage::batch_scaled{});
}

/// `reward::gated`, and then `advantage::batch_scaled`. Published (DC-Jev).
inline auto gated_judge() {
  return pipeline(reward::gated{}, advantage::batch_scaled{});
}

/// `advantage::label_budget` on `column::judge` and `column::label`. This recipe is ours.
inline auto label_budget() {
  return pipeline(reward::judged{}, advantage::label_budget{});
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::recipes
