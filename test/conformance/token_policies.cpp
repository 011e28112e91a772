// The scans and the finishing stages, against their references.
#include <calibrant/advantage/broadcast.hpp>
#include <calibrant/advantage/gae.hpp>
#include <calibrant/advantage/grpo.hpp>
#include <calibrant/advantage/whiten.hpp>

#include "conforms.hpp"

namespace conformance::token_policies_cases {

using namespace reference;

constexpr advantage::gae usual_gae{.gamma = 0.99, .lambda = 0.95};

// clang-format off
CONFORMS(pipeline(usual_gae), gae(rows, token_rewards(rows), 0.99, 0.95))
CONFORMS(pipeline(advantage::gae{.gamma = 0}), gae(rows, token_rewards(rows), 0, 1))
CONFORMS(pipeline(advantage::gae{.lambda = 0}), gae(rows, token_rewards(rows), 1, 0))
CONFORMS(pipeline(reward::outcome{}, usual_gae), gae_of_outcomes(rows, 0.99, 0.95))
CONFORMS(pipeline(advantage::discounted_return{.gamma = 0.9}), discounted(rows, token_rewards(rows), 0.9))
CONFORMS(pipeline(usual_gae, advantage::whiten{}), whitened(rows, gae(rows, token_rewards(rows), 0.99, 0.95), complete(rows, token_rewards(rows))))
CONFORMS(pipeline(advantage::grpo{}, advantage::broadcast{}), broadcast(rows, grpo(rows, rewards(rows))))
// clang-format on

}  // namespace conformance::token_policies_cases
