// What learns from labels, and what intervals report of themselves, on values worked by hand.
#include <calibrant/advantage/dr_grpo.hpp>
#include <calibrant/calibrate/active_labels.hpp>
#include <calibrant/recipes/range_grpo.hpp>
#include <calibrant/reward/judged_outcome.hpp>
#include <calibrant/reward/mixed.hpp>

#include "harness.hpp"

namespace conformance::labels_cases {

CASE("active labels correct a guess by the chance of asking") {
  // Labels that each score fixes exactly, so that the guesses are those labels.
  judge::budget budget({.share = 1, .unbiased = true});
  const numbers scores{0.9, 0.3, 0.7, 0.1};
  static_cast<void>(budget.pick(scores));
  expect_equal(budget.correct(scores, numbers{0.8, 0.6, 0.5, 0.1}), {0.8, 0.6, 0.5, 0.1});
  for (int step = 0; step < 40; ++step) {
    static_cast<void>(budget.pick(scores));
    static_cast<void>(budget.correct(scores, numbers{0.8, 0.6, 0.5, 0.1}));
  }

  const group_index groups(rig.on, fixed_groups{4, 4});
  const auto rewards = rig.blank<double>({4});
  const auto advantages = rig.blank<double>({4});
  const pipeline stages(reward::judged{}, calibrate::active_labels(rig.on, budget),
                        advantage::dr_grpo{});
  const auto run = [&](const numbers& chances) {
    const batch data(groups, column::judge = rig.put<double>(scores),
                     column::label = rig.put<double>({1, nan, 0, nan}),
                     column::chance = rig.put<double>(chances));
    return stages(rig.on, data, advantages, output::reward = rewards).get();
  };
  expect_equal({run({0.5, 0.25, 0.25, 0.1})["labelled_rollouts"]}, {0.5});
  expect_near(rig.get(rewards), {1.2, 0.6, -1.5, 0.1});
  expect_near(rig.get(advantages), {1.1, 0.5, -1.6, 0});
  expect_error("chance, rollout 2: is 0", [&] { run({0.5, 0.25, 0, 0.1}); });

  static_cast<void>(budget.pick(scores, std::vector{0, 0, 1, 1}));
  expect_error<error>("active_labels sees one score",
                      [&] { static_cast<void>(calibrate::active_labels(rig.on, budget)); });
}

CASE("a mix gives the labels' own formula, and the host's rewards where signals failed") {
  const auto as_signals = [](const numbers& a, const numbers& b) {
    return fit::signals().add("a", a).add("b", b);
  };
  numbers a, b, labels;
  std::vector<index_t> ids;
  for (int i = 0; i < 4000; ++i) {
    a.push_back(i % 7);
    b.push_back(100 * (i % 11) + 50 * (i % 7));
    labels.push_back(a.back() - b.back() / 100);
    ids.push_back(i / 4);
  }
  const fit::mix mix(as_signals(a, b), labels, ids);

  ids = {5, 2, 5, 2, 5, 9, 9};
  const group_index groups(rig.on, rig.put<index_t>(ids));
  const auto rewards = rig.blank<double>({7});
  const auto run = [&](const numbers& rows) {
    const batch data(groups, column::signals = rig.put<double>(rows, {7, 2}));
    pipeline(reward::mixed(rig.on, mix))(rig.on, data, rewards).get();
    return rig.get(rewards);
  };
  expect_near(run({1, 300, 2, 400, 3, 900, 4, 500, 5, 600, 2, 700, 4, 800}),
              {-2, -2, -6, -1, -1, -5, -4});
  const numbers got = run({1, 300, nan, 400, 3, nan, 4, 500, nan, nan, nan, 700, nan, 800});
  expect_near(got, mix.predictions(as_signals({1, nan, 3, 4, nan, nan, nan},
                                              {300, 400, nan, 500, nan, 700, 800}),
                                   ids));
  expect(math::is_missing(got[4]) && got[5] > got[6], "only a rollout with no signal is missing");
  const batch narrow(groups, column::signals = rig.blank<double>({7, 1}));
  expect_error<error>("signals has shape [7, 1]",
                      [&] { pipeline(reward::mixed(rig.on, mix))(rig.on, narrow, rewards).get(); });
}

CASE("intervals report the coverage to expect after a cap, and the size of what they teach") {
  fit::calibration_set set = fit::calibration_set::from_scores(numbers{0.1, 0.2, 0.2, 0.3, 0.4});
  set.reweigh(numbers{1, 1, 1, 1, 6});
  const group_index groups(rig.on, fixed_groups{4, 2});
  const pipeline stages(reward::prediction{},
                        calibrate::conformal(rig.on, set, {.alpha = 0.7, .cap = 1}),
                        advantage::pairwise{});
  const batch data(groups, column::prediction = rig.put<double>({0.5, 0.5, 0.2, 0.8}),
                   column::weight = rig.put<double>({2, 2, 5, 5}),
                   column::label = rig.put<double>({1, 0, nan, nan}));
  const diagnostics stats = stages(rig.on, data, rig.blank<double>({4})).get();
  // The cutoff is the second score, which a third equals. They weigh 3 of 10, beside the query.
  expect_near({stats["expected_coverage"]}, {(3.0 / 12 + 3.0 / 15) / 2});
  // Each unlabelled interval is 2 · 0.2 wide.
  expect_near({stats["labelled_advantage"], stats["unlabelled_advantage"]},
              {0.5, 0.6 / 2 / (1 + 0.8 / 0.2)});
}

}  // namespace conformance::labels_cases
