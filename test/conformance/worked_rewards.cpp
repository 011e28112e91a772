// Rewards that are missing, negative, equal but for rounding or given by turn, worked by hand.
#include <calibrant/advantage/onto_tokens.hpp>
#include <calibrant/advantage/remax.hpp>
#include <calibrant/calibrate/length_term.hpp>
#include <calibrant/calibrate/per_rollout.hpp>
#include <calibrant/filter/rewards_differ.hpp>
#include <calibrant/recipes/trac.hpp>
#include <calibrant/recipes/whitened.hpp>
#include <calibrant/reward/judged_outcome.hpp>
#include <calibrant/reward/rubric.hpp>
#include <calibrant/reward/sum.hpp>

#include "harness.hpp"

namespace conformance::worked_rewards_cases {

CASE("a missing reward stays out of whitening, and gets 0") {
  const group_index groups(rig.on, fixed_groups{3, 3});
  const batch data(groups, column::reward = rig.put<float>({nan, 1, 0}),
                   column::mask = rig.put<char>({1, 1, 1, 0, 1, 1}, {3, 2}));
  const auto advantages = rig.blank<float>({3, 2});
  const auto missing = rig.blank<char>({3});
  recipes::reinforce_plus_plus_baseline()(rig.on, data, advantages, output::missing = missing)
      .get();
  expect_near(rig.get(advantages), {0, 0, 1.154701, 0, -0.577350, -0.577350});
  expect_equal(rig.get(missing), {1, 0, 0});
}

CASE("a missing token reward makes its rollout missing in a sum and a scan, but not in a mean") {
  const auto rewards = column::token_rewards = rig.put<float>({0, nan, 3, 0, 0, 1}, {2, 3});
  const auto advantages = rig.blank<float>({2, 3});
  const auto returns = rig.blank<float>({2, 3});
  const auto by_row = rig.blank<float>({2});
  const batch data(rewards, column::values = rig.put<float>(numbers(6, 0.5), {2, 3}));
  pipeline(advantage::gae{})(rig.on, data, advantages, output::returns = returns,
                             output::missing = by_row)
      .get();
  expect_equal(rig.get(advantages), {0, 0, 0, 0.5, 0.5, 0.5});
  expect_equal(rig.get(returns), {0.5, 0.5, 0.5, 1, 1, 1});
  expect_equal(rig.get(by_row), {1, 0});
  pipeline(calibrate::token_sum{})(rig.on, data, by_row).get();
  expect_equal(rig.get(by_row), {nan, 1});
  pipeline(calibrate::token_mean{})(rig.on, data, by_row).get();
  expect_near(rig.get(by_row), {1.5, 1.0 / 3});
}

CASE("a rollout whose greedy baseline failed is missing") {
  const batch data(column::token_rewards = rig.put<float>({1, 1}, {2, 1}),
                   column::greedy_reward = rig.put<float>({nan, 0.25}));
  const auto advantages = rig.blank<float>({2, 1});
  pipeline(advantage::remax{})(rig.on, data, advantages).get();
  expect_equal(rig.get(advantages), {0, 0.75});
}

CASE("a rollout with no reward learns nothing from a teacher, and stays out of whitening") {
  const group_index groups(rig.on, fixed_groups{3, 3});
  const batch data(groups, column::reward = rig.put<float>({nan, 1, 0}),
                   column::token_rewards = rig.put<float>({9, 1, nan}, {3, 1}));
  const auto advantages = rig.blank<float>({3, 1});
  const advantage::reshaped hinted(advantage::dr_grpo{}, {.beta = 1});
  pipeline{hinted}(rig.on, data, advantages).get();
  expect_equal(rig.get(advantages), {0, 1.5, -0.5});
  pipeline(hinted, advantage::whiten{})(rig.on, data, advantages).get();
  expect_near(rig.get(advantages), {0, 0.707107, -0.707107});
}

CASE("a rollout whose partner failed is no lone rollout") {
  const group_index groups(rig.on, rig.put<int>({0, 0, 1}));
  const auto advantages = rig.blank<float>({3});
  pipeline(advantage::grpo::verl())(
      rig.on, batch(groups, column::reward = rig.put<float>({1, nan, 2})), advantages)
      .get();
  expect_near(rig.get(advantages), {0, 0, 1.999998});
}

CASE("a turn's reward is paid once, at its last unmasked token") {
  const auto output = rig.blank<float>({1, 6});
  const auto run = [&](const numbers& rewards, const auto&... stages) {
    const batch data(column::turn_rewards = rig.put<float>(rewards, {1, 2}),
                     column::turn_begin = rig.put<int>({0, 3}, {1, 2}),
                     column::turn_end = rig.put<int>({3, 6}, {1, 2}),
                     column::mask = rig.put<char>({1, 1, 0, 1, 1, 1}, {1, 6}));
    pipeline(stages...)(rig.on, data, output).get();
    return rig.get(output);
  };
  const pipeline onto(reward::given_turns{}, advantage::onto_tokens{});
  expect_equal(run({0, 1}, onto, advantage::discounted_return{}), {1, 1, 0, 1, 1, 1});
  expect_equal(run({nan, 1}, onto, advantage::discounted_return{}), numbers(6, 0));
  expect_equal(run({2, 1}, reward::weighted(1, onto)), {0, 2, 0, 0, 0, 1});
  expect_equal(run({nan, 1}, reward::weighted(1, onto)), {nan, nan, 0, 0, 0, 1});
  expect_equal(run({2, 1}, onto), {2, 2, 0, 1, 1, 1});
}

CASE("rewards that differ only by their type's rounding are flat") {
  const group_index groups(rig.on, fixed_groups{2, 2});
  const auto output = rig.blank<double>({2});
  const auto run = [&](const auto& rewards, batch_settings settings, const auto& stage) {
    pipeline{stage}(rig.on, batch(groups, column::reward = rewards).with(settings), output).get();
    return rig.get(output);
  };
  const numbers sums{1.1F + 2.2F + 3.3F + 0.7F, std::nextafter(1.1F + 2.2F + 3.3F + 0.7F, 0.0F)};
  const advantage::grpo exact{.epsilon = 0};
  expect_equal(run(rig.put<float>(sums), {}, exact), {0, 0});
  expect_equal(run(rig.put<float>(sums), {}, advantage::dr_grpo{}), {0, 0});
  expect_equal(run(rig.put<float>(sums), {}, filter::rewards_differ{}), {nan, nan});
  expect_equal(run(rig.put<double>(sums), {.rounded_to_float = true}, exact), {0, 0});
  expect_equal(run(rig.put<double>({0.1 + 0.2, 0.3}), {}, exact), {0, 0});
  expect_near(run(rig.put<double>(sums), {}, exact), {0.707107, -0.707107});
  expect_near(run(rig.put<float>({7.3001, 7.3}), {}, exact), {0.707107, -0.707107});
}

CASE("no gate and no length term raises a reward") {
  const auto rewards = rig.blank<double>({3});
  const batch data(column::reward = rig.put<float>({-1, -1, 1}),
                   column::genuine = rig.put<float>({1, 0.125, 0.125}),
                   column::process = rig.put<float>({1, 1, 1}),
                   column::scores = rig.put<float>({0, 0, 0}, {3, 1}),
                   column::length = rig.put<float>({0, 30, 30}));
  pipeline(reward::gated{})(rig.on, data, rewards).get();
  expect_equal(rig.get(rewards), {-1, -1, 0.125});
  pipeline(reward::rubric({1}))(rig.on, data, rewards).get();
  expect_equal(rig.get(rewards), {-1, -1, 0.25});
  pipeline(calibrate::length_term{0, 10})(rig.on, data, rewards).get();
  expect_equal(rig.get(rewards), {-1, -1, 0.25});
}

CASE("a negative weight is a penalty, which no gate softens") {
  const auto rewards = rig.blank<double>({2});
  const auto scores = rig.put<float>({1, 1, 1, 0.5}, {2, 2});
  const batch data(column::reward = rig.put<float>({0, 0}), column::scores = scores,
                   column::genuine = rig.put<float>({1, 0.125}),
                   column::process = rig.put<float>({1, 1}));
  pipeline(reward::rubric({2, -1}))(rig.on, data, rewards).get();
  expect_equal(rig.get(rewards), {1, 0.25 * 2 - 0.5});
  const group_index groups(rig.on, fixed_groups{2, 2});
  pipeline(advantage::decoupled({2, -1}, {0}))(rig.on, batch(groups, column::reward_parts = scores),
                                               rewards)
      .get();
  expect_near(rig.get(rewards), {-std::sqrt(0.5), std::sqrt(0.5)});
}

CASE("each row may have its own rubric, and needs no other column") {
  const auto rewards = rig.blank<double>({2});
  const auto scores = column::scores = rig.put<float>({1, 0, 1, 1, 1, nan}, {2, 3});
  const batch data(scores, column::score_weights = rig.put<float>({5, 1, -2, 2, 3, 0}, {2, 3}));
  pipeline(reward::rubric{})(rig.on, data, rewards).get();
  expect_equal(rig.get(rewards), {3, 5});
  expect_error<error>("the rubric has weights, and the batch has score_weights", [&] {
    pipeline(reward::rubric({1, 1, 1}))(rig.on, data, rewards).get();
  });
  const batch narrow(scores, column::score_weights = rig.put<float>({1, 1}, {2, 1}));
  expect_error<error>("score_weights has 1 values a rollout, but scores has 3",
                      [&] { pipeline(reward::rubric{})(rig.on, narrow, rewards).get(); });
}

}  // namespace conformance::worked_rewards_cases
