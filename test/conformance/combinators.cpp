// Sums, filters, trust and reshaping on each kind of signal.
#include <calibrant/advantage/broadcast.hpp>
#include <calibrant/advantage/whiten.hpp>

#include "mix_parts.hpp"

namespace conformance::combinators_cases {
namespace {

using namespace mix_parts;
using reward::sum;
using reward::weighted;

constexpr filter::spread varied{0.25};

table progress(const rollouts& rows) {
  table values;
  for (const rollout& row : rows) values.push_back(row.progress);
  return values;
}

table two_token_sources(const rollouts& rows) {
  const table one = taught(rows);
  return each_place(
      rows, [&](std::size_t i, std::size_t t) { return one[i][t] - 2 * rows[i].token_rewards[t]; });
}

/// The ranges are 0 to 1 and -2 to 0, and pairs are compared on their sum mapped to [0, 1].
numbers answer_less_twice_the_judge(const rollouts& rows) {
  const numbers r = answered(rows);
  const auto unit = [&](double rollout::*bound) {
    return each_row(rows, [&](std::size_t i) {
      return ((std::isnan(rows[i].label) ? r[i] - 2 * (rows[i].*bound) : rows[i].label) + 2) / 3;
    });
  };
  return pairwise(rows, {unit(&rollout::upper), unit(&rollout::lower)}, 0.2);
}

numbers reshaped_rows(const rollouts& rows, const numbers& signal) {
  const numbers base = grpo(rows, rewards(rows));
  return each_row(rows, [&](std::size_t i) {
    return std::isnan(rows[i].reward) ? 0 : base[i] + 0.1 * (std::isnan(signal[i]) ? 0 : signal[i]);
  });
}

/// Missing in the groups that `varied` drops, and else 0.
numbers kept_by(const rollouts& rows, const numbers& signal) {
  const numbers kept = filtered(rows, signal, 0.25);
  return each_row(rows, [&](std::size_t i) {
    for (std::size_t j = 0; j < rows.size(); ++j) {
      if (rows[j].group == rows[i].group && !std::isnan(kept[j])) return 0.0;
    }
    return nan;
  });
}

numbers plus(numbers values, const numbers& marks) {
  for (std::size_t i = 0; i < values.size(); ++i) values[i] += marks[i];
  return values;
}

numbers kept_midpoints(const rollouts& rows) {
  return plus(midpoints(given_bounds(rows)), kept_by(rows, midpoints(given_bounds(rows))));
}

}  // namespace

// clang-format off
MIXES(pipeline(teacher, calibrate::token_sum{}), row_sums(rows, taught(rows)))
MIXES(pipeline(reward::given_turns{}, calibrate::turn_mean{}), row_means(rows, progress(rows), &rollout::turn_mask), column::turn_rewards = data.by_turn(&rollout::progress))
MIXES(pipeline(reward::given_turns{}, calibrate::turn_sum{}), row_sums(rows, progress(rows), &rollout::turn_mask), column::turn_rewards = data.by_turn(&rollout::progress))
MIXES(pipeline(reward::given_turns{}, product(), calibrate::turn_mean{}), trusted(rows, row_means(rows, progress(rows), &rollout::turn_mask)), column::turn_rewards = data.by_turn(&rollout::progress))
MIXES(pipeline(judge_bounds, on_intervals(rig, 0.8), calibrate::upper_bound{}), widened(rows, judged_bounds(rows), 0.8).upper)

MIXES(pipeline(sum(teacher, weighted(-2, reward::given_tokens{}))), two_token_sources(rows))
MIXES(pipeline(sum(answer, weighted(-2, judge_bounds)), in_pairs), answer_less_twice_the_judge(rows))

MIXES(pipeline(teacher, varied, by_returns), only_rows(rows, discounted(rows, taught(rows), 0.9), kept_by(rows, row_sums(rows, taught(rows)))))
MIXES(pipeline(judge_bounds, varied), kept_midpoints(rows))
MIXES(pipeline(pipeline(reward::outcome{}, varied), pipeline(advantage::dr_grpo{})), dr_grpo(rows, filtered(rows, rewards(rows), 0.25)))

MIXES(pipeline(answer, product(), advantage::reshaped(by_grpo)), reshaped_rows(rows, trusted(rows, answered(rows))))
MIXES(pipeline(judge_bounds, advantage::reshaped(by_grpo)), reshaped_rows(rows, midpoints(given_bounds(rows))))
// clang-format on

CASE("a sum, trust and reshaping by turn, worked by hand") {
  const group_index groups(rig.on, fixed_groups{2, 2});
  const batch data(groups, column::reward = rig.put<float>({1, 0}),
                   column::teacher_pass_rate = rig.put<float>({0.5, 0.5}),
                   column::turn_rewards = rig.put<float>({4, nan, 2, 0}, {2, 2}),
                   column::turn_mask = rig.put<int>({1, 1, 1, 0}, {2, 2}));
  const auto output = rig.blank<float>({2, 2});
  const auto twice = sum(reward::given_turns{}, pipeline(reward::given_turns{}, product()));
  pipeline{twice}(rig.on, data, output).get();
  expect_equal(rig.get(output), {6, nan, 3, 0});
  pipeline(twice, advantage::reshaped(advantage::dr_grpo{}, {.beta = 0.5}))(rig.on, data, output)
      .get();
  expect_equal(rig.get(output), {3.5, 0.5, 1, 0});
}

CASE("a token factor gives a rollout its mean, and no trust gives the whole range") {
  const batch data(column::lower = rig.put<float>({2, 2}), column::upper = rig.put<float>({3, 3}),
                   column::teacher_entropy = rig.put<float>({0, 99, 99, 99}, {2, 2}));
  const auto lower = rig.blank<float>({2});
  const auto upper = rig.blank<float>({2});
  const pipeline stages(reward::judge_interval{{1, 5}},
                        calibrate::reliability_product(calibrate::linear_confidence(9)));
  const diagnostics stats =
      stages(rig.on, data, rig.blank<float>({2}), output::lower = lower, output::upper = upper)
          .get();
  expect_equal(rig.get(lower), {1.5, 1});
  expect_equal(rig.get(upper), {4, 5});
  expect_equal({stats["confidence"], stats["interval_width"]}, {0.25, 3.25});
}

CASE("a dropped row gets no advantage from GAE, and its values as returns") {
  const group_index groups(rig.on, fixed_groups{4, 2});
  const batch data(groups, column::reward = rig.put<float>({1, 0, 1, 1}),
                   column::token_rewards = rig.put<float>({8, 8, 8, 8}, {4, 1}),
                   column::values = rig.put<float>({1, 2, 3, 4}, {4, 1}));
  const auto advantages = rig.blank<float>({4, 1});
  const auto returns = rig.blank<float>({4, 1});
  const auto kept = rig.blank<int>({4});
  pipeline(filter::rewards_differ{}, reward::given_tokens{}, advantage::gae{})(
      rig.on, data, advantages, output::returns = returns, output::kept = kept)
      .get();
  expect_equal(rig.get(advantages), {7, 6, 0, 0});
  expect_equal(rig.get(returns), {8, 8, 3, 4});
  expect_equal(rig.get(kept), {1, 1, 0, 0});
}

CASE("dropped rollouts stay out of whitening") {
  const group_index groups(rig.on, fixed_groups{4, 2});
  const auto output = rig.blank<float>({4, 1});
  pipeline(filter::rewards_differ{}, advantage::dr_grpo{}, advantage::broadcast{},
           advantage::whiten{})(
      rig.on, batch(groups, column::reward = rig.put<float>({1, 0, 1, 1})), output)
      .get();
  expect_near(rig.get(output), {0.707107, -0.707107, 0, 0});
}

CASE("the rows of an episode have one mean") {
  const group_index groups(rig.on, rig.put<int>({0, 0, 0}), rig.put<int>({5, 5, 6}));
  const batch data(groups, column::offsets = rig.put<int>({0, 2, 3, 4}),
                   column::token_rewards = rig.put<float>({1, 2, 6, 1}));
  const auto output = rig.blank<float>({3});
  pipeline(mean, advantage::dr_grpo{})(rig.on, data, output).get();
  expect_equal(rig.get(output), {1, 1, -1});
}

CASE("conformal clamps a slight overshoot, and refuses rewards on another scale") {
  const auto run = [&](const numbers& given) {
    const batch data(column::reward = rig.put<float>(given));
    return pipeline(on_points(rig))(rig.on, data, rig.blank<float>({given.size()})).get();
  };
  expect_near({run({-0.1, 0.5, 1.3, nan})["clamped_rewards"]}, {2.0 / 3});
  expect_error("the reward, rollout 1: lies far outside", [&] { run({1, 2, 0.5, 0.5, 0.5}); });
  expect_error("the reward: lies well outside", [&] { run({-0.3, -0.4, 0.1}); });
}

CASE("each term of a sum keeps its diagnostics") {
  const batch data(column::reward = rig.put<float>({1, nan, 1, 1}),
                   column::judge = rig.put<float>({nan, nan, 0.5, 1}));
  const auto output = rig.blank<float>({4});
  const diagnostics stats =
      pipeline(sum(reward::outcome{}, weighted(2, reward::judged{})))(rig.on, data, output).get();
  expect_equal(rig.get(output), {nan, nan, 2, 3});
  expect_equal({stats["missing_rewards"], stats["missing_rewards_2"]}, {0.25, 0.5});
}

CASE("ranges that do not fit are refused") {
  const batch data(column::reward = rig.put<float>({7}), column::lower = rig.put<float>({0}),
                   column::upper = rig.put<float>({1}));
  const auto run = [&](const auto&... stages) {
    pipeline(stages...)(rig.on, data, rig.blank<float>({1})).get();
  };
  expect_error("a plain reward beside intervals, rollout 0: is outside",
               [&] { run(sum(reward::outcome{}, judge_bounds)); });
  run(sum(reward::outcome{{0, 10}}, judge_bounds));
  expect_error<error>("the intervals' reward range is 0 to 2, but their calibrator's is 0 to 1",
                      [&] { run(weighted(2, judge_bounds), on_intervals(rig)); });
}

}  // namespace conformance::combinators_cases
