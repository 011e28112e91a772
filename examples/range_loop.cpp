// Range-GRPO in a training loop, with a simulated judge and a policy that drifts.
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include <calibrant/backend/cpu.hpp>
#include <calibrant/fit/range_judge.hpp>
#include <calibrant/metrics/coverage.hpp>
#include <calibrant/recipes/range_grpo.hpp>
#include <calibrant/saved_state.hpp>

struct rollouts {
  std::vector<int> prompts;
  std::vector<std::vector<double>> states;
  std::vector<double> rewards;
};

// The judge sees a rollout's quality with noise, and its length. It judges long rollouts worse.
rollouts sample(std::mt19937& engine, int count, double growth) {
  const auto uniform = [&] { return static_cast<double>(engine()) / 0x1p32; };
  rollouts drawn;
  for (int i = 0; i < count; ++i) {
    const double quality = uniform();
    const double length = std::pow(uniform(), 1 / (1 + growth));
    drawn.prompts.push_back(i / 8);
    drawn.states.push_back({quality + 0.5 * length * (uniform() - 0.5), length});
    drawn.rewards.push_back(quality);
  }
  return drawn;
}

int main() {
  using namespace calibrant;
  std::mt19937 engine(1);
  backend::cpu on;

  // Once, with labels.
  const rollouts labelled = sample(engine, 8000, 0);
  fit::range_judge judge(labelled.prompts, labelled.states, labelled.rewards);

  for (int step = 0; step < 3; ++step) {
    // At each update, with none. The ratio comes from rollouts that are not trained on.
    judge.refresh(sample(engine, 1000, step).states);
    const rollouts now = sample(engine, 4000, step);
    const std::vector<double> predictions = judge.predictions(now.states);
    const std::vector<double> weights = judge.weights(now.states);

    const group_index groups(on, now.prompts);
    const batch data(groups, column::prediction = predictions, column::weight = weights);
    std::vector<double> advantages(predictions.size());
    std::vector<double> lower = advantages;
    std::vector<double> upper = advantages;
    const auto range_grpo = recipes::range_grpo(on, judge.calibration());
    range_grpo(on, data, advantages, output::lower = lower, output::upper = upper).get();

    // Only a simulation can check every interval.
    const batch truth(column::lower = lower, column::upper = upper, column::label = now.rewards);
    std::printf("%.1f ", metrics::coverage{}(on, truth).get()["coverage"]);

    judge = load<fit::range_judge>(save(judge));  // as through a checkpoint
  }
  std::puts("covered");
}
// Prints: 0.9 0.9 0.9 covered
