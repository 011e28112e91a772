// Scorers, density ratios, and the judge that puts them together.
#include <algorithm>
#include <cmath>
#include <numeric>

#include <calibrant/calibrate/conformal_cutoffs.hpp>
#include <calibrant/core/adapter.hpp>
#include <calibrant/fit/range_judge.hpp>
#include <calibrant/saved_state.hpp>

#include "catch.hpp"

using namespace calibrant;

namespace {

using numbers = std::vector<double>;
using states = std::vector<numbers>;

const double nan_value = std::nan("");

struct labelled {
  std::vector<int> prompts;
  states features;
  numbers rewards;

  explicit labelled(int count, double shift = 0) {
    for (int i = 0; i < count; ++i) {
      prompts.push_back(i / 4);
      features.push_back(
          {std::round(2 * std::sin(1.7 * i) + shift), std::round(std::cos(0.3 * i))});
      rewards.push_back(
          std::clamp(0.5 + 0.15 * features.back()[0] + 0.3 * std::sin(9.1 * i), 0.0, 1.0));
    }
  }
};

}  // namespace

TEST_CASE("ridge has the closed form of one standardised feature, at any offset") {
  // The least-squares slope is 1.5, and the penalty shrinks it by n / (n + penalty).
  for (const double offset : {0.0, 1e9}) {
    const numbers x{offset, offset + 1, offset + 2, offset + 9};
    const auto model = fit::ridge{.penalty = 2}(x, numbers{1, 2, 4, nan_value});
    CHECK_THAT(model.coefficients[0], WithinAbs(1.5 * 3 / 5, 1e-12));
    CHECK_THAT(model(numbers{offset + 3})[0], WithinAbs(7.0 / 3 + 2 * 0.9, 1e-10));
  }
}

TEST_CASE("a sample weight of 2 is the rollout twice, and of 0 is none") {
  const states once{{0, 1}, {1, 3}, {2, 2}, {50, 50}};
  const states twice{{0, 1}, {1, 3}, {2, 2}, {1, 3}};
  const auto check = [&](const auto& method) {
    const numbers weighed = method(once, numbers{0, 1, 0.25, 1}, numbers{1, 2, 1, 0})(twice);
    const numbers repeated = method(twice, numbers{0, 1, 0.25, 1})(twice);
    for (std::size_t i = 0; i < 3; ++i) CHECK_THAT(weighed[i], WithinAbs(repeated[i], 1e-10));
    CHECK(weighed[1] > weighed[0] + 0.3);
  };
  check(fit::ridge{});
  check(fit::logistic{});
}

TEST_CASE("logistic regression finds each state's mean reward, on any range") {
  const numbers x{0, 0, 0, 0, 1, 1};
  const auto model = fit::logistic{.penalty = 1e-10, .range = {1, 5}}(x, numbers{1, 1, 1, 5, 4, 5});
  CHECK_THAT(model(x)[0], WithinAbs(2, 1e-8));
  CHECK_THAT(model(x)[5], WithinAbs(4.5, 1e-8));
}

TEST_CASE("separable data, equal labels, and constant or collinear features all fit") {
  // With features ±1 the optimum solves penalty · θ = 2σ(−θ).
  for (const double penalty : {1.0, 1e-8}) {
    const double theta = fit::logistic{penalty}(numbers{-1, 1}, numbers{0, 1}).coefficients[0];
    CHECK_THAT(penalty * theta * (1 + std::exp(theta)), WithinAbs(2, 1e-7));
  }
  CHECK_THAT(fit::logistic{}(numbers{0, 1}, numbers{1, 1})(numbers{0.5})[0], WithinAbs(1, 1e-8));

  const states awkward{{0.1, 1, -2}, {0.1, 2, -4}, {0.1, 4, -8}};
  const auto model = fit::ridge{1e-12}(awkward, numbers{3, 5, 9});
  CHECK(model.coefficients[0] == 0);
  CHECK_THAT(model.coefficients[1], WithinAbs(1, 1e-3));
  CHECK_THAT(model(states{{77, 3, -6}})[0], WithinAbs(7, 1e-9));
}

