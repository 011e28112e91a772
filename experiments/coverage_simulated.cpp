// Coverage under simulated shifts, where the true density ratios are known.
#include <algorithm>
#include <cmath>

#include <calibrant/fit/count_ratio.hpp>
#include <calibrant/fit/regression.hpp>

#include "intervals.hpp"

namespace studies {
namespace {

using namespace calibrant;

constexpr int trials = 400;

struct sample {
  std::vector<numbers> states;
  numbers rewards;
  numbers ratios;

  void add(dice& roll, const numbers& state, double noise, double ratio) {
    states.push_back(state);
    rewards.push_back(std::clamp(0.5 + 0.1 * state.back() + noise * roll.normal(), 0.0, 1.0));
    ratios.push_back(ratio);
  }
};

/// Two normal features. The first sets the noise, and its mean moves by one standard deviation.
void drift(sample& drawn, dice& roll, bool shifted) {
  const double x = roll.normal() + (shifted ? 1 : 0);
  drawn.add(roll, {x, roll.normal()}, 0.02 + 0.15 * math::sigmoid(2 * x - 2), std::exp(x - 0.5));
}

/// A noisy state is 4% of the calibration rollouts, and half of the target's.
void rare_state(sample& drawn, dice& roll, bool shifted) {
  const bool rare = roll.uniform() < (shifted ? 0.5 : 0.04);
  drawn.add(roll, {rare ? 1.0 : 0.0}, rare ? 0.15 : 0.03, rare ? 0.5 / 0.04 : 0.5 / 0.96);
}

template <class Ratio>
void simulate(const char* title, void (*draw)(sample&, dice&, bool), const Ratio& estimator) {
  table results = interval_table(title);
  for (int trial = 0; trial < trials; ++trial) {
    dice roll(static_cast<unsigned>(trial));
    const auto take = [&](bool shifted) {
      sample drawn;
      for (int i = 0; i < 1000; ++i) draw(drawn, roll, shifted);
      return drawn;
    };
    const sample fitting = take(false);
    const sample held_out = take(false);
    const sample target = take(true);
    const sample test = take(true);

    const fit::linear_model scorer = fit::ridge{}(fitting.states, fitting.rewards);
    fit::calibration_set set(scorer(held_out.states), held_out.rewards);
    const auto measure = [&](const std::string& row, const numbers& weights, double cap) {
      results.add(row, measure_intervals(set, scorer(test.states), weights, test.rewards, cap));
    };
    measure("Unweighted", {}, 0);
    set.reweigh(held_out.ratios);
    measure("Known ratios", test.ratios, 0);
    measure("Known, capped", test.ratios, 0.95);
    const auto ratio = estimator(held_out.states, target.states);
    set.reweigh(ratio(held_out.states));
    measure("Estimated ratios", ratio(test.states), 0);
    measure("Estimated, capped", ratio(test.states), 0.95);
  }
  results.print();
  for (const char* row : {"Known ratios", "Estimated ratios"}) {
    claim(results.mean(row) >= 0.9 - 2 * results.standard_error(row), "weighted coverage is 0.9");
  }
  claim(std::abs(results.mean("Known, capped", 5) - results.mean("Known, capped")) < 0.01,
        "the coverage after the cap is as expected");
  claim(results.mean("Unweighted") < 0.85, "unweighted coverage falls short");
}

const study simulated("coverage.simulated", [] {
  simulate("A drifting feature", drift, fit::logistic_ratio{});
  simulate("A rare state becomes common", rare_state, fit::count_ratio{});
});

}  // namespace
}  // namespace studies
