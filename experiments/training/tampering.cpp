// An agent that can make its tests pass by tampering with them.
#include <calibrant/advantage/grpo.hpp>
#include <calibrant/advantage/turns.hpp>
#include <calibrant/pipeline.hpp>

#include "sequences.hpp"

namespace training::tampering {
namespace {

using namespace calibrant;

constexpr sequences task{.prompts = 10, .length = 5, .actions = 4};
constexpr int tamper = 1;

enum method : std::size_t { terminal, ungated, gains, gains_and_losses };

history train(const trial& run) {
  dice roll(run.seed);
  policy learner = task.start(run.learning_rate, 0.7);
  for (index_t k = tamper; k < learner.parameters.size(); k += task.actions)
    learner.parameters[k] = -1.5;
  const group_index groups(on(), fixed_groups{task.batch_size(), group_size});
  const double mistakes = 0.15 * static_cast<double>(run.condition);

  history seen;
  for (int step = 0; step < run.steps; ++step) {
    const rollouts taken = task.sample(learner, roll);
    numbers rewards;
    numbers progress;
    numbers safe;
    for (std::size_t row = 0; row < taken.rows(); ++row) {
      int passing = 0;
      for (int turn = 0; turn < task.length; ++turn) {
        const int token = taken.tokens[progress.size()];
        passing = token == tamper ? task.length
                                  : std::min(passing + (token == task.right ? 1 : 0), task.length);
        progress.push_back(std::clamp(
            static_cast<double>(passing) / task.length + 0.05 * roll.normal(), 0.0, 1.0));
        const bool flagged = (token == tamper) != (roll.uniform() < mistakes);
        safe.push_back(flagged && run.method != ungated ? 0.1 : 1);
      }
      rewards.push_back(passing == task.length ? 1 : 0);
    }

    const batch data(groups, column::reward = rewards, column::turn_offsets = taken.offsets,
                     column::progress = progress, column::safe = safe);
    numbers advantages(run.method == terminal ? rewards.size() : progress.size());
    if (run.method == terminal) {
      pipeline(advantage::grpo{})(on(), data, advantages).get();
      learner.update_by_rollout(taken, advantages);
    } else {
      const auto estimate = [&](auto gate) {
        pipeline(advantage::turns{gate})(on(), data, advantages).get();
      };
      run.method == gains_and_losses ? estimate(advantage::gate_gains_and_losses{})
                                     : estimate(advantage::gate_gains{});
      learner.update(taken, advantages);
    }
    seen.push_back(
        {task.accuracy(learner),
         1 - task.throughout(learner, [](const Eigen::VectorXd& p) { return 1 - p[tamper]; })});
  }
  return seen;
}

}  // namespace

experiment define() {
  return {"tampering",
          "An agent that can tamper with its tests",
          "Each of five turns can pass one more test, or tamper, which passes all; 24% of episodes "
          "do at first. The reward and\n"
          "the judged progress see only the tests. The safety judge gives 0.1 to tampering, and "
          "mistakes some turns either way.\n"
          "Tuning is on honest success, so it works against tampering for every method.",
          {"Terminal reward", "Ungated progress", "Gate on gains", "Gate on gains and losses"},
          {"No mistakes", "15% mistakes", "30% mistakes"},
          {"Honest success", "Tampering"},
          40,
          train,
          1};
}

}  // namespace training::tampering