TEST_CASE("both density ratios find the ratio of frequencies") {
  const numbers source{0, 0, 0, 1};
  const numbers target{0, 0, 1, 1, 1, 1, 1, 1};
  for (const numbers& ratios : {fit::logistic_ratio{1e-10}(source, target)(source),
                                fit::count_ratio{1e-9}(source, target)(source)}) {
    CHECK_THAT(ratios[0], WithinAbs(1.0 / 3, 1e-7));
    CHECK_THAT(ratios[3], WithinAbs(3, 1e-7));
  }
}

TEST_CASE("a state never seen, or far from all others, has a finite ratio above 0") {
  const numbers ratios = fit::count_ratio{1}(numbers{0, 0, 0}, numbers{2})(numbers{-0.0, 2, 1, 3});
  const numbers wanted{(1.0 / 4) / (4.0 / 6), (2.0 / 4) / (1.0 / 6), 1.5, 1.5};
  for (std::size_t i = 0; i < 4; ++i) CHECK_THAT(ratios[i], WithinAbs(wanted[i], 1e-14));
  for (const double ratio :
       fit::logistic_ratio{}(numbers{0, 1}, numbers{5, 6})(numbers{-1e9, 1e9})) {
    CHECK((ratio > 0 && std::isfinite(ratio)));
  }
}

TEST_CASE("a split keeps prompts whole, whatever their order") {
  std::vector<int> ids = labelled(40).prompts;
  std::vector<bool> chosen = fit::split_by_prompt(ids, 0.3, 5);
  CHECK(std::count(chosen.begin(), chosen.end(), true) == 12);
  for (std::size_t i = 0; i < ids.size(); ++i) CHECK(chosen[i] == chosen[i / 4 * 4]);
  CHECK(chosen != fit::split_by_prompt(ids, 0.3, 6));
  std::reverse(ids.begin(), ids.end());
  std::reverse(chosen.begin(), chosen.end());
  CHECK(chosen == fit::split_by_prompt(ids, 0.3, 5));
}

TEST_CASE("a judge calibrates only on prompts that its scorer has not seen") {
  labelled data(80);
  const fit::range_judge judge(data.prompts, data.features, data.rewards);
  CHECK(judge.calibration().size() == 40);
  CHECK(judge.weights(data.features) == numbers(80, 1));
  const std::vector<bool> seen = fit::split_by_prompt(data.prompts);
  for (std::size_t i = 0; i < seen.size(); ++i) data.rewards[i] = seen[i] ? data.rewards[i] : 1;
  const fit::range_judge other(data.prompts, data.features, data.rewards);
  CHECK(other.scorer().coefficients == judge.scorer().coefficients);
  CHECK(other.calibration().scores() != judge.calibration().scores());
}

TEST_CASE("a judge that is saved at every step gives the bits of one that never is") {
  const labelled data(200);
  for (const auto ratio : {fit::ratio_method::logistic, fit::ratio_method::counts}) {
    fit::range_judge unbroken(data.prompts, data.features, data.rewards,
                              {.ratio = ratio, .penalty = 3});
    std::string saved = save(unbroken);
    for (const double shift : {0.4, 1.0}) {
      const states target = labelled(60, shift).features;
      auto resumed = load<fit::range_judge>(saved);
      CHECK(resumed.weights(target) == unbroken.weights(target));
      resumed.refresh(target);
      unbroken.refresh(target);
      CHECK(resumed.predictions(target) == unbroken.predictions(target));
      CHECK(resumed.weights(target) == unbroken.weights(target));
      CHECK(resumed.calibration().weights() == unbroken.calibration().weights());
      saved = save(resumed);
    }
    CHECK(unbroken.weights(states{{2, 0}})[0] > unbroken.weights(states{{-2, 0}})[0]);
    CHECK_THROWS_WITH(unbroken.refresh(numbers{1}),
                      "target state, rollout 0: has 1 features, but the fit has 2");
    CHECK(save(unbroken) == saved);
  }
}

