// The shapes for whole groups and rows, and sums of advantages, on the methods of span_methods.hpp.
#include "span_methods.hpp"

#include "conforms.hpp"

namespace conformance::span_methods_cases {
namespace {

using namespace reference;

double quantile_of(numbers values, double share) {
  std::ranges::sort(values);
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<std::size_t>(place);
  const std::size_t above = std::min(below + 1, values.size() - 1);
  return values[below] + (place - std::floor(place)) * (values[above] - values[below]);
}

numbers unmasked(const rollout& row, const numbers& column) {
  numbers values;
  for (std::size_t t = 0; t < row.mask.size(); ++t) {
    if (row.mask[t] != 0) values.push_back(column[t]);
  }
  return values;
}

numbers against_median(const rollouts& rows) {
  return in_groups(rows, rewards(rows), [](double reward, numbers all) {
    const double median = quantile_of(all, 0.5);
    for (double& each : all) each = std::abs(each - median);
    return (reward - median) / (quantile_of(all, 0.5) + 0.01);
  });
}

table clipped_on_forks(const rollouts& rows) {
  numbers clipped = grpo(rows, rewards(rows));
  for (double& advantage : clipped) advantage = std::clamp(advantage, -1.0, 1.0);
  table tokens = broadcast(rows, clipped);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const numbers entropy = unmasked(rows[i], rows[i].entropy);
    const double least = entropy.empty() ? 0 : quantile_of(entropy, 0.8);
    for (std::size_t t = 0; t < tokens[i].size(); ++t) {
      if (!(rows[i].entropy[t] >= least)) tokens[i][t] = 0;
    }
  }
  return tokens;
}

/// NaN for a rollout that lacks a token's reward, or has no token.
double mean_token_reward(const rollout& row) {
  double sum = 0;
  const numbers own = unmasked(row, row.token_rewards);
  for (const double reward : own) sum += reward;
  return own.empty() ? nan : sum / static_cast<double>(own.size());
}

table prime(const rollouts& rows) {
  table all = broadcast(rows, rloo(rows, rewards(rows)));
  for (std::size_t i = 0; i < rows.size(); ++i) {
    double sum = 0;
    double others = 0;
    for (const rollout& other : rows) {
      if (&other == &rows[i] || other.group != rows[i].group) continue;
      if (std::isnan(mean_token_reward(other))) continue;
      sum += mean_token_reward(other);
      others += 1;
    }
    const bool missing = std::isnan(rows[i].reward + mean_token_reward(rows[i]));
    double later = rows[i].bootstrap;
    for (std::size_t t = all[i].size(); t-- > 0;) {
      if (rows[i].mask[t] == 0) continue;
      later = rows[i].token_rewards[t] - sum / std::max(others, 1.0) + 0.5 * later;
      all[i][t] = missing ? 0 : all[i][t] + later;
    }
  }
  return all;
}

numbers by_worst_token(const rollouts& rows) {
  numbers worst;
  for (const rollout& row : rows) {
    const bool missing = std::isnan(mean_token_reward(row));
    worst.push_back(missing ? nan : std::ranges::min(unmasked(row, row.token_rewards)));
  }
  return dr_grpo(rows, worst);
}

/// Sees the rollouts that are missing, and gives each its place among them all.
struct places_of_all {
  using role = as_calibrator<per_rollout>;
  using reads = columns<column::length>;
  static constexpr bool sees_missing = true;

  CALIBRANT_HOST_DEVICE static void map_group(span_of<const double> rewards, span_of<double> places,
                                              span_of<const double> /*lengths*/) {
    for (index_t i = 0; i < places.size(); ++i) places[i] = rewards[i] * static_cast<double>(i + 1);
  }
};

/// Would give a missing rollout an advantage, as an estimator and as a finisher.
template <class Role>
struct adds_a_half {
  using role = Role;
  static constexpr bool sees_missing = true;

  CALIBRANT_HOST_DEVICE static void map_group(span_of<const double> given, span_of<double> more) {
    for (index_t i = 0; i < more.size(); ++i) more[i] = math::value_or(given[i], 0) + 0.5;
  }
};

/// Shares each turn's reward among its tokens, by their entropy.
struct shared_by_entropy {
  using role = as_calibrator<per_turn, per_token>;
  using reads = columns<column::turn_begin, column::turn_end, column::entropy>;

  CALIBRANT_HOST_DEVICE static void map_group(spans_of<const double> rewards,
                                              spans_of<double> shares, spans_of<const double> begin,
                                              spans_of<const double> end,
                                              spans_of<const double> entropy) {
    for (index_t i = 0; i < rewards.size(); ++i) {
      for (index_t turn = 0; turn < rewards[i].size(); ++turn) {
        for (auto t = static_cast<index_t>(begin[i][turn]); t < static_cast<index_t>(end[i][turn]);
             ++t)
          shares[i][t] = rewards[i][turn] * entropy[i][t];
      }
    }
  }
};

/// Gives each rollout the reward of the peers that it has beaten.
struct beaten_rewards {
  using role = as_calibrator<per_rollout>;
  using reads = columns<user::wins>;

