// The recipes for a judge that gives probabilities.
#pragma once

#include <calibrant/advantage/batch_scaled.hpp>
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

}  // namespace calibrant::inline CALIBRANT_RELEASE::recipes
