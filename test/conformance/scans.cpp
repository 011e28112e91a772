// Returns, GAE and whitening: worked values, and inputs that trip other implementations.
#include <calibrant/advantage/gae.hpp>
#include <calibrant/advantage/whiten.hpp>
#include <calibrant/pipeline.hpp>

#include "harness.hpp"

namespace conformance::scans_cases {
namespace {

template <class T>
array_of<T> one_row(test_rig& rig, const numbers& values) {
  return rig.put<T>(values, {1, values.size()});
}

template <class Real = float>
numbers whitened(test_rig& rig, const numbers& values, const numbers& mask, double left_alone) {
  const auto output = rig.blank<Real>({1, values.size()});
  const batch data(column::token_rewards = one_row<Real>(rig, values),
                   column::mask = one_row<char>(rig, mask));
  const diagnostics stats = pipeline(advantage::whiten{})(rig.on, data, output).get();
  expect_equal({stats["unwhitened_tokens"]}, {left_alone});
  return rig.get(output);
}

}  // namespace

CASE("masked tokens use up no discount step") {
  const auto returns = rig.blank<float>({1, 6});
  const auto mask = column::mask = one_row<char>(rig, {1, 1, 0, 0, 1, 1});
  const batch data(mask, column::token_rewards = one_row<float>(rig, {0, 0, nan, inf, 0, 1}));
  const advantage::discounted_return halved{.gamma = 0.5};
  pipeline{halved}(rig.on, data, returns).get();
  expect_equal(rig.get(returns), {0.125, 0.25, 0, 0, 0.5, 1});
  const auto of_outcome = rig.blank<float>({1, 6});
  pipeline(reward::outcome{}, halved)(rig.on, batch(mask, column::reward = rig.put<float>({1})),
                                      of_outcome)
      .get();
  expect_equal(rig.get(of_outcome), {0.125, 0.25, 0, 0, 0.5, 1});
}

CASE("GAE bootstraps a truncated row, and gives the critic its targets") {
  const auto advantages = rig.blank<float>({2, 2});
  const auto returns = rig.blank<float>({2, 2});
  const auto values = column::values = rig.put<float>({1, 2, 1, 2}, {2, 2});
  const advantage::gae halves{.gamma = 0.5, .lambda = 0.5};

  // The deltas are [0, -1] and, with the bootstrap, [0, 3].
  const batch by_token(values, column::token_rewards = rig.put<float>({0, 1, 0, 1}, {2, 2}),
                       column::bootstrap_value = rig.put<float>({0, 8}));
  pipeline{halves}(rig.on, by_token, advantages, output::returns = returns).get();
  expect_equal(rig.get(advantages), {-0.25, -1, 0.75, 3});
  expect_equal(rig.get(returns), {0.75, 1, 1.75, 5});

  const batch by_rollout(values, column::reward = rig.put<float>({1, nan}));
  pipeline(reward::outcome{}, halves)(rig.on, by_rollout, advantages, output::returns = returns)
      .get();
  expect_equal(rig.get(advantages), {-0.25, -1, 0, 0});
  expect_equal(rig.get(returns), {0.75, 1, 1, 2});
}

CASE("a row that stops within an episode is cut short") {
  const auto advantages = rig.blank<float>({1, 3});
  const auto run = [&](const numbers& terminated, const auto&... more) {
    const batch data(column::token_rewards = one_row<float>(rig, {1, 1, 0}),
                     column::values = one_row<float>(rig, {0, 0, 0}),
                     column::mask = one_row<char>(rig, {1, 1, 0}),
                     column::terminated = one_row<std::uint8_t>(rig, terminated),
                     column::next_values = one_row<float>(rig, {0, 10, 99}), more...);
    pipeline(advantage::gae{.gamma = 0.5})(rig.on, data, advantages).get();
    return rig.get(advantages);
  };
  expect_equal(run({0, 0, 0}), {4, 6, 0});
  expect_equal(run({0, 1, 0}), {1.5, 1, 0});
  expect_equal(run({7, 0, 0}), {1, 6, 0});
  expect_equal(run({0, 0, 0}, column::bootstrap_value = rig.put<float>({10})), {4, 6, 0});
  expect_error("bootstrap_value, rollout 0: differs from the row's last `next_values`", [&] {
    run({0, 0, 0}, column::bootstrap_value = rig.put<float>({2}));
  });
}

CASE("flags take what masks take") {
  const auto run = [&](const auto& terminated) {
    const auto advantages = rig.blank<float>({1, 2});
    const batch data(column::token_rewards = one_row<float>(rig, {1, 1}),
                     column::values = one_row<float>(rig, {0, 0}), column::terminated = terminated);
    pipeline(advantage::gae{})(rig.on, data, advantages).get();
    return rig.get(advantages);
  };
  const auto bytes = one_row<std::uint8_t>(rig, {1, 0});
  expect_equal(run(array_of<bool>(reinterpret_cast<bool*>(bytes.data()), {1, 2})), {1, 1});
  expect_error("terminated, rollout 0, token 0:", [&] { run(one_row<int>(rig, {-100, 0})); });
  expect_error("terminated, rollout 0, token 1:", [&] { run(one_row<float>(rig, {0, 0.5})); });
}

CASE("each row may have its own lambda, and the returns another") {
  const auto advantages = rig.blank<float>({2, 2});
  const auto returns = rig.blank<float>({2, 2});
  const batch data(column::token_rewards = rig.put<float>({0, 1, 0, 3}, {2, 2}),
                   column::values = rig.put<float>({0, 0, 1, 2}, {2, 2}),
                   column::row_lambda = rig.put<float>({0.5, 0.75}));
  pipeline(advantage::gae_by_row{})(rig.on, data, advantages, output::returns = returns).get();
  expect_equal(rig.get(advantages), {0.5, 1, 1.75, 1});
  expect_equal(rig.get(returns), {0.5, 1, 2.75, 3});
  pipeline(advantage::gae_by_row{.returns_lambda = 1})(rig.on, data, advantages,
                                                       output::returns = returns)
      .get();
  expect_equal(rig.get(advantages), {0.5, 1, 1.75, 1});
  expect_equal(rig.get(returns), {1, 1, 3, 3});
}

CASE("a row's lambda may follow from its length, with a floor of 0") {
  const auto advantages = rig.blank<float>({2, 2});
  const auto returns = rig.blank<float>({2, 2});
  // The lambdas are 0 and 0.75, and the deltas [0, 1] and [1, 1].
  const batch data(column::token_rewards = rig.put<float>({0, 1, 0, 3}, {2, 2}),
                   column::values = rig.put<float>({0, 0, 1, 2}, {2, 2}),
                   column::length = rig.put<float>({1, 8}));
  pipeline(advantage::length_adaptive_gae{.alpha = 0.5})(rig.on, data, advantages,
                                                         output::returns = returns)
      .get();
  expect_equal(rig.get(advantages), {0, 1, 1.75, 1});
  expect_equal(rig.get(returns), {1, 1, 3, 3});
}

CASE("GAE keeps its digits where values dwarf advantages") {
  const std::size_t length = 300;
  const auto advantages = rig.blank<float>({1, length});
  const batch data(column::values = one_row<float>(rig, numbers(length, 1e6)),
                   column::token_rewards = one_row<float>(rig, numbers(length, 0x1p-10)),
                   column::bootstrap_value = rig.put<float>({1e6}));
  pipeline(advantage::gae{.lambda = 0.9})(rig.on, data, advantages).get();
  numbers wanted;
  for (std::size_t left = length; left > 0; --left) {
    wanted.push_back(0x1p-10 * (1 - std::pow(0.9, left)) / 0.1);
  }
  expect_near(rig.get(advantages), wanted, {.relative = 1e-6});
}

CASE("a scan names bad values and overflow") {
  const auto run = [&](const numbers& rewards, const numbers& values) {
    const batch data(column::token_rewards = one_row<float>(rig, rewards),
                     column::values = one_row<float>(rig, values));
    pipeline(advantage::gae{})(rig.on, data, rig.blank<float>({1, 3})).get();
  };
  expect_error("values, rollout 0, token 1: is NaN", [&] { run({0, nan, 0}, {0, nan, nan}); });
  expect_error("token_rewards, rollout 0, token 2: is +inf", [&] { run({0, 0, inf}, {0, 0, 0}); });
  expect_error("the result, rollout 0, token 0: is not finite", [&] {
    run({0, 3e38, 3e38}, {0, 0, 0});
  });
}

CASE("a fault keeps its place anywhere in a row, with a unit stride and without") {
  constexpr std::size_t length = 600;
  for (const std::size_t stride : {1U, 2U}) {
    const auto row = [&](std::initializer_list<std::size_t> places, double value) {
      numbers values(length * stride);
      for (const std::size_t place : places) values[place * stride] = value;
      return array_of<float>(rig.put<float>(values).data(), {1, length}, {0, stride});
    };
    const auto refuses = [&](const char* name, std::size_t token, const auto& stage,
                             const array_of<float>& rewards, const array_of<float>& values) {
      expect_error(detail::message(name, ", rollout 0, token ", token, ":"), [&] {
        const batch data(column::token_rewards = rewards, column::values = values);
        pipeline{stage}(rig.on, data, rig.blank<float>({1, length})).get();
      });
    };
    for (const std::size_t at : {0U, 31U, 32U, 127U, 128U, 255U, 256U, 311U, 598U, 599U}) {
      refuses("token_rewards", at, advantage::whiten{}, row({at, 599}, inf), row({}, 0));
      // The first column's fault wins, though the scan meets the other's first.
      refuses("token_rewards", at, advantage::gae{}, row({at}, inf), row({599}, nan));
      refuses("the result", at, advantage::gae{0}, row({at, 599}, 3e38), row({at, 599}, -3e38));
    }
  }
}

CASE("whitening gives the worked values, wherever the mean lies") {
  const numbers wanted{-0.734847, -0.489898, 0, -0.244949, 1.469694};
  const numbers mask{1, 1, 0, 1, 1};
  expect_near(whitened(rig, {1, 2, nan, 3, 10}, mask, 0), wanted);
  expect_near(whitened<double>(rig, {1e12 + 1, 1e12 + 2, 0, 1e12 + 3, 1e12 + 10}, mask, 0), wanted);
  expect_near(whitened(rig, {16e6 + 1, 16e6 + 2, 0, 16e6 + 3, 16e6 + 10}, mask, 0), wanted);
  expect_equal(whitened(rig, numbers(999, 0.1), numbers(999, 1), 0), numbers(999));
  expect_equal(whitened<double>(rig, numbers(999, 0.1), numbers(999, 1), 0), numbers(999));
}

CASE("whitening leaves a lone token as it is, and counts it") {
  expect_equal(whitened(rig, {9, 5, 9}, {0, 1, 0}, 1), {0, 5, 0});
  expect_equal(whitened(rig, {9, 5, 9}, {0, 0, 0}, 0), {0, 0, 0});
}

}  // namespace conformance::scans_cases
