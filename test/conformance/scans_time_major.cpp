// Arrays of [steps, environments], which the CPU scans across rows, and columns of 16-bit floats.
#include <calibrant/advantage/gae.hpp>
#include <calibrant/advantage/whiten.hpp>
#include <calibrant/calibrate/return_scale.hpp>
#include <calibrant/pipeline.hpp>

#include "harness.hpp"

namespace conformance::time_major_cases {
namespace {

/// Every value is exact in bfloat16. The flat arrays are [steps, environments].
struct buffer {
  test_rig& rig;
  std::size_t steps;
  std::size_t environments;
  numbers rewards = drawn(1, [](unsigned k) { return k % 17 / 8.0 - 1; });
  numbers values = drawn(2, [](unsigned k) { return k % 31 / 4.0; });
  numbers done = drawn(3, [](unsigned k) { return k % 11 == 0; });
  numbers mask = drawn(4, [](unsigned k) { return k % 200 != 0; });
  numbers bootstrap{values.rbegin(), values.rbegin() + static_cast<index_t>(environments)};

  [[nodiscard]] numbers drawn(unsigned state, auto value_of) const {
    numbers all(steps * environments);
    for (double& value : all) value = value_of((state = state * 1664525U + 1013904223U) >> 16U);
    return all;
  }

  template <class T>
  [[nodiscard]] array_of<T> by_row(const numbers& flat) const {
    return {rig.put<T>(flat).data(), {environments, steps}, {1, environments}};
  }

  template <class Real = float>
  [[nodiscard]] auto columns() const {
    return batch(column::token_rewards = by_row<Real>(rewards),
                 column::values = by_row<Real>(values),
                 column::terminated = by_row<std::uint8_t>(done), column::mask = by_row<char>(mask),
                 column::bootstrap_value = rig.put<float>(bootstrap))
        .with({.masked_is_padding = true});
  }

  [[nodiscard]] array_of<float> blank() const {
    return by_row<float>(numbers(rewards.size(), test_rig::untouched));
  }

  [[nodiscard]] numbers plain_gae(double gamma, double lambda) const {
    numbers advantages(rewards.size());
    for (std::size_t e = 0; e < environments; ++e) {
      double next_value = bootstrap[e];
      double next = 0;
      for (std::size_t t = steps; t-- > 0;) {
        const std::size_t at = t * environments + e;
        if (mask[at] == 0) continue;
        next = rewards[at] - values[at] + (1 - done[at]) * gamma * (next_value + lambda * next);
        advantages[at] = next;
        next_value = values[at];
      }
    }
    return advantages;
  }

