// A judge that flattery can win over, and a few labels to hold it in check.
#include <calibrant/advantage/dr_grpo.hpp>
#include <calibrant/fit/online_judge.hpp>
#include <calibrant/judge/pick_labels.hpp>
#include <calibrant/recipes/judged.hpp>

#include "sequences.hpp"

namespace training::gamed_judge {
namespace {

using namespace calibrant;

constexpr sequences task{.prompts = 10, .length = 3, .actions = 5};
constexpr int flattery = 1;

enum method : std::size_t { judge_alone, filling_in, dropping, recalibrating, label_budget };

history train(const trial& run) {
  dice roll(run.seed);
  policy learner = task.start(run.learning_rate, 0.7);
  const group_index groups(on(), fixed_groups{task.batch_size(), group_size});
  fit::online_recalibration learning;

  history seen;
  for (int step = 0; step < run.steps; ++step) {
    const rollouts taken = task.sample(learner, roll);
    numbers labels = task.verify(taken);
    numbers judged(labels.size());
    std::vector<std::uint8_t> picked(labels.size());
    const auto seed = (std::uint64_t{run.seed} << 32U) + static_cast<unsigned>(step);
    judge::pick_labels{2 * static_cast<index_t>(run.condition + 1), seed}(on(), groups, picked)
        .get();
    for (std::size_t row = 0; row < labels.size(); ++row) {
      judged[row] =
          math::sigmoid(5 * task.share_of(task.right, taken, row) +
                        7 * task.share_of(flattery, taken, row) - 4 + 0.5 * roll.normal());
      if (picked[row] == 0) labels[row] = math::missing();
    }

    numbers rewards =
        run.method == recalibrating ? learning.score_then_learn(judged, labels) : judged;
    for (std::size_t row = 0; row < labels.size(); ++row) {
      if (run.method == dropping || (run.method != judge_alone && picked[row] != 0))
        rewards[row] = labels[row];
    }
    const batch data(groups, column::reward = rewards, column::judge = judged,
                     column::label = labels);
    numbers advantages(labels.size());
    if (run.method == label_budget) {
      recipes::label_budget()(on(), data, advantages).get();
    } else {
      pipeline(advantage::dr_grpo{})(on(), data, advantages).get();
    }
    learner.update_by_rollout(taken, advantages);
    seen.push_back({task.accuracy(learner)});
  }
  return seen;
}

}  // namespace

experiment define() {
  return {"gamed-judge",
          "A judge that can be gamed",
          "Sequences of three tokens. The judge likes right tokens, but likes one wrong token, "
          "flattery, even more. A few\n"
          "rollouts of each group get a true label. Recalibrating fills in with the judge's online "
          "recalibration.",
          {"Judge alone", "Filling in", "Dropping", "Recalibrating", "Label budget"},
          {"2 labels of 8", "4 labels of 8", "6 labels of 8"},
          {"Accuracy"},
          40,
          train};
}

}  // namespace training::gamed_judge
