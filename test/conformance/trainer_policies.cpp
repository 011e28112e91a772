// The further methods that the trainers have, against their definitions.
#include <calibrant/advantage/max_rl.hpp>
#include <calibrant/advantage/opo.hpp>
#include <calibrant/advantage/pass_at_k.hpp>
#include <calibrant/advantage/remax.hpp>
#include <calibrant/calibrate/overlong_penalty.hpp>
#include <calibrant/recipes/whitened.hpp>

#include "conforms.hpp"
#include "judge_reference.hpp"

namespace conformance::trainer_policies_cases {
namespace {

using namespace reference;

numbers by_length(const rollouts& rows) {
  return each_rollout(rows, [&](const rollout& own) {
    double sum = 0;
    double length = 0;
    for (const rollout& row : rows) {
      if (row.group != own.group || std::isnan(row.reward)) continue;
      sum += row.weight * row.reward;
      length += row.weight;
    }
    return std::isnan(own.reward) ? 0 : own.reward - sum / length;
  });
}

numbers lead_of_the_best(const rollouts& rows) {
  return in_groups(rows, rewards(rows), [](double reward, numbers group) {
    std::sort(group.rbegin(), group.rend());
    return group.size() > 1 && reward == group[0] ? group[0] - group[1] : 0;
  });
}

table less_greedy(rollouts rows) {
  for (rollout& row : rows) row.bootstrap -= row.advantage;
  return discounted(rows, token_rewards(rows), 1);
}

/// NaN for a rollout that lacks a part which another of its group has, or that has none.
numbers with_all_parts(const rollouts& rows) {
  return each_rollout(rows, [&](const rollout& own) {
    for (const rollout& row : rows) {
      for (std::size_t k = 0; k < 3; ++k) {
        if (row.group == own.group && std::isnan(own.scores[k]) && !std::isnan(row.scores[k]))
          return nan;
      }
    }
    return std::ranges::all_of(own.scores, [](double x) { return std::isnan(x); }) ? nan : 0;
  });
}

numbers decoupled(const rollouts& rows) {
  const numbers marks = with_all_parts(rows);
  numbers sum(rows.size());
  for (std::size_t k = 0; k < 3; ++k) {
    numbers part = marks;
    for (std::size_t i = 0; i < rows.size(); ++i) part[i] += rows[i].scores[k];
    part = grpo(rows, part);
    for (std::size_t i = 0; i < rows.size(); ++i) sum[i] += static_cast<double>(k + 1) * part[i];
  }
  return sum;
}

}  // namespace

// clang-format off
CONFORMS(pipeline(advantage::opo{}), by_length(rows), column::length = data.by_rollout(&rollout::weight))
CONFORMS(pipeline(advantage::pass_at_k{.divide_by_std = false}), lead_of_the_best(rows))
CONFORMS(pipeline(advantage::remax{}), less_greedy(rows), column::greedy_reward = data.by_rollout(&rollout::advantage))
CONFORMS(recipes::reinforce_plus_plus(0.9), whitened(rows, discounted(rows, token_rewards(rows), 0.9), complete(rows, token_rewards(rows))))
CONFORMS(recipes::reinforce_plus_plus_baseline(), whitened(rows, broadcast(rows, dr_grpo(rows, rewards(rows))), rewards(rows)))
CONFORMS(recipes::gdpo({1, 2, 3}), whitened(rows, broadcast(rows, decoupled(rows)), with_all_parts(rows)), column::reward_parts = data.by_feature(&rollout::scores))
// clang-format on

CASE("MaxRL divides by the pass rate, and refuses a negative reward") {
  const group_index groups(rig.on, fixed_groups{8, 4});
  const auto advantages = rig.blank<double>({8});
  const auto run = [&](const numbers& given) {
    const batch data(groups, column::reward = rig.put<double>(given));
    pipeline(advantage::max_rl{.epsilon = 0})(rig.on, data, advantages).get();
  };
  run({1, 0, 0, 0, 0, 0, 0, 0});
  expect_near(rig.get(advantages), {3, -1, -1, -1, 0, 0, 0, 0});
  expect_error("reward, rollout 5: is negative", [&] { run({1, 0, 0, 0, 0, -1, 0, 0}); });
}

CASE("the overlong penalty grows over the buffer, and stops at the limit") {
  const auto rewards = rig.blank<double>({4});
  const batch data(column::reward = rig.put<double>({1, 1, 1, 1}),
                   column::length = rig.put<double>({80, 85, 100, 150}));
  const pipeline stages(calibrate::overlong_penalty{100, 20, 2});
  expect_equal({stages(rig.on, data, rewards).get()["overlong_rollouts"]}, {0.75});
  expect_near(rig.get(rewards), {1, 0.5, -1, -1});
}

}  // namespace conformance::trainer_policies_cases
