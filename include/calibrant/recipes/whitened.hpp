// The estimators that end by whitening over the batch's tokens. Published, as verl computes them.
#pragma once

#include <calibrant/advantage/broadcast.hpp>
#include <calibrant/advantage/decoupled.hpp>
#include <calibrant/advantage/dr_grpo.hpp>
#include <calibrant/advantage/gae.hpp>
#include <calibrant/advantage/whiten.hpp>
#include <calibrant/pipeline.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::recipes {

/// REINFORCE++: the whitened discounted returns of `column::token_rewards`.
inline auto reinforce_plus_plus(double gamma = 1) {
  return pipeline(advantage::discounted_return{gamma}, advantage::whiten{});
}

/// REINFORCE++ with a baseline: Dr. GRPO, whitened over the batch's tokens.
inline auto reinforce_plus_plus_baseline() {
  return pipeline(advantage::dr_grpo{}, advantage::broadcast{}, advantage::whiten{});
}

/// GDPO: `advantage::decoupled`, whitened. It takes one weight for each of `column::reward_parts`.
inline auto gdpo(const weight_list& weights) {
  return pipeline(advantage::decoupled(weights), advantage::broadcast{}, advantage::whiten{});
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::recipes
