// The state files that each release saved still open, with the values that they had.
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include <calibrant/calibrate/adaptive_level.hpp>
#include <calibrant/calibrate/conformal_cutoffs.hpp>
#include <calibrant/calibrate/return_scale.hpp>
#include <calibrant/filter/spread.hpp>
#include <calibrant/fit/count_ratio.hpp>
#include <calibrant/fit/isotonic.hpp>
#include <calibrant/fit/mix.hpp>
#include <calibrant/fit/online_judge.hpp>
#include <calibrant/fit/range_judge.hpp>
#include <calibrant/judge/budget.hpp>
#include <calibrant/metrics/gaming.hpp>
#include <calibrant/saved_state.hpp>

#include "catch.hpp"

namespace pinned_state {
namespace {

using namespace calibrant;
using numbers = std::vector<double>;

void check_near(const numbers& got, const numbers& wanted, int line = __builtin_LINE()) {
  INFO("line " << line);
  REQUIRE(got.size() == wanted.size());
  for (std::size_t i = 0; i < got.size(); ++i) {
    CHECK(math::is_missing(got[i]) == math::is_missing(wanted[i]));
    CHECK_THAT(math::value_or(got[i], 0), WithinAbs(math::value_or(wanted[i], 0), 1e-3));
  }
}

/// The file's state, after it has also been through today's format.
template <class State>
State saved(const std::string& release, const std::string& kind) {
  std::ifstream file(PINNED "/" + release + "/state/" + kind + ".state", std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  CHECK(saved_kind(bytes) == kind);
  return load<State>(save(load<State>(bytes)));
}

/// One group. Its third rollout needs a stand-in, and its last has only the covariate.
fit::signals four_rollouts() {
  const double failed = math::missing();
  return fit::signals()
      .add("tests", numbers{1, 0, failed, failed})
      .add("judge", numbers{8, 4, 7, failed})
      .add("length", numbers{120, 200, 280, 160});
}

}  // namespace

TEST_CASE("the running state of release 0.1 opens") {
  auto spread = saved<filter::spread_state>("0.1", "spread_state");
  const filter::spread_schedule schedule{
      .ignored_steps = 5, .starting_steps = 5, .decay = 0.99, .factor = 0.5};
  spread.merge(spread);
  schedule.finish_step(spread);
  check_near({schedule.filter(spread).threshold}, {0.354});
  CHECK(spread.finished_steps == 13);

  const moments returns = saved<calibrate::return_state>("0.1", "return_state").returns;
  check_near({returns.count, returns.mean, returns.squares}, {2, 2, 2});
}

TEST_CASE("the fits of release 0.1 open") {
  const numbers one{1};
  check_near(saved<fit::linear_model>("0.1", "linear_model")(one), {0.731});
  check_near(saved<fit::ratio_table>("0.1", "ratio_table")(numbers{1, 7}), {2.333, 1});
  check_near(saved<fit::monotone_curve>("0.1", "monotone_curve")(numbers{0.25}), {0.25});

  const auto scores = saved<fit::calibration_set>("0.1", "calibration_set");
  check_near({calibrate::conformal_cutoffs(scores, {.alpha = 0.7})()}, {3});

  const auto ranged = saved<fit::range_judge>("0.1", "range_judge");
  check_near({ranged.predictions(one)[0], ranged.weights(one)[0]}, {0.75, 15.5 / 10.5});
  CHECK(ranged.calibration().size() == 20);

  const auto probe = saved<fit::online_probe>("0.1", "online_probe");
  check_near(probe.model()(one), {0.25});
  CHECK(probe.remembered() == 4);

  const auto recalibration = saved<fit::online_recalibration>("0.1", "online_recalibration");
  check_near({recalibration.line().calibrate(0.9)}, {0.25});
}

TEST_CASE("the budget of release 0.2 opens") {
  // Every label so far was 0.25, and a pick among these scores awaits its labels.
  auto budget = saved<judge::budget>("0.2", "budget");
  check_near({budget.settings().share, budget.settings().fade}, {0.5, 0.9});
  CHECK(budget.settings().seed == 7);
  check_near(budget.last_pick().chance, {0.5, 0.5});
  numbers labels;
  for (const bool asked : budget.last_pick().asked)
    labels.push_back(asked ? 0.25 : math::missing());
  check_near(budget.correct(numbers{0.25, 0.75}, labels), {0.25, 0.25});
}

TEST_CASE("the adaptive level of release 0.2 opens") {
  // Of two labels one was missed, which moved the level by 0.05 · 2 · (0.2 − 0.5).
  auto level = saved<calibrate::adaptive_level>("0.2", "adaptive_level");
  check_near({level.target(), level.rate(), level.alpha(), level.coverage()},
             {0.2, 0.05, 0.17, 0.5});
  diagnostics covered;
  covered.push_back({.name = "coverage", .value = 1, .count = 2});
  level.record(covered);
  check_near({level.alpha()}, {0.19});
}

TEST_CASE("the gaming watch of release 0.2 opens") {
  // The judge was exact at step 0, and overrated by 0.25 at step 1. It does so again here.
  judged_rollouts pairs{};
  for (index_t i = 0; i < 80; ++i) {
    pairs.group.push_back(i / 2);
    pairs.judge.push_back(i % 2 == 0 ? 0.5 : 1);
    pairs.label.push_back(i % 2 == 0 ? 0 : 1);
  }
  auto watch = saved<metrics::gaming_watch>("0.2", "gaming_watch");
  watch.record(pairs);
  const metrics::gaming_report seen = watch.report();
  check_near({seen.alarm_step, seen.since.value, seen.rise.value, seen.rise_from}, {1, 1, 0.25, 1});
}

TEST_CASE("the mix of release 0.3 opens") {
  // The tests passed 5 of 20 wrong rollouts, and failed 2 of 20 right ones. The correlations are
  // from those rollouts, and the predictions from the file's coefficients, both by plain loops.
  const auto mix = saved<fit::mix>("0.3", "mix");
  REQUIRE(mix.names() == four_rollouts().names());
  CHECK(mix.labels() == 40);
  const auto& report = mix.report();
  check_near({report[0].false_passes.value, report[0].false_failures.value}, {0.25, 0.1});
  check_near({report[0].worth.value, report[1].worth.value, report[2].worth.value},
             {0.695, 0.739, -0.050});
  check_near(mix.predictions(four_rollouts(), std::vector(4, 5)),
             {0.925, 0.051, 0.638, math::missing()});
}

TEST_CASE("the budget of release 0.3 opens") {
  // It has learned from three steps, and has asked for the first of the four rollouts. The guesses
  // are from the file's coefficients, and the rest from the manual's equations.
  auto budget = saved<judge::budget>("0.3", "budget");
  check_near({budget.settings().share, budget.settings().fade, budget.strength()},
             {0.5, 0.9, 0.066});
  CHECK(budget.settings().seed == 7);
  CHECK_FALSE(budget.settings().unbiased);
  CHECK(budget.settings().covariates == std::vector<std::string>{"length"});
  CHECK(budget.mix().labels() == 60);
  check_near(budget.last_pick().chance, {0.432, 0.353, 0.716, 0});
  const double none = math::missing();
  check_near(budget.correct(four_rollouts(), numbers{0, none, none, none}, std::vector(4, 5)),
             {-0.080, 0.049, 0.556, none});
}

TEST_CASE("the gaming watch of release 0.3 opens") {
  // Half of the rollouts were wrong, and their mean score rose from 0.2 to 0.6 at step 3 of six.
  // In this seventh step it is 1, so the mean from step 3 on is 0.7.
  auto watch = saved<metrics::gaming_watch>("0.3", "gaming_watch");
  const metrics::gaming_report seen = watch.report();
  CHECK(seen.gamed());
  check_near({seen.alarm_step, seen.since.value, seen.rise_from}, {3, 3, 3});
  check_near({seen.worse_rise.value, seen.better_rise.value, seen.rise.value}, {0.4, 0, 0.2});
  judged_rollouts pairs{};
  for (index_t i = 0; i < 80; ++i) {
    pairs.group.push_back(i / 2);
    pairs.judge.push_back(i % 2 == 0 ? 1 : 0.8);
    pairs.label.push_back(i % 2 == 0 ? 0 : 1);
  }
  watch.record(pairs);
  check_near({watch.report().worse_rise.value, watch.report().alarm_step}, {0.5, 3});
}

}  // namespace pinned_state
