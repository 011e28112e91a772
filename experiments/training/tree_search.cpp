// Trees against flat groups, at equal numbers of sampled tokens.
#include <calibrant/advantage/siblings.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/tree/search.hpp>

#include "sequences.hpp"

namespace training::tree_search {
namespace {

using namespace calibrant;

constexpr sequences task{.prompts = 10, .length = 5, .actions = 5};
constexpr std::size_t tokens_a_prompt = std::size_t{group_size} * task.length;
constexpr std::size_t branches = 4;

enum method : std::size_t { flat, random_pruning, judged_pruning };

/// Each row is a node of one token.
struct forest {
  rollouts taken;
  std::vector<int> prompts;
  std::vector<index_t> parents;
  numbers values;
  numbers rewards;

  void grow(int prompt, const policy& learner, bool judged, double noise, dice& roll) {
    struct place {
      int depth = 0;
      bool right = true;
    };
    tree::search nodes({.keep_best = 2});
    std::vector<place> places;
    while (places.size() < tokens_a_prompt) {
      const std::vector<index_t> open = nodes.select();
      const place from = open.empty() ? place{} : places[static_cast<std::size_t>(open[0])];
      std::vector<tree::verdict> verdicts;
      for (std::size_t k = 0; k < branches; ++k) {
        const bool right =
            learner.sample(task.at(prompt, from.depth), roll, taken) == task.right && from.right;
        taken.end_row();
        places.push_back({from.depth + 1, right});
        const double belief = math::sigmoid((right ? 1 : -1) + noise * roll.normal());
        // With no judge, values that rise with depth make the search go deep.
        verdicts.push_back(judged
                               ? tree::verdict{belief, 0.45 * belief}
                               : tree::verdict{0.1 * from.depth, 0.45 * roll.uniform(), 1, 0, 0});
      }
      const index_t first = nodes.expand(open.empty() ? tree::top : open[0], verdicts);
      for (auto node = static_cast<std::size_t>(first);
           from.depth + 1 == task.length && node < places.size(); ++node) {
        nodes.finish(static_cast<index_t>(node), places[node].right ? 1 : 0);
      }
    }
    const auto first_row = static_cast<index_t>(parents.size());
    for (const index_t parent : nodes.parents())
      parents.push_back(parent < 0 ? -1 : first_row + parent);
    prompts.resize(parents.size(), prompt);
    for (const double value : nodes.values()) values.push_back(judged ? value : math::missing());
    rewards.insert(rewards.end(), nodes.rewards().begin(), nodes.rewards().end());
  }
};

history train(const trial& run) {
  dice roll(run.seed);
  policy learner = task.start(run.learning_rate, 0.7);
  history seen;
  for (int step = 0; step < run.steps; ++step) {
    if (run.method == flat) {
      const rollouts taken = task.sample(learner, roll);
      const numbers rewards = task.verify(taken);
      numbers advantages(rewards.size());
      const group_index groups(on(), fixed_groups{task.batch_size(), group_size});
      pipeline(advantage::grpo{})(on(), batch(groups, column::reward = rewards), advantages).get();
      learner.update_by_rollout(taken, advantages);
    } else {
      forest grown;
      const double noise = std::pow(4, static_cast<double>(run.condition)) / 2;
      for (int prompt = 0; prompt < task.prompts; ++prompt)
        grown.grow(prompt, learner, run.method == judged_pruning, noise, roll);
      numbers advantages(grown.parents.size());
      const group_index groups(on(), grown.prompts);
      const batch data(groups, column::parent = grown.parents, column::value = grown.values,
                       column::reward = grown.rewards);
      pipeline(advantage::siblings{})(on(), data, advantages).get();
      learner.update_by_rollout(grown.taken, advantages);
    }
    seen.push_back({task.accuracy(learner)});
  }
  return seen;
}

}  // namespace

experiment define() {
  return {"trees",
          "Tree search",
          "The teacher's task, with 40 sampled tokens a prompt for every method. An expansion "
          "samples four tokens and keeps two.\n"
          "The judge's log-odds are +1 while a prefix is right and −1 after, with normal noise. "
          "Random pruning has no judge,\n"
          "and searches depth first. The judge's own cost is not counted.",
          {"Flat groups", "Random pruning", "Judged pruning"},
          {"Noise 0.5", "Noise 2", "Noise 8"},
          {"Accuracy"},
          40,
          train,
          1};
}

}  // namespace training::tree_search
