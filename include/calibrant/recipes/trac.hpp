// TRAC-GRPO (Wu et al., ACL 2026): GRPO plus a teacher's token reward, as far as it is trusted.
#pragma once

#include <calibrant/advantage/grpo.hpp>
#include <calibrant/advantage/reshaped.hpp>
#include <calibrant/calibrate/confidence.hpp>
#include <calibrant/calibrate/discrimination.hpp>
#include <calibrant/calibrate/expertise.hpp>
#include <calibrant/calibrate/reliability_product.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/reward/teacher_logprob.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::recipes {

/// The settings of `trac`.
struct trac_settings {
  /// β, the weight of the teacher's term.
  double beta = 0.1;
  /// The source of the teacher's token reward r.
  reward::teacher_logprob teacher{};
  /// The estimator for the verifier's reward.
  advantage::grpo grpo{};
};

/// TRAC: GRPO plus a teacher's token reward, as far as the teacher is trusted.
///   A_it = G_i + β · expertise · discrimination · c_it · r_it
/// G is the base's advantage, and c the teacher's confidence. The structure is published; the
/// factors' formulas and the constants are ours.
template <class Base>
auto trac(const Base& base, const reward::teacher_logprob& teacher, double beta) {
  return pipeline(teacher,
                  calibrate::reliability_product(
                      calibrate::expertise{}, calibrate::discrimination{}, calibrate::confidence{}),
                  advantage::reshaped(base, {.beta = beta}));
}

/// TRAC as published, with GRPO as its base.
inline auto trac(const trac_settings& settings = {}) {
  return trac(settings.grpo, settings.teacher, settings.beta);
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::recipes
