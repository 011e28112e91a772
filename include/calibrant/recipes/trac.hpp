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

namespace calibrant::recipes {

struct trac_settings {
  double beta = 0.1;
  reward::teacher_logprob teacher{};
  advantage::grpo grpo{};
};

/// A_it = GRPO_i + β · expertise · discrimination · confidence_it · r_it.
/// The structure is published; the factors' formulas and the constants are ours.
inline auto trac(const trac_settings& settings = {}) {
  return pipeline(settings.teacher,
                  calibrate::reliability_product(
                      calibrate::expertise{}, calibrate::discrimination{}, calibrate::confidence{}),
                  advantage::reshaped(settings.grpo, {.beta = settings.beta}));
}

}  // namespace calibrant::recipes
