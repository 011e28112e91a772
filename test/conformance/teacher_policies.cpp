// The teacher's source and calibrators, against their references.
#include <calibrant/advantage/rloo.hpp>
#include <calibrant/calibrate/confidence.hpp>
#include <calibrant/recipes/taught.hpp>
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

/// The teacher's rewards under the veto, times exp(−sharpness · H).
table vetoed(const rollouts& rows, double passing, double sharpness) {
  const table given = teacher_rewards(rows, 2);
  return each_token(rows, [&](const rollout& row, std::size_t t) {
    const double reward = given[static_cast<std::size_t>(&row - rows.data())][t];
    const bool overruled = row.reward >= passing && reward < 0;
    if (std::isnan(row.reward)) return row.reward;
    return (overruled ? 0 : reward) *
           (sharpness == 0 ? 1 : std::exp(-sharpness * row.teacher_entropy[t]));
  });
}

auto sharp_trust() {
  return calibrate::reliability_product(calibrate::sharp_confidence{.entropy_scale = 0.25});
}

/// With λ = 0.75 and ε = 0.5.
table rlsd(const rollouts& rows) {
  const numbers base = grpo(rows, rewards(rows));
  return each_token(rows, [&](const rollout& row, std::size_t t) {
    const double own = base[static_cast<std::size_t>(&row - rows.data())];
    const double ratio = std::exp(row.teacher_logprobs[t] - row.logprobs[t]);
    if (std::isnan(ratio)) return own;
    return own * (0.25 + 0.75 * std::clamp(own > 0 ? ratio : 1 / ratio, 0.5, 1.5));
  });
}

}  // namespace

// clang-format off
CONFORMS(recipes::trac({.beta = 0.3}), trac(rows, 0.3))
CONFORMS(pipeline(teacher, linear_trust()), trusted(rows, teacher_rewards(rows, 2), linear))
CONFORMS(pipeline(teacher, advantage::reshaped(advantage::rloo{})), reshaped(rows, rewards(rows), rloo(rows, rewards(rows)), teacher_rewards(rows, 2), 0.1))
CONFORMS(recipes::veto({.passing = {1}, .teacher = teacher}), reshaped(rows, rewards(rows), grpo(rows, rewards(rows)), vetoed(rows, 1, 0), 1.0 / 3))
CONFORMS(recipes::rlsd({.lambda = 0.75, .clip = 0.5}), rlsd(rows))
CONFORMS(pipeline(teacher, sharp_trust(), calibrate::verifier_veto{-0.25}), vetoed(rows, -0.25, 4))
// clang-format on

}  // namespace conformance::teacher_policies_cases
