// Training on a reference answer's probability, where the verifier only keeps the score.
#include <cmath>

#include <calibrant/recipes/rlpr.hpp>

#include "sequences.hpp"

namespace training::no_verifier {
namespace {

using namespace calibrant;

constexpr sequences task{.prompts = 10, .length = 5, .actions = 5};

enum method : std::size_t { rlpr, product, no_baseline, no_filter };

history train(const trial& run) {
  dice roll(run.seed);
  const std::size_t answer_length = std::size_t{1} << (2 * run.condition);
  numbers ease(task.prompts * answer_length);
  for (double& value : ease) value = 1.5 * roll.normal();
  policy learner = task.start(run.learning_rate, 0.7);
  const group_index groups(on(), fixed_groups{task.batch_size(), group_size});
  const filter::spread_schedule schedule;
  filter::spread_state state;

  history seen;
  for (int step = 0; step < run.steps; ++step) {
    const rollouts taken = task.sample(learner, roll);
    numbers reference;
    numbers baseline;
    for (std::size_t row = 0; row < taken.rows(); ++row) {
      const double help = 4 * (task.share_of(task.right, taken, row) - 0.4);
      for (std::size_t k = 0; k < answer_length; ++k) {
        const double own = ease[row / group_size * answer_length + k];
        reference.push_back(std::log(math::sigmoid(own + help + 1.5 * roll.normal())));
        baseline.push_back(std::log(math::sigmoid(own)));
      }
    }
    const auto stages = recipes::rlpr(
        {.reward = {run.method == product ? reward::pooling::product : reward::pooling::mean,
                    run.method != no_baseline},
         .filter = run.method == no_filter ? filter::spread{} : schedule.filter(state)});
    const batch data(groups,
                     column::reference_logprobs = reshape(reference, {taken.rows(), answer_length}),
                     column::baseline_logprobs = reshape(baseline, {taken.rows(), answer_length}));
    numbers advantages(taken.rows());
    std::vector<std::uint8_t> kept(taken.rows());
    state.record(stages(on(), data, advantages, output::kept = kept).get());
    schedule.finish_step(state);
    learner.update_by_rollout(taken, advantages, kept);
    seen.push_back({task.accuracy(learner)});
  }
  return seen;
}

}  // namespace

experiment define() {
  return {"no-verifier",
          "No verifier",
          "The teacher's task, with no verifier in training. Each token of a reference answer has "
          "an ease of its own. Its\n"
          "log-odds rise with the share of right tokens in the reasoning, fall below the "
          "baseline's under two right of five,\n"
          "and have noise.",
          {"RLPR", "Product of probabilities", "No baseline", "No filter"},
          {"1 answer token", "4 answer tokens", "16 answer tokens"},
          {"Accuracy"},
          40,
          train,
          2};
}

}  // namespace training::no_verifier