  CALIBRANT_HOST_DEVICE static void map_group(span_of<const double> rewards, span_of<double> totals,
                                              span_of<const feature_row> won) {
    for (index_t i = 0; i < totals.size(); ++i) {
      for (index_t j = 0; j < won[i].size(); ++j) totals[i] += won[i][j] * rewards[j];
    }
  }
};

}  // namespace

// clang-format off
CONFORMS(pipeline(user::median_and_mad{}), against_median(rows))
CONFORMS(pipeline(advantage::grpo{}, user::clip_advantage{}, advantage::broadcast{}, user::forking_tokens{}), clipped_on_forks(rows), column::entropy = data.by_token(&rollout::entropy))
MIXES(user::prime(), prime(rows))
MIXES(pipeline(user::worst_token{}, advantage::dr_grpo{}), by_worst_token(rows))
// clang-format on

CASE("spans: a user's methods keep the laws") {
  const auto check = [&](const auto&... methods) { (check_laws(rig.on, methods), ...); };
  check(user::median_and_mad{}, pipeline(user::bradley_terry{}, advantage::grpo{}),
        user::forking_tokens{}, user::cumulative_kl{}, user::prime(),
        pipeline(advantage::grpo{}, user::clip_advantage{}));
  const numbers states{1, 2, 3};
  check_laws(rig.on, user::gigpo(), user::anchor_state = states);
}

CASE("spans: the library's methods keep the laws") {
  check_laws(rig.on, advantage::turns{});
  check_laws(rig.on, advantage::turn_returns{});
  check_laws(rig.on, advantage::siblings{});
  check_laws(rig.on, advantage::decoupled({1, 2, 3}));
}

CASE("spans: a forward scan skips masked tokens, and reports by row") {
  const auto rewards = rig.blank<float>({2, 3});
  const batch data(column::logprobs = rig.put<float>({-1, nan, -2, -1, -1, -1}, {2, 3}),
                   column::ref_policy_logprobs = rig.put<float>({-2, nan, -5, -1, -3, 9}, {2, 3}),
                   column::mask = rig.put<int>({1, 0, 1, 1, 1, 0}, {2, 3}));
  const diagnostics stats = pipeline(user::cumulative_kl{0.5})(rig.on, data, rewards).get();
  expect_near(rig.get(rewards), {-0.5, 0, -2, 0, -1, 0});
  expect_near({stats["sequence_kl"]}, {3});
}

CASE("spans: Bradley-Terry's strengths solve their equation") {
  // With strengths of ±s, the slope is 0 where 0.9 − σ(2s) = s. Bisection gives 0.268763.
  const group_index groups(rig.on, rig.put<int>({4, 8, 4}));
  const auto won = rig.put<double>({nan, 0.9, nan, nan, 0.1, nan}, {3, 2});
  const auto strengths = rig.blank<double>({3});
  pipeline(user::bradley_terry{})(rig.on, batch(groups, user::wins = won), strengths).get();
  expect_near(rig.get(strengths), {0.268763, 0, -0.268763});
}

CASE("spans: a column by peer follows the rows, and loses the rollouts that are left out") {
  const group_index groups(rig.on, rig.put<int>({1, 1, 1}), rig.put<int>({3, 5, 2}));
  const auto totals = rig.blank<double>({3});
  const auto run = [&](index_t peers) {
    const auto won = rig.put<double>({0, 0.5, 0.25, 1, 1, 1, 0.125, 0.5, 0}, {3, peers});
    const batch data(groups, column::reward = rig.put<double>({1, nan, 10}), user::wins = won);
    pipeline(beaten_rewards{})(rig.on, data, totals).get();
  };
  run(3);
  expect_near(rig.get(totals), {2.5, nan, 0.125});
  expect_error("wins, rollout 2: has fewer values than its group has rollouts", [&] { run(2); });
}

CASE("spans: GiGPO adds an episode's advantage to that of its steps, over an episode's rows") {
  // Episode 0 has the rows 0 and 2, and the returns 0.5 and 1. Episode 1 has 0 and 0.
  // Episode 2 has lost a reward. Both others start in state 7.
  const group_index groups(rig.on, rig.put<int>({1, 1, 1, 1}), rig.put<int>({0, 1, 0, 2}));
  const batch data(groups, column::turn_offsets = rig.put<int>({0, 1, 3, 4, 6}),
                   column::turn_rewards = rig.put<double>({0, 0, 0, 1, 5, nan}),
                   user::anchor_state = rig.put<double>({7, 7, 8, 9, 7, 8}));
  const auto advantages = rig.blank<double>({6});
  const auto missing = rig.blank<int>({4});
  user::gigpo()(rig.on, data, advantages, output::missing = missing).get();
  expect_near(rig.get(advantages), {0.5 + 2 * 0.25, -0.5 - 2 * 0.25, -0.5, 0.5, 0, 0});
  expect_equal(rig.get(missing), {0, 0, 0, 1});
}

