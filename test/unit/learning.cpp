// The judge that learns: its loss, its memory, its honest order, and isotonic regression.
#include <algorithm>
#include <cmath>

#include <calibrant/fit/bradley_terry.hpp>
#include <calibrant/fit/distil.hpp>
#include <calibrant/fit/isotonic.hpp>
#include <calibrant/fit/online_judge.hpp>
#include <calibrant/saved_state.hpp>

#include "catch.hpp"

using namespace calibrant;

namespace {

using numbers = std::vector<double>;

const double missing = std::nan("");

struct judged_stream {
  numbers judged;
  numbers labels;

  judged_stream(int first, int end) {
    for (int i = first; i < end; ++i) {
      judged.push_back(0.55 + 0.4 * std::sin(1.3 * i));
      labels.push_back(std::abs(std::sin(7.7 * i)) < judged.back() ? 1 : 0);
    }
  }
};

}  // namespace

TEST_CASE("a refit is the minimum of Brier score, log loss and the anchor") {
  const judged_stream data(0, 200);
  fit::online_recalibration judge({.anchor = 0.05});
  judge.score_then_learn(data.judged, data.labels);
  const auto loss = [&](double slope, double intercept) {
    double sum = 0;
    for (std::size_t i = 0; i < 200; ++i) {
      const double p = 1 / (1 + std::exp(-intercept) * std::pow(1 / data.judged[i] - 1, slope));
      sum += std::pow(p - data.labels[i], 2) - std::log(data.labels[i] == 1 ? p : 1 - p);
    }
    return sum / 200 + 0.05 * std::pow(slope - 1, 2);
  };
  const auto [slope, intercept, margin] = judge.line();
  CHECK_THAT(loss(slope + 1e-5, intercept) - loss(slope - 1e-5, intercept), WithinAbs(0, 1e-12));
  CHECK_THAT(loss(slope, intercept + 1e-5) - loss(slope, intercept - 1e-5), WithinAbs(0, 1e-12));
  CHECK(loss(slope, intercept) < loss(1, 0) - 0.01);
}

TEST_CASE("a batch is scored before its labels enter the fit") {
  fit::online_recalibration judge;
  const numbers judged{0.9, 0.9, missing, 0.9, 0.9, 0.9};
  const numbers first = judge.score_then_learn(judged, numbers{1, 0, 1, 0, 0, missing});
  CHECK_THAT(first[0], WithinAbs(0.9, 1e-15));
  CHECK(std::isnan(first[2]));
  CHECK_THAT(judge.score_then_learn(judged, numbers(6, 1))[0], WithinAbs(0.25, 1e-8));
  CHECK_THROWS_WITH(judge.score_then_learn(numbers{1.5}, numbers{1}),
                    StartsWith("judge, rollout 0: is out of range"));
}

TEST_CASE("only the latest labels count, and a saved judge resumes exactly") {
  fit::online_probe unbroken(1, {.window = 50});
  std::string saved = save(unbroken);
  for (const int first : {0, 30, 60}) {
    const judged_stream data(first, first + 30);
    auto resumed = load<fit::online_probe>(saved);
    CHECK(resumed.score_then_learn(data.judged, data.labels) ==
          unbroken.score_then_learn(data.judged, data.labels));
    saved = save(resumed);
  }
  const judged_stream latest(40, 90);
  fit::online_probe fresh(1, {.window = 50});
  fresh.score_then_learn(latest.judged, latest.labels);
  CHECK(save(fresh) == saved);
  CHECK(fresh.model().coefficients[0] > 1);

  fit::online_recalibration judge({}, 0.01);
  judge.score_then_learn(latest.judged, latest.labels);
  CHECK(load<fit::online_recalibration>(save(judge)).line().calibrate(1) ==
        judge.line().calibrate(1));
}

TEST_CASE("isotonic regression is the max-min of weighted means") {
  judged_stream data(0, 40);
  numbers weights;
  for (double& score : data.judged) {
    score = std::round(12 * score);
    weights.push_back(static_cast<double>(weights.size() % 3) + 0.5);
  }
  const auto curve =
      load<fit::monotone_curve>(save(fit::isotonic{}(data.judged, data.labels, weights)));
  const auto mean_between = [&](double low, double high) {
    double sum = 0;
    double total = 0;
    for (std::size_t i = 0; i < 40; ++i) {
      const double weight = data.judged[i] >= low && data.judged[i] <= high ? weights[i] : 0;
      sum += weight * data.labels[i];
      total += weight;
    }
    return sum / total;
  };
  for (const double score : data.judged) {
    double wanted = 0;
    for (const double low : data.judged) {
      double least = low <= score ? 1 : 0;
      for (const double high : data.judged) {
        if (low <= score && high >= score) least = std::min(least, mean_between(low, high));
      }
      wanted = std::max(wanted, least);
    }
    CHECK_THAT(curve(numbers{score})[0], WithinAbs(wanted, 1e-14));
  }
  CHECK_THROWS_WITH(fit::isotonic{}(numbers{1}, numbers{missing}),
                    StartsWith("there is nothing to fit"));
}

TEST_CASE("distillation weighs each verdict by its confidence") {
  const numbers states{0, 0, 0};
  const auto model = fit::distil(states, numbers{1, 0, missing}, numbers{0.9, 0.3, missing});
  CHECK_THAT(model(states)[0], WithinAbs(0.75, 1e-9));
  CHECK_THROWS_WITH(fit::distil(states, states, numbers{1, 2, 1}),
                    StartsWith("confidence, rollout 1"));
}

TEST_CASE("one verdict gives the root of its equation, and none gives missing rewards") {
  const std::vector first{0}, second{1}, groups{4, 4};
  const fit::bradley_terry unordered{.first_bias = 0};
  const double strength = unordered(first, second, numbers{1}, groups).reward[0];
  CHECK_THAT(1 / (1 + std::exp(2 * strength)), WithinAbs(0.1 * strength, 1e-9));
  CHECK(std::isnan(fit::bradley_terry{}(first, second, numbers{missing}, groups).reward[0]));
}
