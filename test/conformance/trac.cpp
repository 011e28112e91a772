// TRAC: its worked values, its laws, and the data that it refuses.
#include <calibrant/recipes/trac.hpp>

#include "harness.hpp"

namespace conformance::trac_cases {
namespace {

/// One group of two rollouts with two tokens each.
struct example {
  numbers reward{1, 0};
  numbers pass_rate{0.75, 0.75};
  numbers student{-1, -2, -0.5, -0.5};
  numbers teacher{-0.5, -1, -0.5, -8};
  numbers entropy{0, 1, 0.5, 0};
  numbers offsets{0, 2, 4};
  double beta = 0.1;
};

struct outcome {
  numbers advantages;
  diagnostics stats;
};

outcome run(test_rig& rig, const example& given, array_of<float> advantages = {}) {
  const auto rows = static_cast<index_t>(given.reward.size());
  const group_index groups(rig.on, fixed_groups{rows, rows});
  if (advantages.data() == nullptr) advantages = rig.blank<float>({given.student.size()});
  const batch data(groups, column::offsets = rig.put<int>(given.offsets),
                   column::reward = rig.put<float>(given.reward),
                   column::teacher_pass_rate = rig.put<float>(given.pass_rate),
                   column::logprobs = rig.put<float>(given.student),
                   column::teacher_logprobs = rig.put<float>(given.teacher),
                   column::teacher_entropy = rig.put<float>(given.entropy));
  const diagnostics stats = recipes::trac({.beta = given.beta})(rig.on, data, advantages).get();
  return {rig.get(advantages), stats};
}

constexpr double grpo = 0.707106;

}  // namespace

CASE("TRAC gives the worked values and diagnostics") {
  const auto [advantages, stats] = run(rig, {});
  expect_near(advantages, {0.744606, 0.734697, -0.707106, -1.082106});
  expect_near({stats["expertise"], stats["discrimination"], stats["confidence"],
               stats["clipped_tokens"], stats["missing_token_rewards"], stats["flat_groups"]},
              {0.75, 1, (2 + std::exp(-1) + std::exp(-0.5)) / 4, 0.25, 0, 0});
}

CASE("TRAC is GRPO when beta or any factor is 0") {
  const numbers plain = run(rig, {.beta = 0}).advantages;
  expect_near(plain, {grpo, grpo, -grpo, -grpo});
  expect_equal(run(rig, {.pass_rate = {0, 0}}).advantages, plain);
  expect_equal(run(rig, {.entropy = {200, 200, 200, 200}}).advantages, plain);
  expect_equal(run(rig, {.teacher = {-9, -9, 0, 0}}).advantages, plain);
}

CASE("a flat group keeps its teacher term, and a rollout without a reward gets 0") {
  const numbers term{0.0375, 0.027591, 0, -0.375};
  expect_near(run(rig, {.reward = {0, 0}}).advantages, term);
  expect_near(run(rig, {.reward = {1, nan}}).advantages, {term[0], term[1], 0, 0});
}

CASE("a teacher log-prob of -inf is clipped, and a missing one is left out") {
  expect_near(run(rig, {.teacher = {-0.5, -1, -0.5, -inf}}).advantages,
              {0.744606, 0.734697, -0.707106, -1.082106});
  const auto [advantages, stats] =
      run(rig, {.teacher = {nan, -1, -0.5, -8}, .entropy = {nan, 1, 0.5, 0}});
  expect_near(advantages, {grpo, 0.734697, -0.707106, -1.082106});
  expect_near({stats["missing_token_rewards"], stats["clipped_tokens"]}, {0.25, 1.0 / 3});
}

CASE("equal mean token rewards tie exactly, at any lengths") {
  const std::size_t tokens = 9001;
  const outcome got = run(rig, {.student = numbers(tokens, -0.3),
                                .teacher = numbers(tokens, 0),
                                .entropy = numbers(tokens, 0),
                                .offsets = {0, 8994, tokens}});
  expect_equal({got.stats["discrimination"]}, {0});
}

CASE("TRAC names the first bad value") {
  const auto refuses = [&](const example& given, const char* words, place where = {}) {
    expect_error(
        words, [&] { run(rig, given); }, where);
  };
  refuses({.student = {-1, -2, nan, -inf}},
          "logprobs, rollout 1, token 0: is NaN; expected a finite");
  refuses({.student = {-1, -inf, 0, 0}}, "logprobs, rollout 0, token 1: is -inf");
  refuses({.teacher = {0, 0, 0, inf}}, "teacher_logprobs, rollout 1, token 1: is +inf");
  refuses({.entropy = {0, nan, 0, 0}}, "teacher_entropy, rollout 0, token 1: is NaN");
  refuses({.entropy = {0, 0, -1, 0}}, "teacher_entropy, rollout 1, token 0: is out of range");
  refuses({.pass_rate = {1, 1.5}}, "teacher_pass_rate, rollout 1: is out of range");
  refuses({.pass_rate = {nan, 1}}, "teacher_pass_rate, rollout 0: is NaN");
  refuses({.reward = {1, inf}}, "reward, rollout 1: is +inf");

  example spread{.student = numbers(20000, -1),
                 .teacher = numbers(20000, -1),
                 .entropy = numbers(20000, 1),
                 .offsets = {0, 9000, 20000}};
  for (const std::size_t token : {19999U, 9000U, 8999U, 4999U}) spread.entropy[token] = inf;
  refuses(spread, "teacher_entropy, rollout 0, token 4999: is +inf");
}

CASE("broken offsets are named, and no token is touched") {
  const auto advantages = rig.blank<float>({4});
  const auto refuses = [&](const numbers& offsets, const char* words, place where = {}) {
    expect_error(
        words, [&] { run(rig, {.offsets = offsets}, advantages); }, where);
  };
  refuses({-1000000, 2, 4}, "offsets, entry 0: is not 0");
  refuses({0, 1000000, 4}, "offsets, entry 2: is below the entry before it");
  refuses({0, 2, 3}, "offsets, entry 2: is not the number of tokens");
  refuses({0, 2, 1000000}, "offsets, entry 2: is not the number of tokens");
  expect_equal(rig.get(advantages), numbers(4, test_rig::untouched));
}

}  // namespace conformance::trac_cases
