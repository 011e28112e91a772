// The recipes in which the verifier overrules a teacher. Both need only its log-probs.
#pragma once

#include <calibrant/advantage/grpo.hpp>
#include <calibrant/advantage/reshaped.hpp>
#include <calibrant/advantage/reweighted.hpp>
#include <calibrant/calibrate/verifier_veto.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/reward/teacher_logprob.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::recipes {

/// The settings of `veto`.
struct veto_settings {
  /// β, the weight of the teacher's term. The default is what our study was tuned to.
  double beta = 1.0 / 3;
  /// Says which rollouts have passed.
  calibrate::verifier_veto passing{};
  /// The source of the teacher's token reward r.
  reward::teacher_logprob teacher{};
};

/// The base's advantage G, plus a teacher's token reward:
///   A_it = G_i + β · r_it
/// In a rollout that has passed, a negative r counts as 0. The recipe is ours. It has no factor for
/// confidence, which would silence a teacher that is useful but never sure.
template <class Base>
auto veto(const Base& base, const veto_settings& settings = {}) {
  return pipeline(settings.teacher, settings.passing,
                  advantage::reshaped(base, {.beta = settings.beta}));
}

/// The same, with GRPO as its base.
inline auto veto(const veto_settings& settings = {}) {
  return veto(advantage::grpo{}, settings);
}

/// The base, and then `advantage::reweighted`.
template <class Base>
auto rlsd(const Base& base, const advantage::reweighted& weights = {}) {
  return pipeline(base, weights);
}

/// RLSD as published (Yang et al., arXiv 2604.03128), with GRPO as its base.
inline auto rlsd(const advantage::reweighted& weights = {}) {
  return rlsd(advantage::grpo{}, weights);
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::recipes
