// The methods of user_methods.hpp, against plain loops. mixes.cpp has the teacher's mean reward
// under conformal intervals, compared in pairs.
#include "user_methods.hpp"

#include "mix_parts.hpp"

namespace conformance::user_methods_cases {
namespace {

using namespace mix_parts;

table on_easy_prompts(const rollouts& rows) {
  const table given = taught(rows);
  return each_place(rows, [&](std::size_t i, std::size_t t) {
    return given[i][t] * (rows[i].pass_rate >= 0.5 ? 1 : 0);
  });
}

table rlhf(const rollouts& rows) {
  const table outcome = paid(rows, rewards(rows));
  const table both = each_place(rows, [&](std::size_t i, std::size_t t) {
    return outcome[i][t] - 0.25 * (rows[i].logprobs[t] - rows[i].ref_policy_logprobs[t]);
  });
  return only_rows(rows, gae(rows, both, 0.99, 0.95), rewards(rows));
}

numbers against_weighted_mean(const rollouts& rows) {
  return each_row(rows, [&](std::size_t i) {
    double sum = 0;
    double weights = 0;
    for (const rollout& other : rows) {
      if (other.group != rows[i].group || std::isnan(other.reward)) continue;
      sum += other.weight * other.reward;
      weights += other.weight;
    }
    return std::isnan(rows[i].reward) ? 0 : rows[i].reward - sum / weights;
  });
}

table dapo_then_trac(const rollouts& rows) {
  const numbers marks = each_row(rows, [&](std::size_t i) {
    for (const rollout& one : rows) {
      for (const rollout& other : rows) {
        if (one.group == rows[i].group && other.group == one.group && one.reward < other.reward)
          return 0.0;
      }
    }
    return nan;
  });
  return only_rows(rows, trac(rows, 0.1), marks);
}

table teacher_on_rlpr(const rollouts& rows) {
  const table given = taught(rows);
  const numbers ranks = agreement(rows, mean_taught(rows), answered(rows));
  const table trusted_tokens = each_place(rows, [&](std::size_t i, std::size_t t) {
    return rows[i].pass_rate * ranks[i] * given[i][t];
  });
  return only_rows(rows,
                   reshaped(rows, answered(rows), grpo(rows, answered(rows)), trusted_tokens, 0.1),
                   filtered(rows, answered(rows), 0.1));
}

numbers verifier_and_judge(const rollouts& rows) {
  const numbers ranks = agreement(rows, column_of(rows, &rollout::judge), rewards(rows));
  return grpo(rows, each_row(rows, [&](std::size_t i) {
                return rows[i].reward + 0.5 * ranks[i] * rows[i].judge;
              }));
}

table cut_trace(const rollouts& rows) {
  table advantages;
  for (const rollout& row : rows) {
    numbers& own = advantages.emplace_back(row.mask.size());
    double next = row.bootstrap;
    double later = 0;
    for (std::size_t t = own.size(); t-- > 0;) {
      if (row.mask[t] == 0) continue;
      const double reward = row.token_rewards[t];
      const double ratio = std::min(std::exp(row.logprobs[t] - row.old_logprobs[t]), 1.0);
      own[t] = later = reward + 0.9 * next - row.values[t] + 0.9 * ratio * later;
      next = row.values[t];
    }
  }
  return only_rows(rows, advantages, complete(rows, token_rewards(rows)));
}

numbers steady_confidence(const rollouts& rows) {
  const numbers means = row_means(
      rows, each_place(rows, [&](std::size_t i, std::size_t t) { return rows[i].logprobs[t]; }));
  const numbers variances = row_means(rows, each_place(rows, [&](std::size_t i, std::size_t t) {
                                        return std::pow(rows[i].logprobs[t] - means[i], 2);
                                      }));
  return each_row(rows, [&](std::size_t i) { return means[i] - variances[i]; });
}

}  // namespace

// clang-format off
MIXES(pipeline(teacher, user::easy_prompts_only{}), on_easy_prompts(rows))
MIXES(user::rlhf(), rlhf(rows), column::ref_policy_logprobs = data.by_token(&rollout::ref_policy_logprobs))
MIXES(pipeline(user::weighted_baseline{}), against_weighted_mean(rows))
MIXES(user::dapo_then_trac(), dapo_then_trac(rows))
MIXES(pipeline(teacher, calibrate::reliability_product(calibrate::expertise{}, calibrate::discrimination{}, calibrate::confidence{}), filter::rewards_differ{}, advantage::reshaped(by_grpo)), dapo_then_trac(rows))
MIXES(user::teacher_on_rlpr(), teacher_on_rlpr(rows))
MIXES(user::verifier_and_judge(), verifier_and_judge(rows), column::judge = data.by_rollout(&rollout::judge))
MIXES(pipeline(user::cut_trace{}), cut_trace(rows), column::old_logprobs = data.by_token(&rollout::old_logprobs))
MIXES(pipeline(user::steady_confidence{}), steady_confidence(rows))
// clang-format on

CASE("a user's table, optional column and diagnostic") {
  const pipeline stages(with_table(rig.on, numbers{10, 20, 40}, user::binned{}));
  const auto scores = column::reward = rig.put<float>({0.1, 0.5, 0.9, 1, nan});
  const auto output = rig.blank<float>({5});
  const diagnostic top = stages(rig.on, batch(scores), output).get().at("in_top_bin");
  expect_equal(rig.get(output), {10, 20, 40, 40, nan});
  expect_equal({top.value, top.count}, {0.5, 4});
  stages(rig.on, batch(scores, column::genuine = rig.put<float>({0.5, nan, 0, 1, 1})), output)
      .get();
  expect_equal(rig.get(output), {5, 20, 0, 40, nan});
}

CASE("a user's loss") {
  const batch data(column::logprobs = rig.put<float>({-1, -2, -3, -4}, {2, 2}),
                   column::advantage = rig.put<float>({1, -2}),
                   column::mask = rig.put<int>({1, 1, 1, 0}, {2, 2}));
  const auto gradient = rig.blank<float>({2, 2});
  const objective::aggregated loss{user::reinforce{}, {objective::aggregation::rollout_mean}};
  expect_equal({loss(rig.on, data, gradient).get()["loss"]}, {(1.5 - 6) / 2});
  expect_equal(rig.get(gradient), {-0.25, -0.25, 1, 0});
}

}  // namespace conformance::user_methods_cases
