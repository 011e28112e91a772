// Coverage over a run in which a state's meaning changes, with and without an adaptive level.
#include <algorithm>
#include <cmath>

#include <calibrant/calibrate/adaptive_level.hpp>
#include <calibrant/recipes/range_grpo.hpp>

#include "study.hpp"

namespace studies {
namespace {

using namespace calibrant;

struct scored {
  numbers predictions;
  numbers rewards;
};

/// Runs 400 steps of 128 rollouts, of which 16 are labelled. Returns the coverage of all rollouts,
/// and their mean width.
numbers run_with(bool adapts, const fit::calibration_set& set, const auto& batch_at) {
  calibrate::adaptive_level level;
  moments covered;
  moments widths;
  for (int step = 0; step < 400; ++step) {
    const scored all = batch_at(step, 128);
    const pipeline intervals(reward::prediction{},
                             calibrate::conformal(on(), set, {.alpha = level.alpha()}));
    const auto measure = [&](const numbers& labels) {
      numbers midpoints(labels.size());
      const batch data(column::prediction = all.predictions, column::label = labels);
      return intervals(on(), data, midpoints).get();
    };
    const diagnostics whole = measure(all.rewards);
    covered.add(whole["coverage"]);
    widths.add(whole["interval_width"]);
    numbers few = all.rewards;
    std::fill(few.begin() + 16, few.end(), math::missing());
    if (adapts) level.record(measure(few));
  }
  return {covered.mean, widths.mean};
}

void compare(table& results, const std::string& name, const auto& batch_at) {
  for (int trial = 0; trial < 10; ++trial) {
    const scored first = batch_at(-1, 500);
    const fit::calibration_set set(first.predictions, first.rewards);
    results.add(name + ", fixed", run_with(false, set, batch_at));
    const numbers adapted = run_with(true, set, batch_at);
    results.add(name + ", adaptive", adapted);
    claim(std::abs(adapted[0] - 0.9) <= 0.01, name + ": coverage is 0.90 ± 0.01 in every run");
  }
}

const study adaptive("coverage.adaptive", [] {
  dice roll(1);
  // From step 100 on, high predictions are too high by `slip`, and the noise is scaled.
  const auto changing = [&](double slip, double noise) {
    return [&roll, slip, noise](int step, int count) {
      scored made;
      for (int k = 0; k < count; ++k) {
        const double prediction = 0.2 + 0.6 * roll.uniform();
        const double error = step < 100 ? 0.05 * roll.normal()
                                        : noise * roll.normal() - (prediction > 0.5 ? slip : 0);
        made.predictions.push_back(prediction);
        made.rewards.push_back(std::clamp(prediction + error, 0.0, 1.0));
      }
      return made;
    };
  };
  table results("From step 100 on", {"Coverage", "Width"});
  compare(results, "No change", changing(0, 0.05));
  compare(results, "High scores are 0.1 too high", changing(0.1, 0.05));
  compare(results, "High scores are 0.4 too high", changing(0.4, 0.05));
  compare(results, "The judge gets better", changing(0, 0.02));
  results.print();
});

}  // namespace
}  // namespace studies