CASE("spans: a filter ahead of a sum of advantages drops its groups from every term") {
  const group_index groups(rig.on, fixed_groups{4, 2});
  const batch data(groups, column::reward = rig.put<double>({1, 0, 1, 1}),
                   column::judge = rig.put<double>({0.25, 0.75, 0, 1}));
  const auto advantages = rig.blank<double>({4});
  const advantage::sum both(advantage::dr_grpo{}, pipeline(reward::judged{}, advantage::rloo{}));
  pipeline(filter::rewards_differ{}, advantage::sum(both, advantage::rloo{}))(rig.on, data,
                                                                              advantages)
      .get();
  expect_near(rig.get(advantages), {0.5 - 0.5 + 1, -0.5 + 0.5 - 1, 0, 0});
}

CASE(
    "spans: a policy that sees missing rollouts gives them no advantage, and revives no filtered "
    "one") {
  const group_index groups(rig.on, fixed_groups{4, 2});
  const auto advantages = rig.blank<double>({4});
  const auto run = [&](const numbers& rewards, const auto&... stages) {
    pipeline(stages...)(rig.on, batch(groups, column::reward = rig.put<double>(rewards)),
                        advantages)
        .get();
    return rig.get(advantages);
  };
  expect_near(run({1, 0, 1, nan}, adds_a_half<as_estimator<per_rollout>>{}), {1.5, 0.5, 1.5, 0});
  expect_near(run({1, 0, 1, nan}, advantage::dr_grpo{}, adds_a_half<as_finisher<per_rollout>>{}),
              {1, 0, 0.5, 0});
  expect_near(
      run({1, 0, 5, 5}, filter::rewards_differ{}, adds_a_half<as_calibrator<per_rollout>>{}),
      {1.5, 0.5, nan, nan});
}

CASE("spans: a turn's bounds skip masked tokens, and go on over an episode's rows") {
  const group_index groups(rig.on, rig.put<int>({1, 1}), rig.put<int>({0, 0}));
  const auto shares = rig.blank<float>({2, 4});
  const auto run = [&](int last_end) {
    const batch data(groups, column::mask = rig.put<int>({1, 0, 1, 1, 0, 1, 1, 1}, {2, 4}),
                     column::entropy = rig.put<bfloat16>({1, 9, 2, 3, 9, 4, 5, 6}, {2, 4}),
                     column::turn_rewards = rig.put<float>({1, 10, 100, 1000}, {2, 2}),
                     column::turn_begin = rig.put<int>({0, 3, 0, 3}, {2, 2}),
                     column::turn_end = rig.put<int>(std::vector{3, 4, 2, last_end}, {2, 2}));
    pipeline(shared_by_entropy{})(rig.on, data, shares).get();
  };
  run(4);
  expect_near(rig.get(shares), {1, 0, 2, 30, 0, 400, 0, 6000});
  expect_error("turn_end, rollout 1, turn 1: is not a whole number, or is past", [&] { run(5); });
}

CASE("spans: bad input and bad results are refused by name") {
  const group_index groups(rig.on, rig.put<int>({1, 1, 1}), rig.put<int>({0, 1, 1}));
  const auto results = rig.blank<double>({3});
  const auto run = [&](const auto& policy, const numbers& rewards, const numbers& lengths) {
    const batch data(groups, column::reward = rig.put<double>(rewards),
                     column::length = rig.put<double>(lengths));
    pipeline{policy}(rig.on, data, results).get();
  };
  run(places_of_all{}, {nan, 3, 3}, {1, 2, 2});
  expect_near(rig.get(results), {nan, 6, 6});
  expect_error("length, rollout 2: differs from an earlier row of its episode", [&] {
    run(places_of_all{}, {1, 3, 3}, {1, 2, 5});
  });
  expect_error("reward, rollout 2: differs from an earlier row of its episode", [&] {
    run(user::median_and_mad{}, {1, nan, 3}, {1, 1, 1});
  });
  expect_error("the policy's result, rollout 0: is NaN", [&] {
    run(user::median_and_mad{0}, {1, 1, 1}, {1, 1, 1});
  });

  const auto tokens = rig.put<float>({1, 2, 3, 4}, {2, 2});
  expect_error("entropy, rollout 1, token 0: is +inf", [&] {
    const batch data(column::token_rewards = tokens,
                     column::entropy = rig.put<float>({1, 2, inf, 4}, {2, 2}));
    pipeline(user::forking_tokens{})(rig.on, data, rig.blank<float>({2, 2})).get();
  });
  expect_error("groups: every rollout has an id of its own", [&] {
    const group_index alone(rig.on, fixed_groups{3, 1});
    pipeline(user::median_and_mad{})(
        rig.on, batch(alone, column::reward = rig.put<double>({1, 2, 3})), results)
        .get();
  });
}

}  // namespace conformance::span_methods_cases
