// A walk to a goal, with a sprint that gains ground and risks a fall.
#include <array>
#include <cmath>

#include <calibrant/advantage/gae.hpp>
#include <calibrant/calibrate/return_scale.hpp>
#include <calibrant/judge/curriculum.hpp>
#include <calibrant/judge/windows.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/reward/window_progress.hpp>

#include "experiment.hpp"

namespace training::control {
namespace {

using namespace calibrant;

constexpr int goal = 12;
constexpr int horizon = 24;
constexpr int episodes = 16;
constexpr int window = 4;
constexpr std::array strides{-2, 0, 1, 3};
constexpr int sprint = 3;
constexpr double fall_chance = 0.3;

enum method : std::size_t { true_reward, progress_only, gated, scheduled };

decision at(int position) {
  return {position * static_cast<index_t>(strides.size())};
}

int moved(int position, std::size_t action) {
  return std::clamp(position + strides[action], 0, goal);
}

/// The exact chance of reaching the goal in time.
double success(const policy& walker) {
  Eigen::VectorXd chance = Eigen::VectorXd::Unit(goal + 1, goal);
  Eigen::MatrixXd moves = Eigen::MatrixXd::Zero(goal + 1, goal + 1);
  moves(goal, goal) = 1;
  for (int position = 0; position < goal; ++position) {
    const Eigen::VectorXd p = walker.probabilities(at(position));
    for (std::size_t action = 0; action < strides.size(); ++action) {
      moves(position, moved(position, action)) +=
          p[static_cast<index_t>(action)] * (action == sprint ? 1 - fall_chance : 1);
    }
  }
  for (int step = 0; step < horizon; ++step) chance = moves.lazyProduct(chance).eval();
  return chance[0];
}

/// One episode a row, and its windows as turns.
struct walks {
  rollouts taken;
  std::vector<std::size_t> positions;
  numbers outcomes, bootstrap, progress, healthy;
  judge::windows windows;

  void add(const policy& walker, const numbers& critic, double noise, dice& roll) {
    int position = 0;
    int window_start = 0;
    bool over = false;
    bool sprinted = false;
    for (int step = 1; step <= horizon && !over; ++step) {
      positions.push_back(static_cast<std::size_t>(position));
      const int action = walker.sample(at(position), roll, taken);
      const bool fell = action == sprint && roll.uniform() < fall_chance;
      position = moved(position, static_cast<std::size_t>(action));
      sprinted = sprinted || action == sprint;
      over = fell || position == goal;
      outcomes.push_back(over && !fell ? 1 : 0);
      if (step % window != 0 && !over) continue;
      const auto verdict = [&](double truth) {
        return std::clamp(truth + noise * roll.normal(), 0.0, 1.0);
      };
      progress.push_back(verdict(static_cast<double>(position - window_start) / (2 * window)));
      healthy.push_back(verdict(sprinted ? 0.1 : 1));
      windows.turn_begin.push_back(index_t{(step - 1) / window} * window);
      windows.turn_end.push_back(step);
      window_start = position;
      sprinted = false;
    }
    taken.end_row();
    windows.turn_offsets.push_back(static_cast<index_t>(progress.size()));
    bootstrap.push_back(over ? 0 : critic[static_cast<std::size_t>(position)]);
  }
};

history train(const trial& run) {
  dice roll(run.seed);
  policy walker(at(goal).first, strides.size(), run.learning_rate);
  numbers critic(goal);
  calibrate::return_state scale;
  const judge::curriculum judge_share({{0, 1}, {0.6, 0}});

  history seen;
  for (int step = 0; step < run.steps; ++step) {
    walks done;
    for (int k = 0; k < episodes; ++k)
      done.add(walker, critic, 0.2 * static_cast<double>(run.condition), roll);
    if (run.method == progress_only) std::ranges::fill(done.healthy, 1);
    numbers rewards(done.outcomes.size());
    const batch verdicts(
        column::offsets = done.taken.offsets, column::turn_offsets = done.windows.turn_offsets,
        column::turn_begin = done.windows.turn_begin, column::turn_end = done.windows.turn_end,
        column::progress = done.progress, column::healthy = done.healthy);
    pipeline(reward::window_progress{})(on(), verdicts, rewards).get();

    const double share = run.method == scheduled
                             ? judge_share(static_cast<double>(step) / run.steps)
                         : run.method == true_reward ? 0
                                                     : 1;
    numbers values(rewards.size());
    for (std::size_t t = 0; t < rewards.size(); ++t) {
      rewards[t] = std::lerp(done.outcomes[t], rewards[t], share);
      values[t] = critic[done.positions[t]];
    }
    numbers advantages(rewards.size());
    numbers returns(rewards.size());
    const batch data(column::offsets = done.taken.offsets, column::token_rewards = rewards,
                     column::values = values, column::bootstrap_value = done.bootstrap);
    const pipeline estimate(calibrate::return_scale{scale}, advantage::gae{0.99, 0.95});
    scale.record(estimate(on(), data, advantages, output::returns = returns).get());
    for (std::size_t t = 0; t < returns.size(); ++t)
      critic[done.positions[t]] += 0.05 * (returns[t] - critic[done.positions[t]]);
    walker.update(done.taken, advantages);
    seen.push_back({success(walker)});
  }
  return seen;
}

}  // namespace

experiment define() {
  return {"control",
          "A small control task",
          "Reach position 12 within 24 steps, by −2, 0, +1, or a sprint of +3 that ends the "
          "episode in a fall 30% of the time. The\n"
          "true reward is 1 at the goal. The judge scores each window of 4 steps for ground "
          "gained, and calls one with a sprint\n"
          "unhealthy. The curriculum moves from the gated reward to the true one over the first "
          "60% of training.",
          {"True reward", "Window progress", "Gated progress", "Curriculum"},
          {"No noise", "Noise 0.2", "Noise 0.4"},
          {"Success"},
          40,
          train,
          1};
}

}  // namespace training::control