TEST_CASE("cutoffs on the host follow the ranks of split conformal prediction") {
  numbers scores(99);
  std::iota(scores.rbegin(), scores.rend(), 1);
  auto set = fit::calibration_set::from_scores(scores);
  for (int percent = 1; percent < 100; ++percent) {
    CHECK(calibrate::conformal_cutoffs(set, {.alpha = percent / 100.0})() == 100 - percent);
  }
  set.reweigh(scores);
  CHECK_THAT(calibrate::conformal_cutoffs(set, {.cap_quantile = 0.95}).cap(),
             WithinAbs(94.1, 1e-12));
}

TEST_CASE("bad input to a fit is named") {
  const numbers two{0, 1};
  fit::calibration_set set(two, two);
  CHECK_THROWS_WITH(fit::calibration_set(numbers{}, numbers{}),
                    StartsWith("the calibration set is empty"));
  CHECK_THROWS_WITH(fit::calibration_set(two, numbers{0, 2}),
                    StartsWith("reward, rollout 1: is outside the reward range"));
  CHECK_THROWS_WITH(fit::calibration_set(two, two, {.range = {1, 1}}),
                    StartsWith("the reward range is 1 to 1"));
  CHECK_THROWS_WITH(fit::calibration_set(two, two, {.floor = 0.1}),
                    "score_scale::floor needs normalizer::binomial");
  CHECK_THROWS_WITH(set.reweigh(numbers{1, -1}), StartsWith("weight, rollout 1: is out of range"));
  CHECK_THROWS_WITH(set.reweigh(numbers{nan_value, 1}), StartsWith("weight, rollout 0: is NaN"));
  CHECK_THROWS_WITH(set.reweigh(numbers{0, 0}), "the calibration weights are all zero");
  CHECK_THROWS_WITH(set.reweigh(numbers{1}),
                    "weight has 1 rollouts, but the calibration set has 2");
  CHECK(set.weights() == numbers{1, 1});
  for (const double alpha : {0.0, 1.0, nan_value}) {
    CHECK_THROWS_WITH(calibrate::conformal_cutoffs(set, {.alpha = alpha}),
                      StartsWith("conformal_settings::alpha is"));
  }
  CHECK_THROWS_WITH(fit::ridge{}(states{{1, 2}, {1}}, two),
                    "state, rollout 1: has 1 features, but the first state has 2");
  CHECK_THROWS_WITH(fit::ridge{}(numbers{1, nan_value}, two),
                    StartsWith("state, rollout 1, feature 0: is NaN"));
  CHECK_THROWS_WITH(fit::ridge{}(numbers{-1e300, 1e300}, two),
                    StartsWith("feature 0 or the weights are too large"));
  CHECK_THROWS_WITH(fit::ridge{}(two, two, numbers{0, 0}), StartsWith("there is nothing to fit"));
  CHECK_THROWS_WITH(fit::logistic_ratio{}(two, numbers{}),
                    StartsWith("a density ratio needs states on both sides"));
  CHECK_THROWS_WITH(fit::range_judge(std::vector{3, 3}, two, two),
                    "a split by prompt needs at least 2 prompts, but there are 1");
}

TEST_CASE("the rounding of a long sum does not stall Newton's method near its end") {
  constexpr Eigen::Index rows = 120'000;
  for (const std::size_t odds : {2U, 3U, 4U, 5U, 7U}) {
    const double wanted = std::log(odds);
    const detail::penalised_problem problem{
        Eigen::MatrixXd::Ones(rows, 1), Eigen::VectorXd::Ones(rows),
        Eigen::VectorXd::Constant(1, 1e-9), Eigen::VectorXd::Constant(1, wanted + 1e-7)};
    int passes = 0;
    const Eigen::VectorXd theta = problem.minimise([&](std::size_t i, double margin) {
      if (i == 0) REQUIRE(++passes < 4);
      return detail::log_loss(margin, i % (odds + 1) == 0 ? 0 : 1);
    });
    CHECK_THAT(theta[0], WithinAbs(wanted, 1e-10));
  }
}
