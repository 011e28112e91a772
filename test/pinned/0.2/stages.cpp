// A user of release 0.2: the stages that it adds, and the ways in which stages now compose.
#include <calibrant/advantage/max_rl.hpp>
#include <calibrant/advantage/vtrace.hpp>
#include <calibrant/calibrant.hpp>
#include <calibrant/calibrate/overlong_penalty.hpp>
#include <calibrant/calibrate/per_rollout.hpp>
#include <calibrant/calibrate/sharp_confidence.hpp>
#include <calibrant/calibrate/verifier_veto.hpp>
#include <calibrant/config.hpp>
#include <calibrant/core/executor.hpp>
#include <calibrant/core/isa.hpp>
#include <calibrant/fit/log_odds_line.hpp>
#include <calibrant/reward/kl_penalty.hpp>
#include <calibrant/reward/sum.hpp>
#include <calibrant/version.hpp>

#include "../0.1/near.hpp"

using namespace calibrant;

static_assert(CALIBRANT_VERSION >= 200 && back_end<backend::cpu>);
constexpr int version[]{CALIBRANT_VERSION_MAJOR, CALIBRANT_VERSION_MINOR, CALIBRANT_VERSION_PATCH};
static_assert(CALIBRANT_VERSION == version[0] * 10000 + version[1] * 100 + version[2]);
static_assert(token_reducer<calibrate::token_sum> && token_reducer<calibrate::token_mean> &&
              turn_reducer<calibrate::turn_sum>);

namespace {

const numbers won{1, 0};

void use_rollouts(backend::cpu& on) {
  const group_index groups(on, std::vector{0, 0});
  const numbers judged{0.8, 0.4}, lengths{10, 95};
  numbers got(2), rewards(2);

  const calibrate::reliability_product trust(calibrate::discrimination{});
  const pipeline trusted(reward::judged{}, trust.against(reward::outcome{}));
  const pipeline mixed(
      reward::sum(reward::outcome{.range = {0, 1}}, reward::weighted(0.5, trusted)),
      calibrate::overlong_penalty{.limit = 100, .buffer = 10, .factor = 0.2},
      advantage::max_rl{.epsilon = 0});
  const batch data(groups, column::reward = won, column::judge = judged, column::length = lengths);
  const diagnostics stats = mixed(on, data, got, output::reward = rewards).get();
  near(rewards, {1.4, 0.1});
  near(got, {0.65 / 0.75, -0.65 / 0.75});
  near({stats["overlong_rollouts"], stats["discrimination"], stats["lone_groups"]}, {0.5, 1, 0});
  near({static_cast<double>(stats.warnings().size())}, {0});

  const std::vector offsets{0, 1, 2};
  pipeline(reward::given_turns{}, calibrate::turn_mean{})(
      on, batch(column::turn_offsets = offsets, column::turn_rewards = judged), got)
      .get();
  near(got, judged);
}

void use_tokens(backend::cpu& on) {
  const std::vector offsets{0, 2};
  const numbers now{-1, -1}, before{-1 + std::log(2.0), -1}, values{1, 2};
  numbers got(2), targets(2);

  // The rewards are log 2 and 0, and the ratios are 1/2 and 1.
  const pipeline off_policy(reward::kl_penalty{.weight = 1},
                            advantage::vtrace{.gamma = 0.5, .rho_cap = 1, .c_cap = 1});
  const batch data(column::offsets = offsets, column::logprobs = now, column::old_logprobs = before,
                   column::ref_policy_logprobs = before, column::values = values);
  near({off_policy(on, data, got, output::returns = targets).get()["kl"]}, {-0.347});
  near(got, {-0.153, -2});
  near(targets, {0.847, 0});
}

/// The teacher blames one token of each rollout, and is in doubt about the second.
void use_teacher_trust(backend::cpu& on) {
  const std::vector offsets{0, 1, 2};
  const numbers blame{-1, -1}, entropy{0, 0.5 * std::log(4.0)};
  numbers got(2);
  const pipeline trusted(
      reward::given_tokens{}, calibrate::verifier_veto{.passing_reward = 1},
      calibrate::reliability_product(calibrate::sharp_confidence{.entropy_scale = 0.5}));
  const batch data(column::offsets = offsets, column::token_rewards = blame, column::reward = won,
                   column::teacher_entropy = entropy);
  trusted(on, data, got).get();
  near(got, {0, -0.25});
}

/// Two steps of two environments, in 16 bits. The second environment ends after its first step.
void use_buffers(backend::cpu& on) {
  const std::vector rewards(4, bfloat16(1));
  const bool ended[]{false, true, false, false};
  std::vector<float> got(4);
  const batch data(column::token_rewards = view(rewards.data(), {2, 2}, {1, 2}),
                   column::terminated = view(&ended[0], {2, 2}, {1, 2}));
  pipeline(advantage::discounted_return{.gamma = 0.5})(on, data, view(got.data(), {2, 2}, {1, 2}))
      .get();
  near({got.begin(), got.end()}, {1.5, 1, 1, 1});
}

void use_settings() {
  const advantage::gae split{.gamma = 1, .lambda = 0.5, .returns_lambda = 1};
  const advantage::gae_by_row by_row{.gamma = 1, .returns_lambda = 1};
  const advantage::length_adaptive_gae by_length{.gamma = 1, .alpha = 0.05};
  static_cast<void>(pipeline(split));
  static_cast<void>(pipeline(filter::rewards_differ{}, reward::given_tokens{}, by_row));
  static_cast<void>(pipeline(reward::outcome{}, by_length));
  static_cast<void>(pipeline(reward::judged{}, advantage::reshaped(recipes::rlpr())));
  static_cast<void>(pipeline(reward::teacher_logprob{},
                             calibrate::reliability_product(calibrate::confidence{}).trust()));
  static_cast<void>(pipeline(reward::rubric({1, -0.5})));
  static_assert(batch_has<decltype(batch(column::row_lambda = won)), column::row_lambda>);

  near({fit::log_odds_line{.slope = 2, .intercept = 0, .margin = 1e-4}.calibrate(0.75)}, {0.9});
  const numbers lower{0.25}, upper{0.5}, reward{1};
  near({fit::calibration_set::from_intervals(lower, upper, reward, {0, 2}).scores()[0]}, {0.25});
}

}  // namespace

int main() {
  backend::cpu on;
  use_rollouts(on);
  use_tokens(on);
  use_teacher_trust(on);
  use_buffers(on);
  use_settings();
  on.release_scratch();
  near({static_cast<double>(on.scratch_bytes())}, {0});
}
