// The teacher's source and calibrators, against their references.
#include <calibrant/advantage/rloo.hpp>
#include <calibrant/recipes/trac.hpp>

#include "conforms.hpp"

namespace conformance::teacher_policies_cases {
namespace {

using namespace reference;

constexpr reward::teacher_logprob teacher{.clip = 2};

/// The factors in another order than TRAC's, which must not matter.
auto linear_trust() {
  return calibrate::reliability_product(calibrate::linear_confidence(50),
                                        calibrate::discrimination{}, calibrate::expertise{});
}

double linear(double entropy) {
  return std::max(1 - entropy / std::log(50), 0.0);
}

}  // namespace

// clang-format off
CONFORMS(recipes::trac({.beta = 0.3}), trac(rows, 0.3))
CONFORMS(pipeline(teacher, linear_trust()), trusted(rows, teacher_rewards(rows, 2), linear))
CONFORMS(pipeline(teacher, advantage::reshaped(advantage::rloo{})), reshaped(rows, rloo(rows, rewards(rows)), teacher_rewards(rows, 2), 0.1))
// clang-format on

}  // namespace conformance::teacher_policies_cases
