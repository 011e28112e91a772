// The objective against a plain loop, and its gradient against that loop's finite differences.
#include <calibrant/loss.hpp>
#include <calibrant/objective/ppo.hpp>

#include "conforms.hpp"

namespace conformance::objective_cases {
namespace {

using objective::aggregation;
using objective::kl_estimator;
using ppo_loss = objective::aggregated<objective::ppo>;

struct outcome {
  double loss;
  table gradient;
  table entropy_gradient;
};

template <class Real>
outcome run(test_rig& rig, const ppo_loss& settings, const rollouts& rows) {
  arranged<Real> data(rig, rows, arrangement::packed);
  const auto gradient = data.tokens.template blank<Real>(rig);
  const auto of_entropy = data.tokens.template blank<Real>(rig);
  const batch all(column::offsets = data.offsets(), column::mask = data.mask(),
                  column::logprobs = data.by_token(&rollout::logprobs),
                  column::old_logprobs = data.by_token(&rollout::old_logprobs),
                  column::sampler_logprobs = data.by_token(&rollout::sampler_logprobs),
                  column::ref_policy_logprobs = data.by_token(&rollout::ref_policy_logprobs),
                  column::entropy = data.by_token(&rollout::entropy),
                  column::token_advantages = data.by_token(&rollout::token_advantages));
  const double loss =
      settings(rig.on, all, gradient, output::entropy_gradient = of_entropy).get()["loss"];
  return {loss, data.tokens.get(rig, gradient), data.tokens.get(rig, of_entropy)};
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it is changed through `column`
table finite_differences(rollouts rows, rollout::list rollout::*column,
                         const reference::loss_settings& settings) {
  constexpr double step = 1e-6;
  table slopes;
  for (rollout& row : rows) {
    numbers& own = slopes.emplace_back();
    for (double& value : row.*column) {
      const double centre = value;
      value = centre + step;
      const double above = reference::loss(rows, settings);
      value = centre - step;
      own.push_back((above - reference::loss(rows, settings)) / (2 * step));
      value = centre;
    }
  }
  return slopes;
}

void check(test_rig& rig, kl_estimator kl, aggregation how, const reference::loss_settings& same) {
  const ppo_loss settings{{.clip_low = same.low, .clip_high = same.high},
                          {.aggregate = how,
                           .divisor = how == aggregation::constant ? 50.0 : 0.0,
                           .kl_weight = same.kl_weight,
                           .kl = kl,
                           .entropy_bonus = same.entropy_bonus}};
  for (const rollouts& rows : samples()) {
    const double wanted = reference::loss(rows, same);
    expect_near({run<float>(rig, settings, rows).loss}, {wanted}, rounding_of<float>);
    expect_near({run<double>(rig, settings, rows).loss}, {wanted}, rounding_of<double>);
  }
  const rollouts few = make_sample(5, 8, 12);
  const numbers slopes = flattened(finite_differences(few, &rollout::logprobs, same));
  const numbers entropy_slopes = flattened(finite_differences(few, &rollout::entropy, same));
  for (const outcome& got : {run<float>(rig, settings, few), run<double>(rig, settings, few)}) {
    expect_near(flattened(got.gradient), slopes, {1e-7, 1e-6});
    expect_near(flattened(got.entropy_gradient), entropy_slopes, {1e-9, 1e-6});
  }
}

/// One rollout whose policy has not moved: {loss, gradient...}.
numbers with_kl(test_rig& rig, const numbers& log_ref_ratio, double advantage, double mask = 1,
                double old_logprob = 0) {
  const dimensions shape{1, log_ref_ratio.size()};
  const auto filled = [&](double value) { return numbers(log_ref_ratio.size(), value); };
  const auto gradient = rig.blank<float>(shape);
  const batch data(column::advantage = rig.put<float>({advantage}),
                   column::mask = rig.put<char>(filled(mask), shape),
                   column::logprobs = rig.put<float>(filled(0), shape),
                   column::old_logprobs = rig.put<float>(filled(old_logprob), shape),
                   column::ref_policy_logprobs = rig.put<float>(log_ref_ratio, shape));
  const double loss =
      ppo_loss{{}, {.kl_weight = 1, .continuous_actions = true}}(rig.on, data, gradient)
          .get()["loss"];
  return flattened({{loss}, rig.get(gradient)});
}

}  // namespace

CASE("the objective with k1 and the token mean") {
  check(rig, kl_estimator::k1, aggregation::token_mean, {0.2, 0.2, 0.01, 0.5, 1, 0});
}

CASE("the objective with k2 and a constant divisor") {
  check(rig, kl_estimator::k2, aggregation::constant, {0.1, 0.3, 0.2, 0.1, 2, 50});
}

CASE("the objective with k3 and the mean of rollout means") {
  check(rig, kl_estimator::k3, aggregation::rollout_mean, {0.2, 0.27, 0.001, 0.3, 3, -1});
}

CASE("k3 keeps its digits from tiny to large") {
  expect_near({with_kl(rig, {1e-4}, 0)[0]}, {5.000167e-9}, {.relative = 1e-6});
  for (const double x : {-30.0, -0.5, -0x1p-12, 0.0, 0x1p-12, 0.25, 0.4990234375, 0.5, 3.0, 39.0}) {
    expect_near(with_kl(rig, {x}, 0), {std::expm1(x) - x, -std::expm1(x)}, {.relative = 1e-6});
  }
}

CASE("k3 keeps its digits where the series hands over to the exponential") {
  for (int step = -96; step <= 96; ++step) {
    const double x = step / 64.0;
    expect_near(with_kl(rig, {x}, 0), {std::expm1(x) - x, -std::expm1(x)}, {.relative = 1e-6});
  }
}

CASE("huge log-ratios follow the tangent at 40, and stay finite") {
  expect_near(with_kl(rig, {100}, 0), {61 * std::exp(40), -std::exp(40)}, {.relative = 1e-6});
  expect_near(with_kl(rig, {0}, -1, 1, -100), {61 * std::exp(40), std::exp(40)},
              {.relative = 1e-6});
  expect_near(with_kl(rig, {0}, 1, 1, -100), {-1.2, 0});
}

CASE("a batch with every token masked has loss 0 and gradient 0") {
  expect_equal(with_kl(rig, {nan, nan}, 1, 0), {0, 0, 0});
}

CASE("the objective names bad values") {
  expect_error("ref_policy_logprobs, rollout 0, token 1: is -inf", [&] {
    with_kl(rig, {0, -inf}, 1);
  });
  expect_error("advantage, rollout 0: is NaN", [&] { with_kl(rig, {0}, nan); });
  expect_error("the result, rollout 0, token 0: is not finite", [&] { with_kl(rig, {1e30}, 1); });
}

}  // namespace conformance::objective_cases
