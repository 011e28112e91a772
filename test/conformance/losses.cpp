// The family of losses, and what a critic needs: worked values, and long rows against plain loops.
#include <calibrant/advantage/gae.hpp>
#include <calibrant/advantage/vtrace.hpp>
#include <calibrant/loss.hpp>
#include <calibrant/objective/cispo.hpp>
#include <calibrant/objective/dppo.hpp>
#include <calibrant/objective/gmpo.hpp>
#include <calibrant/objective/gspo.hpp>
#include <calibrant/objective/sapo.hpp>
#include <calibrant/objective/value_loss.hpp>

#include "conforms.hpp"

namespace conformance::losses_cases {
namespace {

using objective::aggregated;

array_of<float> logs(test_rig& rig, numbers probabilities) {
  for (double& each : probabilities) each = std::log(each);
  return rig.put<float>(probabilities);
}

auto two_rollouts(test_rig& rig) {
  return batch(column::offsets = rig.put<int>({0, 3, 5}),
               column::logprobs = logs(rig, {0.36, 0.55, 0.24, 0.25, 0.6}),
               column::old_logprobs = logs(rig, {0.2, 0.5, 0.4, 0.5, 0.1}),
               column::advantage = rig.put<float>({1, -0.5}));
}

/// The loss, and then its gradient.
template <class Loss, class Batch>
numbers outcome(test_rig& rig, const Loss& loss, const Batch& data) {
  const auto gradient = rig.blank<float>({5});
  const double total = aggregated{loss}(rig.on, data, gradient).get()["loss"];
  numbers all = rig.get(gradient);
  all.insert(all.begin(), total);
  return all;
}

/// GSPO's gradient, with its clips at 0.01 and one sampler weight a rollout.
table plain_gspo(const rollouts& rows, bool geometric) {
  const auto has_token = [](const rollout& row) { return std::ranges::count(row.mask, 1) > 0; };
  const auto divisor = static_cast<double>(std::ranges::count_if(rows, has_token));
  table slopes;
  for (const rollout& row : rows) {
    const auto count = static_cast<double>(std::ranges::count(row.mask, 1));
    double moved = 0;
    double shift = 0;
    for (std::size_t t = 0; t < row.mask.size(); ++t) {
      if (row.mask[t] == 0) continue;
      moved += (row.logprobs[t] - row.old_logprobs[t]) / count;
      shift += (row.old_logprobs[t] - row.sampler_logprobs[t]) / (geometric ? count : 1);
    }
    const double ratio = std::exp(moved);
    numbers& own = slopes.emplace_back(row.mask.size());
    for (std::size_t t = 0; t < own.size(); ++t) {
      const double gain = row.token_advantages[t];
      if (row.mask[t] == 0 || (gain > 0 ? ratio > 1.01 : ratio < 0.99)) continue;
      own[t] = -std::min(std::exp(shift), 2.0) * ratio * gain / count / divisor;
    }
  }
  return slopes;
}

/// With γ = 0.9, and the caps 1.5 and 0.8.
table plain_vtrace(const rollouts& rows) {
  table advantages;
  for (const rollout& row : rows) {
    numbers& own = advantages.emplace_back(row.mask.size());
    double value = row.bootstrap;
    double target = value;
    for (std::size_t t = own.size(); t-- > 0;) {
      if (row.mask[t] == 0) continue;
      const double ratio = std::exp(row.logprobs[t] - row.old_logprobs[t]);
      const double reward = row.token_rewards[t];
      own[t] = std::min(ratio, 1.5) * (reward + 0.9 * target - row.values[t]);
      target = row.values[t] + std::min(ratio, 1.5) * (reward + 0.9 * value - row.values[t]) +
               0.9 * std::min(ratio, 0.8) * (target - value);
      value = row.values[t];
    }
    if (std::isnan(target)) std::ranges::fill(own, 0);
  }
  return advantages;
}

}  // namespace

CASE("each loss gives its worked value and gradient") {
  const auto data = two_rollouts(rig);
  expect_near(outcome(rig, objective::ppo{.dual_clip = 3}, data), {-0.2, 0, -0.22, -0.12, 0, 0});
  expect_near(outcome(rig, objective::cispo{}, data), {0.345845, -0.36, -0.22, -0.12, 0.05, 0.5});
  expect_near(outcome(rig, objective::sapo{}, data),
              {-0.426814, -0.256692, -0.182876, -0.096104, 0.058384, 0.015579});
  expect_near(outcome(rig, objective::gmpo{}, data),
              {0.003947, 0, -0.165807, -0.165807, 0, 0.250684});
  expect_near(outcome(rig, objective::dppo{objective::binary_divergence::kl}, data),
              {0.26, 0, -0.22, -0.12, 0, 0.6});
  const batch critic(column::offsets = rig.put<int>({0, 3, 5}),
                     column::values = rig.put<float>({0.9, 0.5, -0.2, 0.1, 0.4}),
                     column::old_values = rig.put<float>({0.2, 0.4, 0.6, 0.3, 0.2}),
                     column::returns = rig.put<float>({1, 1, 1, 0, 0}));
  expect_near(outcome(rig, objective::value_loss{}, critic), {0.195, 0, -0.1, -0.24, 0.02, 0.08});
}

CASE("a loss that couples a rollout's tokens equals a plain loop") {
  using scope = objective::sampler_scope;
  for (const rollouts& rows : samples()) {
    arranged<double> data(rig, rows, arrangement::packed);
    const auto gradient = data.tokens.blank<double>(rig);
    const batch all(column::offsets = data.offsets(), column::mask = data.mask(),
                    column::logprobs = data.by_token(&rollout::logprobs),
                    column::old_logprobs = data.by_token(&rollout::old_logprobs),
                    column::sampler_logprobs = data.by_token(&rollout::sampler_logprobs),
                    column::token_advantages = data.by_token(&rollout::token_advantages));
    for (const scope level : {scope::sequence, scope::geometric}) {
      const aggregated loss{objective::gspo{0.01, 0.01}, {.sampler_level = level}};
      loss(rig.on, all, gradient).get();
      expect_near(rig.get(gradient), flattened(plain_gspo(rows, level == scope::geometric)),
                  {1e-18, 1e-10});
    }
  }
}

CASE("the geometric mask keeps a long rollout whose tokens are each near the sampler's") {
  numbers sampler(500, -1.002);
  sampler.resize(1000, -1.2);
  const batch data(column::offsets = rig.put<int>({0, 500, 1000}),
                   column::logprobs = rig.put<float>(numbers(1000, -1)),
                   column::old_logprobs = rig.put<float>(numbers(1000, -1)),
                   column::sampler_logprobs = rig.put<float>(sampler),
                   column::advantage = rig.put<float>({1, 1}));
  const aggregated loss{objective::ppo{},
                        {.sampler_weight = objective::sampler_weighting::masked,
                         .sampler_level = objective::sampler_scope::geometric,
                         .sampler_floor = 0.99,
                         .sampler_cap = 1.01}};
  expect_near({loss(rig.on, data, rig.blank<float>({1000})).get()["loss"]}, {-0.501001});
}

CASE("V-trace equals a plain loop") {
  for (const rollouts& rows : samples()) {
    arranged<double> data(rig, rows, arrangement::packed);
    const auto advantages = data.tokens.blank<double>(rig);
    const batch all(column::offsets = data.offsets(), column::mask = data.mask(),
                    column::token_rewards = data.by_token(&rollout::token_rewards),
                    column::values = data.by_token(&rollout::values),
                    column::bootstrap_value = data.by_rollout(&rollout::bootstrap),
                    column::logprobs = data.by_token(&rollout::logprobs),
                    column::old_logprobs = data.by_token(&rollout::old_logprobs));
    pipeline(advantage::vtrace{0.9, 1.5, 0.8})(rig.on, all, advantages).get();
    expect_near(rig.get(advantages), flattened(plain_vtrace(rows)), rounding_of<double>);
  }
}

}  // namespace conformance::losses_cases
