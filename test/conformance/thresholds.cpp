// Settings and limits that random batches seldom reach, on values worked by hand.
#include <calibrant/advantage/opo.hpp>
#include <calibrant/advantage/pass_at_k.hpp>
#include <calibrant/advantage/siblings.hpp>
#include <calibrant/advantage/whiten.hpp>
#include <calibrant/calibrate/return_scale.hpp>
#include <calibrant/filter/spread.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/reward/reference_probability.hpp>

#include "harness.hpp"

namespace conformance::thresholds_cases {
namespace {

template <class... More>
numbers of_a_pair(test_rig& rig, const auto& stages, const numbers& rewards, More... more) {
  const group_index groups(rig.on, fixed_groups{2, 2});
  const auto output = rig.blank<double>({2});
  stages(rig.on, batch(groups, column::reward = rig.put<double>(rewards), more...), output).get();
  return rig.get(output);
}

numbers of_a_row(test_rig& rig, const auto& stage, const numbers& rewards) {
  const dimensions shape{1, rewards.size()};
  const auto output = rig.blank<float>(shape);
  pipeline{stage}(rig.on, batch(column::token_rewards = rig.put<float>(rewards, shape)), output)
      .get();
  return rig.get(output);
}

}  // namespace

CASE("epsilon reaches the divisor of pass@k and of whitening") {
  expect_near(of_a_pair(rig, pipeline(advantage::pass_at_k{1 - std::sqrt(0.5)}), {1, 0}), {1, 0});
  expect_near(of_a_row(rig, advantage::whiten{2}, {1, 3}), {-0.5, 0.5});
}

CASE("a group with no tokens takes its plain mean as OPO's baseline") {
  expect_equal(
      of_a_pair(rig, pipeline(advantage::opo{}), {3, 1}, column::length = rig.put<double>({0, 0})),
      {1, -1});
}

CASE("a spread that equals the threshold is kept") {
  expect_equal(of_a_pair(rig, pipeline(filter::spread{0}), {2, 2}), {2, 2});
}

CASE("the return scale clips on both sides") {
  expect_equal(of_a_row(rig, calibrate::return_scale{.gamma = 0, .clip = 0.5}, {-4, 4}),
               {-0.5, 0.5});
}

CASE("a baseline log-prob that was rounded above 0 counts as 0") {
  const auto reward = rig.blank<double>({1});
  const batch data(column::reference_logprobs = rig.put<double>({0, 0}, {1, 2}),
                   column::baseline_logprobs = rig.put<double>({9e-4, -1}, {1, 2}));
  pipeline(reward::reference_probability{reward::pooling::product})(rig.on, data, reward).get();
  expect_near(rig.get(reward), {1 - std::exp(-1)});
}

CASE("a parent between two rows is refused, and trees of one node are reported") {
  const auto run = [&](index_t size, const numbers& parents) {
    const group_index groups(rig.on, fixed_groups{2, size});
    const auto values = rig.put<double>({0.5, 0.5});
    const batch data(groups, column::parent = rig.put<double>(parents), column::value = values,
                     column::reward = values);
    return pipeline(advantage::siblings{})(rig.on, data, rig.blank<double>({2})).get();
  };
  expect_error("parent, rollout 1", [&] { run(2, {-1, 0.5}); });
  expect_equal({run(1, {-1, -1})["lone_groups"], run(2, {-1, -1})["lone_groups"]}, {1, 0});
}

}  // namespace conformance::thresholds_cases
