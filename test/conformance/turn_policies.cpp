// Turns, windows and episodes within rows, against their references.
#include <calibrant/advantage/gae.hpp>
#include <calibrant/advantage/onto_tokens.hpp>
#include <calibrant/advantage/turns.hpp>
#include <calibrant/calibrate/potential_shaping.hpp>
#include <calibrant/calibrate/return_scale.hpp>
#include <calibrant/reward/window_progress.hpp>

#include "conforms.hpp"
#include "judge_reference.hpp"

namespace conformance::turn_policies_cases {
namespace {

using namespace reference;

auto control() {
  return pipeline(reward::window_progress{}, calibrate::potential_shaping{0.9},
                  calibrate::return_scale{.gamma = 0.9, .clip = 1}, advantage::gae{0.9, 0.5});
}

table control(const rollouts& rows) {
  return episodic_gae(rows, scaled(rows, shaped(rows, window_rewards(rows), 0.9), 0.9, 1), 0.9,
                      0.5);
}

}  // namespace

#define TURNS                                                                                  \
  column::progress = data.by_turn(&rollout::progress),                                         \
  column::safe = data.by_turn(&rollout::safe), column::healthy = data.by_turn(&rollout::safe), \
  column::turn_begin = data.by_turn(&rollout::turn_begin),                                     \
  column::turn_end = data.by_turn(&rollout::turn_end)
#define ENDS                                                \
  column::terminated = data.by_token(&rollout::terminated), \
  column::truncated = data.by_token(&rollout::truncated),   \
  column::next_values = data.by_token(&rollout::next_values)

// clang-format off
CONFORMS(pipeline(advantage::turns{}, advantage::onto_tokens{}), turns(rows, false), TURNS)
CONFORMS(pipeline(advantage::turn_returns{advantage::gate_gains_and_losses{}}, advantage::onto_tokens{}), turns(rows, true, true), TURNS, column::turn_rewards = data.by_turn(&rollout::turn_rewards))
CONFORMS(pipeline(advantage::gae{0.99, 0.95}), episodic_gae(rows, token_rewards(rows), 0.99, 0.95), ENDS)
CONFORMS(control(), control(rows), TURNS, ENDS, column::potential = data.by_token(&rollout::logprobs), column::next_potential = data.by_token(&rollout::entropy))
// clang-format on

}  // namespace conformance::turn_policies_cases
