// Input that would give a wrong number is refused, and sound input that is like it is not.
#include <random>

#include <calibrant/advantage/broadcast.hpp>
#include <calibrant/advantage/decoupled.hpp>
#include <calibrant/advantage/gae.hpp>
#include <calibrant/advantage/onto_tokens.hpp>
#include <calibrant/calibrate/adaptive_level.hpp>
#include <calibrant/calibrate/conformal.hpp>
#include <calibrant/calibrate/per_rollout.hpp>
#include <calibrant/calibrate/potential_shaping.hpp>
#include <calibrant/calibrate/return_scale.hpp>
#include <calibrant/calibrate/verifier_veto.hpp>
#include <calibrant/filter/rewards_differ.hpp>
#include <calibrant/loss.hpp>
#include <calibrant/objective/ppo.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/reward/kl_penalty.hpp>
#include <calibrant/reward/sum.hpp>
#include <calibrant/reward/teacher_logprob.hpp>

#include "harness.hpp"

namespace conformance::refusals_cases {
namespace {

template <class T = float>
array_of<T> one_row(test_rig& rig, const numbers& values) {
  return rig.put<T>(values, {1, values.size()});
}

diagnostics teach(test_rig& rig, const numbers& student, const numbers& teacher,
                  std::size_t rows = 1) {
  const dimensions shape{rows, student.size() / rows};
  const batch data(column::logprobs = rig.put<float>(student, shape),
                   column::teacher_logprobs = rig.put<float>(teacher, shape));
  return pipeline(reward::teacher_logprob{})(rig.on, data, rig.blank<float>(shape)).get();
}

/// Most tokens are likely, and a few are not, as in text.
numbers logprobs(std::size_t count, unsigned seed) {
  std::mt19937 engine(seed);
  numbers values(count);
  for (double& value : values) value = -8 * std::pow(static_cast<double>(engine()) * 0x1p-32, 3);
  return values;
}

numbers moved(numbers values, int by) {
  std::rotate(values.begin(), by > 0 ? values.end() - by : values.begin() - by, values.end());
  return values;
}

/// A user's policy may still warn.
struct doubts_high_rewards {
  using reports = notes<note::warning<"high", "is that a percentage?">>;

