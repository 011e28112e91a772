// Range-GRPO's word task, with a linear policy and a simulated judge.
#include <algorithm>
#include <array>

#include <calibrant/advantage/dr_grpo.hpp>
#include <calibrant/advantage/uarm.hpp>
#include <calibrant/calibrate/interval_point.hpp>
#include <calibrant/fit/range_judge.hpp>
#include <calibrant/metrics/coverage.hpp>
#include <calibrant/recipes/range_grpo.hpp>

#include "experiment.hpp"

namespace training::words {
namespace {

using namespace calibrant;

constexpr int candidates = 10;
constexpr int feature_count = 4;
constexpr std::size_t labelled_prompts = 200;
constexpr std::size_t unlabelled_prompts = 1000;
constexpr std::size_t held_out_prompts = 200;
constexpr std::size_t prompts_a_step = 16;

enum method : std::size_t {
  prediction,
  lower,
  upper,
  midpoint,
  uarm,
  pairwise,
  squared,
  unweighted
};

struct setting {
  double noise;
  double alpha = 0.1;
  double reference_width = 0.2;
};

/// Row k is the word of rank k: its length, its place in the alphabet, whether it is among the
/// three shortest, and the product of the last two. No policy here can see a row's number.
Eigen::MatrixXd make_prompt(dice& roll) {
  std::array<std::pair<double, double>, candidates> words;
  for (auto& word : words) word = {std::floor(10 * roll.uniform()) / 10, roll.uniform()};
  std::sort(words.begin(), words.end());
  std::sort(words.begin(), words.begin() + 3, [](auto a, auto b) { return a.second < b.second; });
  Eigen::MatrixXd features(candidates, feature_count);
  for (int rank = 0; rank < candidates; ++rank) {
    const auto [length, letter] = words[static_cast<std::size_t>(rank)];
    features.row(rank) << length, letter, rank < 3 ? 1 : 0, rank < 3 ? letter : 0;
  }
  return features;
}

struct judged {
  rollouts taken;
  std::vector<int> prompts;
  numbers features;
  numbers rewards;

  [[nodiscard]] view<const double> states() const { return reshape(features, {rewards.size(), 5}); }
};

struct world {
  dice roll;
  double noise;
  std::vector<Eigen::MatrixXd> prompts{};

  /// The judge sees the four features and the reward, each with noise.
  void add_group(judged& drawn, const policy& learner, std::size_t prompt) {
    for (int k = 0; k < group_size; ++k) {
      const int rank = learner.sample({0, &prompts[prompt]}, roll, drawn.taken);
      drawn.taken.end_row();
      drawn.prompts.push_back(static_cast<int>(prompt));
      drawn.rewards.push_back(1 - rank / (candidates - 1.0));
      for (const double feature : prompts[prompt].row(rank))
        drawn.features.push_back(feature + noise * roll.normal());
      drawn.features.push_back(drawn.rewards.back() + noise * roll.normal());
    }
  }

  judged unlabelled(const policy& learner) {
    judged drawn;
    for (std::size_t k = 0; k < prompts_a_step; ++k) {
      add_group(drawn, learner,
                labelled_prompts + static_cast<std::size_t>(unlabelled_prompts * roll.uniform()));
    }
    return drawn;
  }

