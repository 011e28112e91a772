// Every policy that gives one value a rollout, against its reference.
#include <calibrant/advantage/batch_scaled.hpp>
#include <calibrant/advantage/dr_grpo.hpp>
#include <calibrant/advantage/rloo.hpp>
#include <calibrant/filter/rewards_differ.hpp>
#include <calibrant/recipes/rlpr.hpp>

#include "conforms.hpp"

namespace conformance::rollout_policies_cases {

using namespace reference;

constexpr reward::reference_probability geometric{.pooling = reward::pooling::geometric_mean};
constexpr reward::reference_probability bare_product{reward::pooling::product, false, 0.3};

// clang-format off
CONFORMS(pipeline(advantage::grpo{}), grpo(rows, rewards(rows)))
CONFORMS(pipeline(advantage::grpo::verl()), grpo(rows, rewards(rows), 1e-6, true))
CONFORMS(pipeline(advantage::grpo::trl()), grpo(rows, rewards(rows), 1e-4))
CONFORMS(pipeline(advantage::dr_grpo{}), dr_grpo(rows, rewards(rows)))
CONFORMS(pipeline(advantage::rloo{}), rloo(rows, rewards(rows)))
CONFORMS(pipeline(advantage::batch_scaled{}), batch_scaled(rows, rewards(rows)))
CONFORMS(pipeline(filter::rewards_differ{}, advantage::batch_scaled{}), batch_scaled(rows, filtered(rows, rewards(rows), 1e-12)))
CONFORMS(pipeline(geometric), reference_rewards(rows, pooled::geometric, true, 0.1))
CONFORMS(pipeline(bare_product), reference_rewards(rows, pooled::product, false, 0.3))
CONFORMS(recipes::rlpr({.filter = {0.15}}), grpo(rows, filtered(rows, reference_rewards(rows, pooled::mean, true, 0.1), 0.15)))
// clang-format on

}  // namespace conformance::rollout_policies_cases