  CALIBRANT_HOST_DEVICE static double calibrate(double reward, bool& high) {
    high = reward > 1;
    return reward;
  }
};

}  // namespace

CASE("a negative mask is refused wherever it lies, and any positive one counts as 1") {
  const auto spread = [&](const numbers& mask) {
    const auto advantages = rig.blank<float>({1, mask.size()});
    const batch data(column::reward = rig.put<float>({2}), column::mask = one_row<int>(rig, mask));
    pipeline(advantage::broadcast{})(rig.on, data, advantages).get();
    return rig.get(advantages);
  };
  expect_equal(spread({1, 256, 0}), {2, 2, 0});
  for (const std::size_t at : {1U, 300U, 4999U}) {
    numbers mask(5000, 1);
    mask[at] = -100;
    expect_error(detail::message("mask, rollout 0, token ", at, ": is negative"),
                 [&] { spread(mask); });
  }
}

CASE("probabilities and logits are not taken for log-probs beside a teacher") {
  expect_error("teacher_logprobs, rollout 0, token 0:", [&] {
    teach(rig, {-0.5, -1}, {0.9, 0.2});
  });
  expect_error("logprobs, rollout 0, token 1: is above 0", [&] { teach(rig, {0, 7.5}, {-1, -1}); });
  expect_equal({teach(rig, {9e-4, -1}, {9e-4, -1})["clipped_tokens"]}, {0});
}

CASE("a teacher that is one token out of line is refused") {
  const std::string words = "teacher_logprobs: fits `logprobs` far better when moved";
  const numbers few = logprobs(100, 1);
  for (const int by : {-1, 1}) expect_error(words, [&] { teach(rig, few, moved(few, by)); });

  // This one doubts the same tokens, but three times as much, and has doubts of its own.
  const numbers student = logprobs(1024, 2);
  numbers teacher = logprobs(1024, 3);
  for (std::size_t t = 0; t < teacher.size(); ++t) teacher[t] = teacher[t] / 4 + 3 * student[t];
  teach(rig, student, teacher, 16);
  for (const int by : {-1, 1})
    expect_error(words, [&] { teach(rig, student, moved(teacher, by), 16); });
}

CASE("a shifted copy is refused even if a template puts every rollout's dips at the same place") {
  numbers student;
  for (int row = 0; row < 32; ++row)
    student.insert(student.end(), {-0.01, -0.01, -1 - 0.1 * row, -0.01, -0.01});
  teach(rig, student, student, 32);
  for (const int by : {-1, 1})
    expect_error("teacher_logprobs: fits `logprobs` far better when moved",
                 [&] { teach(rig, student, moved(student, by), 32); });
}

CASE("chance, repeated rollouts and text that alternates are not taken for a shift") {
  for (unsigned seed = 0; seed < 20; ++seed)
    teach(rig, logprobs(512, seed), logprobs(512, 100 + seed), 1U << seed % 6);
  numbers student;
  numbers teacher;
  for (int row = 0; row < 64; ++row) {
    student.insert(student.end(), {-0.1, -4, -0.2, -0.3});
    teacher.insert(teacher.end(), {-0.1, -0.2, -4, -0.3});
  }
  teach(rig, student, teacher, 64);
  for (std::size_t t = 0; t < student.size(); ++t) {
    student[t] = t % 2 == 0 ? -1 : -5;
    teacher[t] = -6 - student[t];
  }
  expect_equal({teach(rig, student, teacher)["clipped_tokens"]}, {0});
}

CASE("what lies under the mask cannot make a shift") {
  const numbers student = logprobs(400, 4);
  numbers teacher = moved(student, 1);
  numbers mask(400, 0);
  for (std::size_t t = 0; t < 10; ++t) {
    teacher[t] = student[t];
    mask[t] = 1;
  }
  const batch data(column::logprobs = one_row(rig, student),
                   column::teacher_logprobs = one_row(rig, teacher),
                   column::mask = one_row<char>(rig, mask));
  const auto rewards = rig.blank<float>({1, 400});
  pipeline(reward::teacher_logprob{})(rig.on, data, rewards).get();
  expect_equal(rig.get(rewards), numbers(400, 0));
}

CASE("a log-prob above 0 is refused, unless the actions are continuous") {
  const auto output = rig.blank<float>({1, 1});
  const auto penalise = [&](double policy, double reference, bool continuous = false) {
    const batch data(column::logprobs = one_row(rig, {policy}),
                     column::ref_policy_logprobs = one_row(rig, {reference}));
    pipeline(reward::kl_penalty{1, continuous})(rig.on, data, output).get();
    return rig.get(output);
  };
  expect_near(penalise(9e-4, -1), {-1.0009});
  expect_error("logprobs, rollout 0, token 0: is above 0", [&] { penalise(12, -1); });
  expect_error("ref_policy_logprobs, rollout 0, token 0: is above 0", [&] { penalise(-1, 0.9); });
  expect_equal(penalise(12, 2, true), {-10});

  const auto train = [&](double now, double old, const objective::loss_settings& settings) {
    const batch data(column::logprobs = one_row(rig, {now}),
                     column::old_logprobs = one_row(rig, {old}),
                     column::advantage = rig.put<float>({2}));
    objective::aggregated{objective::ppo{}, settings}(rig.on, data, output).get();
    return rig.get(output);
  };
  expect_error("old_logprobs, rollout 0, token 0: is above 0", [&] { train(-1, 0.4, {}); });
  expect_equal(train(1.5, 1.5, {.continuous_actions = true}), {-2});
  expect_error<error>("the settings of sampler weights need",
                      [&] { train(-1, -1, {.sampler_cap = 3}); });
}

CASE("an episode's end under the mask is refused, unless nothing is lost") {
  const auto advantages = rig.blank<float>({1, 3});
  const auto run = [&](const numbers& mask, const numbers& terminated, const numbers& truncated,
                       bool padding = false) {
    const batch data(column::token_rewards = one_row(rig, {1, 0, mask[2]}),
                     column::mask = one_row<char>(rig, mask),
                     column::terminated = one_row(rig, terminated),
                     column::truncated = one_row(rig, truncated));
    pipeline(advantage::discounted_return{})(rig.on, data.with({.masked_is_padding = padding}),
                                             advantages)
        .get();
    return rig.get(advantages);
  };
  const numbers none(3, 0);
  expect_error("terminated, rollout 0, token 1: is set under the mask", [&] {
    run({1, 0, 1}, {0, 1, 0}, none);
  });
  expect_error("truncated, rollout 0, token 1: is set under the mask", [&] {
    run({1, 0, 1}, none, {0, 1, 0});
  });
  expect_equal(run({1, 0, 1}, {0, 1, 0}, none, true), {2, 0, 1});
  expect_equal(run({1, 0, 1}, {1, 1, 0}, none), {1, 0, 1});
  expect_equal(run({1, 0, 0}, {0, 1, 1}, none), {1, 0, 0});
}

CASE("a reward under the mask is refused, unless it is 0, no number or padding") {
  const auto run = [&](const numbers& rewards, const numbers& mask, bool padding = false) {
    const batch data(column::token_rewards = one_row(rig, rewards),
                     column::mask = one_row<char>(rig, mask));
    const auto returns = rig.blank<float>({1, mask.size()});
    pipeline(advantage::discounted_return{0.5})(rig.on, data.with({.masked_is_padding = padding}),
                                                returns)
        .get();
    return rig.get(returns);
  };
  expect_error("token_rewards, rollout 0, token 3: is not 0 under the mask", [&] {
    run({0, 0, 0, 1}, {1, 1, 1, 0});
  });
  expect_equal(run({0, 1, 7}, {1, 1, 0}, true), {0.5, 1, 0});
  expect_equal(run({1, 0, nan, -inf}, {1, 0, 0, 0}), {1, 0, 0, 0});
  numbers mask(5000, 1);
  mask[4100] = mask[4999] = 0;
  expect_error("token_rewards, rollout 0, token 4100:", [&] { run(numbers(5000, -1), mask); });

  const batch turns(column::turn_rewards = one_row(rig, {1, 5}),
                    column::turn_mask = one_row<char>(rig, {1, 0}));
  const auto total = rig.blank<float>({1});
  const pipeline add(calibrate::turn_sum{});
  expect_error("turn_rewards, rollout 0, turn 1: is not 0",
               [&] { add(rig.on, turns, total).get(); });
  add(rig.on, turns.with({.masked_is_padding = true}), total).get();
  expect_equal(rig.get(total), {1});
}

CASE("a reward or a label that no stage reads is refused, and another spare column is not") {
  const auto advantages = rig.blank<float>({1, 2});
  const auto run = [&](auto spare) {
    const batch data(column::token_rewards = one_row(rig, {-0.1, -0.1}), spare);
    pipeline(advantage::discounted_return{})(rig.on, data, advantages).get();
  };
  expect_error<error>("no stage reads `reward`",
                      [&] { run(column::reward = rig.put<float>({1})); });
  expect_error<error>("no stage reads `label`", [&] { run(column::label = rig.put<float>({1})); });
  expect_equal(rig.get(advantages), {rig.untouched, rig.untouched});
  run(column::length = rig.put<float>({2}));
  expect_near(rig.get(advantages), {-0.2, -0.1});
}

CASE("a batch in which every rollout has its own id is refused, and some lone groups are not") {
  const auto run = [&](const numbers& ids, const numbers& rewards, const auto&... stages) {
    const group_index groups(rig.on, rig.put<int>(ids));
    return pipeline(stages...)(rig.on, batch(groups, column::reward = rig.put<float>(rewards)),
                               rig.blank<float>({ids.size()}))
        .get();
  };
  const std::string words = "groups: every rollout has an id of its own";
  expect_error(words, [&] { run({1, 2, 3}, {1, 0, 1}, advantage::grpo{}); });
  expect_error(words, [&] { run({1, 2, 3}, {1, 0, 1}, filter::rewards_differ{}); });
  expect_equal({run({1, 2, 3}, {1, 0, 1}, advantage::grpo::verl())["lone_groups"]}, {1});
  expect_equal({run({1, 2, 3, 4, 4}, {1, 0, 1, 1, 1}, advantage::grpo{})["lone_groups"]}, {0.75});
  const diagnostics half = run({1, 1, 2, 2}, {1, 1, 0, nan}, advantage::grpo{});
  expect_equal({half["lone_groups"], half["flat_groups"]}, {0.5, 0.5});
}

CASE("a calibration set that is too small for its alpha says how many scores it needs") {
  const auto make = [&](std::size_t size, miscoverage alpha) {
    calibrate::conformal(rig.on, fit::calibration_set::from_scores(numbers(size, 0.1)), {alpha});
  };
  expect_error<error>("the calibration set has 4 scores, but an alpha of 0.1 needs 9",
                      [&] { make(4, 0.1); });
  expect_error<error>("the calibration set has 98 scores, but an alpha of 0.01 needs 99",
                      [&] { make(98, 0.01); });
  make(9, 0.1);
  make(9, calibrate::adaptive_level(0.01).alpha());
  expect_error("prediction, rollout 1: is outside", [] {
    fit::calibration_set(numbers{1.1, 7}, numbers{1, 1});
  });
}

CASE("stages that discount must have one gamma") {
  const std::string words = "rewards that are shaped or scaled for a gamma of 0.99 meet a stage";
  const calibrate::potential_shaping shaping{};
  expect_error<error>(words, [&] { pipeline(shaping, advantage::discounted_return{}); });
  expect_error<error>(words, [&] { pipeline(shaping, calibrate::token_sum{}); });
  expect_error<error>(words, [&] { pipeline(shaping, calibrate::return_scale{.gamma = 0.9}); });
  expect_error<error>(words, [&] {
    pipeline(reward::sum(reward::outcome{}, reward::weighted(2, shaping)), advantage::gae{});
  });
  pipeline(shaping, calibrate::return_scale{}, advantage::gae{.gamma = 0.99F});
}

CASE("the veto needs a passing reward, unless rewards are 0 and 1") {
  const auto vetoed = rig.blank<double>({2, 1});
  const auto run = [&](const numbers& rewards, double passing) {
    const batch data(column::reward = rig.put<double>(rewards),
                     column::token_rewards = rig.put<double>({-1, -1}, {2, 1}));
    pipeline(calibrate::verifier_veto{passing})(rig.on, data, vetoed).get();
    return rig.get(vetoed);
  };
  const double nearly_one = 0.7 + 0.2 + 0.1;
  for (const numbers& rewards : {numbers{0.9, 0}, numbers{nearly_one, 0}, numbers{10, 1}})
    expect_error("reward, rollout 0, token 0: is neither 0 nor 1", [&] { run(rewards, nan); });
  expect_equal(run({1, nan}, nan), {0, nan});
  expect_equal(run({nearly_one, 0.999}, 1), {0, -1});
}

CASE("a turn with no unmasked token is refused if unmasked tokens lie in no turn") {
  const auto advantages = rig.blank<float>({1, 4});
  const auto run = [&](const numbers& mask) {
    const batch data(
        column::turn_rewards = one_row(rig, {1, 2}), column::mask = one_row<char>(rig, mask),
        column::turn_begin = one_row(rig, {0, 2}), column::turn_end = one_row(rig, {1, 3}));
    pipeline(advantage::onto_tokens{})(rig.on, data, advantages).get();
    return rig.get(advantages);
  };
  expect_error("turn_begin, rollout 0, turn 1: and turn_end hold no unmasked token", [&] {
    run({1, 0, 0, 1});
  });
  expect_equal(run({1, 0, 0, 0}), {1, 0, 0, 0});
  expect_equal(run({1, 1, 1, 1}), {1, 0, 2, 0});
}

CASE("a policy of the user's own can warn") {
  const auto warnings = [&](double reward) {
    const batch data(column::reward = rig.put<float>({reward}));
    return pipeline(doubts_high_rewards{})(rig.on, data, rig.blank<float>({1})).get().warnings();
  };
  expect(warnings(1).empty(), "it warned of sound input");
  expect(warnings(50) == std::vector<std::string>{"high: is that a percentage?"},
         "it did not warn");
}

CASE("scratch memory can be released, and the back end goes on") {
  teach(rig, {-1}, {-1});
  expect(rig.on.scratch_bytes() > 0, "the call took no scratch memory");
  rig.on.release_scratch();
  expect(rig.on.scratch_bytes() == 0, "some is still held");
  expect_equal({teach(rig, {-1, -1}, {-9, -1})["clipped_tokens"]}, {0.5});
}

}  // namespace conformance::refusals_cases