  [[nodiscard]] double accuracy(const policy& learner) const {
    double sum = 0;
    for (std::size_t k = prompts.size() - held_out_prompts; k < prompts.size(); ++k)
      sum += learner.probabilities({0, &prompts[k]})[0];
    return sum / held_out_prompts;
  }
};

history train(const trial& run, const setting& given) {
  world words{dice(run.seed), given.noise};
  while (words.prompts.size() < labelled_prompts + unlabelled_prompts + held_out_prompts)
    words.prompts.push_back(make_prompt(words.roll));
  policy learner(feature_count, candidates, run.learning_rate);
  judged labelled;
  for (std::size_t prompt = 0; prompt < labelled_prompts; ++prompt)
    words.add_group(labelled, learner, prompt);
  fit::range_judge judge(labelled.prompts, labelled.states(), labelled.rewards);
  const group_index groups(on(), fixed_groups{prompts_a_step * group_size, group_size});

  history seen;
  for (int step = 0; step < run.steps; ++step) {
    if (run.method != unweighted) judge.refresh(words.unlabelled(learner).states());
    const judged now = words.unlabelled(learner);
    const numbers predictions = judge.predictions(now.states());
    const numbers weights = judge.weights(now.states());
    numbers advantages = predictions;
    numbers low = predictions;
    numbers high = predictions;
    const pipeline intervals(reward::prediction{},
                             calibrate::conformal(on(), judge.calibration(),
                                                  {.alpha = given.alpha, .cap_quantile = 0.95}));
    intervals(on(), batch(column::prediction = predictions, column::weight = weights), advantages,
              output::lower = low, output::upper = high)
        .get();

    const batch data(groups, column::reward = predictions, column::lower = low,
                     column::upper = high);
    const auto estimate = [&](const auto&... stages) {
      pipeline(stages...)(on(), data, advantages).get();
    };
    constexpr advantage::dr_grpo centred;
    switch (run.method) {
      case prediction:
        estimate(centred);
        break;
      case lower:
        estimate(calibrate::lower_bound{}, centred);
        break;
      case upper:
        estimate(calibrate::upper_bound{}, centred);
        break;
      case midpoint:
        estimate(calibrate::midpoint{}, centred);
        break;
      case uarm:
        estimate(advantage::uarm({given.alpha}));
        break;
      case squared:
        estimate(advantage::pairwise{advantage::inverse_square_width{given.reference_width}});
        break;
      default:
        estimate(advantage::pairwise{advantage::inverse_width{given.reference_width}});
    }
    learner.update_by_rollout(now.taken, advantages);
    const diagnostics truth =
        metrics::coverage{}(
            on(), batch(column::lower = low, column::upper = high, column::label = now.rewards))
            .get();
    seen.push_back({words.accuracy(learner), truth["coverage"], truth["interval_width"]});
  }
  return seen;
}

}  // namespace

std::vector<experiment> define() {
  const std::vector<std::string> measures{"Accuracy", "Coverage", "Width"};
  return {{"words",
           "Range-GRPO's word task",
           "Ten words are ranked by length, and the three shortest then alphabetically. The reward "
           "falls evenly with the\n"
           "chosen word's rank, and accuracy is choosing the first, on held-out prompts. The "
           "policy is linear in four features\n"
           "of a word. The judge's state is those four and the reward, each with normal noise. 200 "
           "prompts are labelled at the\n"
           "start, and 1,000 are trained on without labels. Points go into Dr. GRPO. Ratios have "
           "the published cap.",
           {"The scorer alone", "Lower bound", "Upper bound", "Midpoint", "UARM", "Pairwise",
            "Pairwise, squared", "Pairwise, no ratio"},
           {"Noise 0.1", "Noise 0.3", "Noise 0.9"},
           measures,
           30,
           [](const trial& run) {
             return train(run, {0.1 * std::pow(3, static_cast<double>(run.condition))});
           },
           1},
          {"word-settings",
           "Range-GRPO's settings",
           "The same at a noise of 0.3. The defaults are λ = 0.2 and α = 0.1.",
           {"Pairwise"},
           {"λ = 0.05", "λ = 1", "α = 0.02", "α = 0.3"},
           measures,
           30,
           [](const trial& run) {
             constexpr setting all[] = {{0.3, 0.1, 0.05}, {0.3, 0.1, 1}, {0.3, 0.02}, {0.3, 0.3}};
             trial chosen = run;
             chosen.method = pairwise;
             return train(chosen, all[run.condition]);
           },
           3}};
}

}  // namespace training::words
