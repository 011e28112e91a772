// Group estimators and filters: worked values, and inputs that trip other implementations.
#include <calibrant/advantage/batch_scaled.hpp>
#include <calibrant/advantage/dr_grpo.hpp>
#include <calibrant/advantage/rloo.hpp>
#include <calibrant/filter/rewards_differ.hpp>
#include <calibrant/recipes/rlpr.hpp>

#include "harness.hpp"

namespace conformance::groups_cases {
namespace {

struct outcome {
  numbers advantages;
  diagnostics stats;
};

template <class Real = float, class Estimator>
outcome estimate(test_rig& rig, const Estimator& estimator, const group_index<backend_type>& groups,
                 const numbers& rewards) {
  const auto advantages = rig.blank<Real>({rewards.size()});
  const diagnostics stats =
      pipeline(estimator)(rig.on, batch(groups, column::reward = rig.put<Real>(rewards)),
                          advantages)
          .get();
  return {rig.get(advantages), stats};
}

template <class Real = float, class Estimator>
numbers in_one_group(test_rig& rig, const Estimator& estimator, const numbers& rewards) {
  const auto size = static_cast<index_t>(rewards.size());
  return estimate<Real>(rig, estimator, group_index(rig.on, fixed_groups{size, size}), rewards)
      .advantages;
}

}  // namespace

CASE("GRPO and RLOO give the worked values") {
  expect_near(in_one_group(rig, advantage::grpo{}, {1, 0, 0, 0}),
              {1.499997, -0.499999, -0.499999, -0.499999});
  expect_near(in_one_group(rig, advantage::rloo{}, {1, 0, 0, 0}),
              {1, -0.333333, -0.333333, -0.333333});
  expect_near(in_one_group(rig, advantage::batch_scaled{}, {1.18, 1.1, 0.12, 0.02}),
              {1.070739, 0.921766, -0.903145, -1.089360});
}

CASE("equal rewards get exactly 0, at any group size") {
  for (std::size_t size = 1; size < 40; ++size) {
    const numbers zeros(size);
    expect_equal(in_one_group(rig, advantage::grpo{.epsilon = 0}, numbers(size, 0.7)), zeros);
    expect_equal(in_one_group<double>(rig, advantage::grpo{}, numbers(size, 0.7)), zeros);
    expect_equal(in_one_group<double>(rig, advantage::dr_grpo{}, numbers(size, 0.1)), zeros);
    expect_equal(in_one_group<double>(rig, advantage::rloo{}, numbers(size, -1e300)), zeros);
    expect_equal(in_one_group(rig, advantage::batch_scaled{0}, numbers(size, 0.7)), zeros);
  }
}

CASE("a tiny spread is not floored, and a large mean does not cancel") {
  expect_near(in_one_group(rig, advantage::grpo{}, {1, 1.00001}), {-0.619601, 0.619601});
  expect_near(in_one_group<double>(rig, advantage::grpo{}, {1e12, 1e12 + 1}),
              {-0.707106, 0.707106});
}

CASE("only verl's preset keeps a lone reward") {
  expect_equal(in_one_group(rig, advantage::grpo{}, {3}), {0});
  expect_near(in_one_group<double>(rig, advantage::grpo::verl(), {3}), {2.999997});
}

CASE("groups go by id, in any row order, and an index can be reused") {
  group_index groups(rig.on, rig.put<int>(number_ids(std::vector{"b", "a", "b", "a", "b"})));
  expect_equal(estimate(rig, advantage::dr_grpo{}, groups, {5, 0, 5, 2, 5}).advantages,
               {0, -1, 0, 1, 0});
  // These two ids are the same as doubles, and in their low 32 bits.
  const std::int64_t a = std::int64_t{1} << 62;
  groups.assign(rig.on, rig.put<std::int64_t>(std::vector{a, a + 1, -a, a + 1, a, -a}));
  expect_equal(estimate(rig, advantage::dr_grpo{}, groups, {0, 4, 1, 8, 2, 1}).advantages,
               {-1, -2, 0, 2, 1, 0});
}

CASE("scattered ids find their pairs, whether or not the sort's runs are whole") {
  for (const index_t pairs : {1, 2, 3, 8, 9, 257, 2048, 2501}) {
    std::vector<index_t> ids;
    numbers rewards;
    numbers wanted;
    for (index_t row = 0; row < 2 * pairs; ++row) {
      const index_t pair = row * 7919 % pairs;  // a prime, so each half holds each pair once
      const auto size = static_cast<double>(pair);
      ids.push_back((pair - 5) * (index_t{1} << 40));
      rewards.push_back(row < pairs ? 3 * size : size);
      wanted.push_back(row < pairs ? size : -size);
    }
    const group_index groups(rig.on, rig.put<index_t>(ids));
    expect_equal(estimate(rig, advantage::dr_grpo{}, groups, rewards).advantages, wanted);
  }
}

CASE("a missing reward leaves its group's statistics") {
  const group_index groups(rig.on, rig.put<int>({0, 0, 0, 1, 2, 2}));
  const outcome got = estimate(rig, advantage::grpo{}, groups, {-1, -0.5, nan, nan, 4, 4});
  expect_near(got.advantages, {-0.707105, 0.707105, 0, 0, 0, 0});
  expect_near({got.stats["missing_rewards"], got.stats["flat_groups"]}, {2.0 / 6, 0.5});
}

CASE("an episode in several rows counts once") {
  const group_index groups(rig.on, rig.put<int>({3, 3, 3, 3}), rig.put<int>({8, 2, 8, 8}));
  expect_equal(estimate(rig, advantage::dr_grpo{}, groups, {1, 0, 1, 1}).advantages,
               {0.5, -0.5, 0.5, 0.5});
  expect_near(estimate(rig, advantage::batch_scaled{0}, groups, {1, 0, 1, 1}).advantages,
              {1, -1, 1, 1});
  expect_error("reward, rollout 2: differs from an earlier row of its episode", [&] {
    estimate(rig, advantage::dr_grpo{}, groups, {1, 0, nan, 1});
  });
}

CASE("diagnostics add up over thousands of groups") {
  numbers rewards;
  for (int group = 0; group < 3000; ++group) rewards.insert(rewards.end(), {1, group % 3 * 0.5});
  const outcome got =
      estimate(rig, advantage::grpo{}, group_index(rig.on, fixed_groups{6000, 2}), rewards);
  expect_equal({got.stats["flat_groups"], got.stats.at("flat_groups").count}, {1.0 / 3, 3000});
}

CASE("a filter reports what it kept, and the spread of all groups") {
  const group_index groups(rig.on, fixed_groups{6, 2});
  const batch data(groups, column::reward = rig.put<float>({1, 1, 0, 2, 0, 0.5}));
  const auto advantages = rig.blank<float>({6});
  const auto kept = rig.blank<std::uint8_t>({6});

  const diagnostics stats = pipeline(filter::spread{1}, advantage::dr_grpo{})(
                                rig.on, data, advantages, output::kept = kept)
                                .get();
  expect_equal(rig.get(kept), {0, 0, 1, 1, 0, 0});
  expect_equal(rig.get(advantages), {0, 0, -1, 1, 0, 0});
  expect_near({stats["filtered_groups"], stats["reward_spread"], stats["missing_rewards"]},
              {2.0 / 3, 2.5 / std::sqrt(2) / 3, 0});

  pipeline(filter::rewards_differ{})(rig.on, data, advantages, output::kept = kept).get();
  expect_equal(rig.get(kept), {0, 0, 1, 1, 1, 1});
  expect_equal(rig.get(advantages), {nan, nan, 0, 2, 0, 0.5});
}

CASE("RLPR gives the worked values") {
  const group_index groups(rig.on, fixed_groups{2, 2});
  const auto logs = [&](numbers probabilities) {
    for (double& probability : probabilities) probability = std::log(probability);
    return rig.put<float>(probabilities, {2, 2});
  };
  const auto with = column::reference_logprobs = logs({0.9, 0.5, 0.2, 0.1});
  const auto without = column::baseline_logprobs = logs({0.3, 0.1, 0.3, 0.1});
  const auto advantages = rig.blank<float>({2});
  const auto rewards = rig.blank<float>({2});

  recipes::rlpr()(rig.on, batch(groups, with, without, column::format_ok = rig.put<int>({1, 1})),
                  advantages, output::reward = rewards)
      .get();
  expect_near(rig.get(rewards), {0.55, 0.1});
  expect_near(rig.get(advantages), {0.707105, -0.707105});

  recipes::rlpr()(rig.on, batch(groups, with, without), advantages, output::reward = rewards).get();
  expect_near(rig.get(rewards), {0.5, 0});

  const auto second_empty = column::reference_mask = rig.put<int>({1, 1, 0, 0}, {2, 2});
  expect_error("reference_logprobs, rollout 1: is empty", [&] {
    recipes::rlpr()(rig.on, batch(groups, with, without, second_empty), advantages).get();
  });
  expect_error("reference_logprobs, rollout 1, reference token 0: is out of range", [&] {
    const auto not_logs = column::reference_logprobs = rig.put<float>({0, 0, 0.9, 0.5}, {2, 2});
    recipes::rlpr()(rig.on, batch(groups, not_logs, without), advantages).get();
  });
}

CASE("bad rewards and group sizes are named") {
  expect_error<error>("3 rollouts do not divide into groups of 2", [&] {
    const group_index groups(rig.on, fixed_groups{3, 2});
  });
  expect_error("reward, rollout 1: is -inf; expected a finite number, or NaN for missing", [&] {
    in_one_group(rig, advantage::grpo{}, {0, -inf, inf});
  });
  expect_error("reward, rollout 0: is in a group whose variance overflows", [&] {
    in_one_group<double>(rig, advantage::grpo{}, {1e200, -1e200});
  });
  expect_error("advantages, rollout 0: overflows the output's type", [&] {
    in_one_group(rig, advantage::rloo{}, {3e38, -3e38});
  });
}

}  // namespace conformance::groups_cases
