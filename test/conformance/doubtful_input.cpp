// Input that is refused for its kind, or is taken with a warning because part of it has no effect.
#include <calibrant/advantage/broadcast.hpp>
#include <calibrant/advantage/decoupled.hpp>
#include <calibrant/advantage/gae.hpp>
#include <calibrant/advantage/pass_at_k.hpp>
#include <calibrant/loss.hpp>
#include <calibrant/objective/ppo.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/reward/kl_penalty.hpp>
#include <calibrant/reward/rubric.hpp>
#include <calibrant/reward/teacher_logprob.hpp>

#include "harness.hpp"

namespace conformance::doubtful_input_cases {
namespace {

template <class T = float>
array_of<T> one_row(test_rig& rig, const numbers& values) {
  return rig.put<T>(values, {1, values.size()});
}

/// There must be just one, which starts with `words`, or none if that is empty.
void expect_warning(const diagnostics& stats, const std::string& words, place where = {}) {
  std::string all;
  for (const std::string& text : stats.warnings()) all += text + '\n';
  expect(stats.warnings().size() == (words.empty() ? 0U : 1U) && all.starts_with(words),
         "wanted \"" + words + "\", got \"" + all + '"', where);
}

diagnostics teach(test_rig& rig, const numbers& student, const numbers& teacher) {
  const batch data(column::logprobs = one_row(rig, student),
                   column::teacher_logprobs = one_row(rig, teacher));
  return pipeline(reward::teacher_logprob{})(rig.on, data, rig.blank<float>({1, student.size()}))
      .get();
}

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
  expect_warning(teach(rig, {9e-4, -1}, {9e-4, -1}), "");
}

CASE("a teacher that is one token out of line is reported") {
  const numbers student{-0.1, -4, -0.2, -3};
  expect_warning(teach(rig, student, {-2, -0.1, -4, -0.2}), "shifted_tokens: `teacher_logprobs`");
  expect_warning(teach(rig, student, {-4, -0.2, -3, -2}), "shifted_tokens");
  expect_warning(teach(rig, student, student), "");
  expect_warning(teach(rig, student, {-2, -2, -2, -2}), "");
}

CASE("a shift is reported for a teacher that is only like the student") {
  // Both doubt the same tokens, but the teacher ten times as much: no shift halves the gap.
  numbers student;
  numbers teacher;
  for (int t = 0; t < 200; ++t) {
    student.push_back(t * t % 7 < 2 ? -0.5 : -0.001);
    teacher.push_back(10 * student.back());
  }
  expect_warning(teach(rig, student, teacher), "");
  std::rotate(teacher.begin(), teacher.begin() + 1, teacher.end());
  expect_warning(teach(rig, student, teacher), "shifted_tokens");
}

CASE("what lies under the mask cannot make a shift") {
  numbers student;
  numbers teacher;
  numbers mask;
  for (int t = 0; t < 20; ++t) {
    student.insert(student.end(), {-1, -5});
    teacher.insert(teacher.end(), {-5, -1});
    mask.insert(mask.end(), {1, 0});
  }
  const batch data(column::logprobs = one_row(rig, student),
                   column::teacher_logprobs = one_row(rig, teacher),
                   column::mask = one_row<char>(rig, mask));
  expect_warning(pipeline(reward::teacher_logprob{})(rig.on, data, rig.blank<float>({1, 40})).get(),
                 "");
}

CASE("the KL penalty takes positive log-densities, with a warning") {
  const auto run = [&](double policy, double reference) {
    const batch data(column::logprobs = one_row(rig, {policy}),
                     column::ref_policy_logprobs = one_row(rig, {reference}));
    return pipeline(reward::kl_penalty{})(rig.on, data, rig.blank<float>({1, 1})).get();
  };
  expect_warning(run(9e-4, -1), "");
  expect_warning(run(12, -1), "positive_logprobs");
  expect_warning(run(-1, 0.9), "positive_logprobs");
}

CASE("an episode's end under the mask, or a row's last value that is overruled, is reported") {
  const auto advantages = rig.blank<float>({1, 3});
  const auto run = [&](const numbers& mask, const numbers& terminated, const numbers& truncated,
                       double bootstrap) {
    const batch data(
        column::token_rewards = one_row(rig, {1, 0, 1}), column::mask = one_row<char>(rig, mask),
        column::terminated = one_row(rig, terminated), column::truncated = one_row(rig, truncated),
        column::next_values = one_row(rig, {0, 0, 10}),
        column::bootstrap_value = rig.put<float>({bootstrap}));
    return pipeline(advantage::discounted_return{})(rig.on, data, advantages).get();
  };
  const numbers none(3, 0);
  const numbers all(3, 1);
  expect_warning(run({1, 0, 1}, {0, 1, 0}, none, 10), "masked_episode_ends");
  expect_warning(run({1, 0, 1}, none, {0, 1, 0}, 10), "masked_episode_ends");
  expect_warning(run({1, 0, 1}, {1, nan, 0}, none, 10), "");
  expect_warning(run(all, none, none, 10.005), "");
  expect_warning(run(all, none, none, 11), "unused_next_values");
  expect_warning(run(all, none, {0, 0, 1}, 50), "");
  expect_equal(rig.get(advantages), {12, 11, 11});
}

CASE("rewards on masked tokens are counted, unless they are 0 or no number") {
  const auto run = [&](const numbers& rewards, const numbers& mask) {
    const batch data(column::token_rewards = one_row(rig, rewards),
                     column::mask = one_row<char>(rig, mask));
    return pipeline(advantage::discounted_return{0.5})(rig.on, data,
                                                       rig.blank<float>({1, mask.size()}))
        .get();
  };
  expect_warning(run({0, 0, 1}, {1, 1, 0}), "masked_rewards: `token_rewards` is not 0");
  expect_warning(run({1, 0, nan, -inf}, {1, 0, 0, 0}), "");
  numbers mask(5000, 1);
  mask[0] = mask[700] = mask[4100] = mask[4999] = 0;
  expect_equal({run(numbers(5000, -1), mask)["masked_rewards"]}, {4});
}

CASE("a column that no stage reads is named") {
  const auto advantages = rig.blank<float>({1, 2});
  const batch data(column::token_rewards = one_row(rig, {-0.1, -0.1}),
                   column::values = one_row(rig, {0, 0}), column::reward = rig.put<float>({1}));
  expect_warning(pipeline(advantage::gae{})(rig.on, data, advantages).get(),
                 "unused_columns: no stage reads `reward`; reward::sum");
  expect_near(rig.get(advantages), {-0.2, -0.1});
}

CASE("groups of one are counted apart from flat ones") {
  const auto run = [&](const numbers& ids, const numbers& rewards, const auto& estimator) {
    const group_index groups(rig.on, rig.put<int>(ids));
    return pipeline(estimator)(rig.on, batch(groups, column::reward = rig.put<float>(rewards)),
                               rig.blank<float>({ids.size()}))
        .get();
  };
  const diagnostics lone = run({1, 2, 3}, {1, 0, 1}, advantage::grpo{});
  expect_warning(lone, "lone_groups");
  expect_equal({lone["lone_groups"], lone["flat_groups"]}, {1, 0});
  const diagnostics half = run({1, 1, 2, 2}, {1, 1, 0, nan}, advantage::grpo{});
  expect_warning(half, "");
  expect_equal({half["lone_groups"], half["flat_groups"]}, {0.5, 0.5});
  expect_warning(run({1, 1}, {1, 0}, advantage::pass_at_k{0.1, false}),
                 "unused_settings: `epsilon`");
}

CASE("the objective takes positive log-densities, and reports a setting that it cannot use") {
  const batch data(column::logprobs = one_row(rig, {1.5}),
                   column::old_logprobs = one_row(rig, {1.5}),
                   column::advantage = rig.put<float>({2}));
  const auto gradient = rig.blank<float>({1, 1});
  expect_warning(objective::aggregated{objective::ppo{}}(rig.on, data, gradient).get(), "");
  expect_equal(rig.get(gradient), {-2});
  expect_warning(
      objective::aggregated{objective::ppo{}, {.sampler_cap = 3}}(rig.on, data, gradient).get(),
      "unused_settings: the settings of sampler weights");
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

CASE("scratch memory can be released, and the back end goes on") {
  expect_warning(teach(rig, {-1}, {-1}), "");
  expect(rig.on.scratch_bytes() > 0, "the call took no scratch memory");
  rig.on.release_scratch();
  expect(rig.on.scratch_bytes() == 0, "some is still held");
  expect_equal({teach(rig, {-1, -1}, {-9, -1})["clipped_tokens"]}, {0.5});
}

}  // namespace conformance::doubtful_input_cases