  [[nodiscard]] numbers plain_whitened(numbers given) const {
    double count = 0;
    double sum = 0;
    double squares = 0;
    for (std::size_t i = 0; i < given.size(); ++i) {
      count += mask[i];
      sum += given[i];
    }
    for (std::size_t i = 0; i < given.size(); ++i) {
      given[i] = mask[i] * (given[i] - sum / count);
      squares += given[i] * given[i];
    }
    for (double& value : given) value /= std::sqrt(squares / (count - 1) + 1e-8);
    return given;
  }
};

constexpr advantage::gae usual{0.99, 0.95};
constexpr tolerance rounding{1e-6, 1e-6};

}  // namespace

CASE("time-major GAE and its whitening are the plain loops', for any number of environments") {
  for (const std::size_t environments : {15U, 16U, 64U, 583U}) {
    const buffer given{rig, 67, environments};
    const numbers wanted = given.plain_gae(usual.gamma, usual.lambda);
    const auto advantages = given.blank();
    const auto returns = given.blank();
    pipeline{usual}(rig.on, given.columns(), advantages, output::returns = returns).get();
    expect_near(rig.get(advantages), wanted, rounding);

    numbers targets = wanted;
    for (std::size_t i = 0; i < wanted.size(); ++i) targets[i] += given.mask[i] * given.values[i];
    expect_near(rig.get(returns), targets, rounding);

    pipeline(usual, advantage::whiten{})(rig.on, given.columns(), advantages).get();
    expect_near(rig.get(advantages), given.plain_whitened(wanted), rounding);
  }
}

CASE("a time-major reward that is missing leaves its environment out, and no other") {
  buffer given{rig, 70, 128};
  given.mask.assign(given.mask.size(), 1);
  numbers wanted = given.plain_gae(usual.gamma, usual.lambda);
  given.rewards[40 * 128 + 100] = nan;
  const auto columns = given.columns();
  for (std::size_t i = 100; i < wanted.size(); i += 128) wanted[i] = given.mask[i] = 0;
  const auto advantages = given.blank();
  const auto returns = given.blank();
  const diagnostics stats =
      pipeline{usual}(rig.on, columns, advantages, output::returns = returns).get();
  expect_near(rig.get(advantages), wanted, rounding);
  expect_near({rig.get(returns)[100], stats["missing_token_rewards"] * 70 * 128},
              {given.values[100], 1});
  pipeline(usual, advantage::whiten{})(rig.on, columns, advantages).get();
  expect_near(rig.get(advantages), given.plain_whitened(wanted), rounding);
}

CASE("what a time-major mask would lose is named by its environment and its step") {
  buffer given{rig, 70, 128};
  given.mask.assign(given.mask.size(), 1);
  given.done.assign(given.done.size(), 0);
  const std::size_t hidden = 40 * 128 + 100;
  given.mask[hidden] = 0;
  const auto run = [&] { pipeline{usual}(rig.on, given.columns().with({}), given.blank()).get(); };
  given.rewards[hidden] = 1;
  expect_error("token_rewards, rollout 100, token 40: is not 0 under the mask", run);
  given.rewards[hidden] = 0;
  given.done[hidden] = 1;
  expect_error("terminated, rollout 100, token 40: is set under the mask", run);
}

CASE("a time-major fault is named by its environment and its step, and the first one wins") {
  buffer given{rig, 70, 583};
  given.mask.assign(given.mask.size(), 1);
  const auto at = [&](std::size_t environment, std::size_t step) {
    return step * 583 + environment;
  };
  given.rewards[at(582, 1)] = given.rewards[at(530, 69)] = given.rewards[at(530, 5)] = inf;
  expect_error("token_rewards, rollout 530, token 5: is +inf",
               [&] { pipeline{usual}(rig.on, given.columns(), given.blank()).get(); });
  expect_error("token_rewards, rollout 530, token 5: is +inf", [&] {
    pipeline(advantage::whiten{})(rig.on, given.columns(), given.blank()).get();
  });

  given.rewards.assign(given.rewards.size(), 0);
  given.rewards[at(3, 0)] = 3e38;
  given.values[at(3, 0)] = -3e38;
  expect_error("the result, rollout 3, token 0: is not finite",
               [&] { pipeline{usual}(rig.on, given.columns(), given.blank()).get(); });
}

CASE("the return scale keeps a spread that the mean dwarfs, in either layout") {
  buffer given{rig, 256, 64};
  for (std::size_t i = 0; i < given.rewards.size(); ++i)
    given.rewards[i] = i % 2 == 0 ? 16000001 : 16000003;
  const dimensions shape{given.steps, given.environments};
  const auto variance = [&](array_of<float> rewards, array_of<float> output) {
    const pipeline scale(calibrate::return_scale{.gamma = 0});
    return scale(rig.on, batch(column::token_rewards = rewards), output).get()["return_variance"];
  };
  expect_near({variance(given.by_row<float>(given.rewards), given.blank()),
               variance(rig.put<float>(given.rewards, shape), rig.blank<float>(shape))},
              {1, 1}, {1e-9});
}

CASE("token columns of 16-bit floats give what their values give in float") {
  for (const std::size_t environments : {1U, 70U}) {
    buffer given{rig, 150, environments};
    const auto advantages = given.blank();
    const numbers wanted = given.plain_gae(usual.gamma, usual.lambda);
    pipeline{usual}(rig.on, given.columns<bfloat16>(), advantages).get();
    expect_near(rig.get(advantages), wanted, rounding);
    pipeline{usual}(rig.on, given.columns<float16>(), advantages).get();
    expect_near(rig.get(advantages), wanted, rounding);
    given.values[9 * environments] = nan;
    expect_error("values, rollout 0, token 9: is NaN",
                 [&] { pipeline{usual}(rig.on, given.columns<float16>(), advantages).get(); });
  }
}

}  // namespace conformance::time_major_cases
