// A multi-step task with an imperfect teacher.
#include <cmath>

#include <calibrant/filter/rewards_differ.hpp>
#include <calibrant/recipes/trac.hpp>

#include "sequences.hpp"

namespace training::teacher {
namespace {

using namespace calibrant;

constexpr sequences task{.prompts = 10, .length = 5, .actions = 5};

enum method : std::size_t {
  grpo,
  dapo,
  uncalibrated,
  trac,
  no_expertise,
  no_discrimination,
  no_confidence
};

struct setting {
  int wrong_prompts;
  int wrong_steps;
  double beta;
};

/// Its sharpness is drawn alike where it is right and where it is wrong.
policy make_teacher(const setting& given, dice& roll) {
  policy teacher = task.start(0, 0);
  for (int prompt = 0; prompt < task.prompts; ++prompt) {
    for (int step = 0; step < task.length; ++step) {
      const bool wrong = prompt < given.wrong_prompts && step < given.wrong_steps;
      teacher.parameters[task.at(prompt, step).first + (wrong ? 1 : task.right)] =
          2 + 4 * roll.uniform();
    }
  }
  return teacher;
}

numbers sampled_pass_rates(const policy& teacher, dice& roll) {
  const numbers passed = task.verify(task.sample(teacher, roll));
  numbers rates(passed.size());
  for (std::size_t row = 0; row < rates.size(); ++row) {
    for (std::size_t k = 0; k < group_size; ++k)
      rates[row] += passed[row / group_size * group_size + k] / group_size;
  }
  return rates;
}

history train(const trial& run, const setting& given) {
  dice roll(run.seed);
  const policy teacher = make_teacher(given, roll);
  policy learner = task.start(run.learning_rate, 0.7);
  numbers pass_rates = sampled_pass_rates(teacher, roll);
  // A factor is switched off by the column that makes it 1.
  if (run.method == no_expertise || run.method == uncalibrated) std::ranges::fill(pass_rates, 1);
  const bool confident = run.method == no_confidence || run.method == uncalibrated;
  const group_index groups(on(), fixed_groups{task.batch_size(), group_size});

  history seen;
  for (int step = 0; step < run.steps; ++step) {
    const rollouts taken = task.sample(learner, roll);
    const numbers rewards = task.verify(taken);
    if (run.method <= dapo) {
      numbers advantages(rewards.size());
      std::vector<std::uint8_t> kept(rewards.size());
      const pipeline stages(filter::rewards_differ{}, advantage::grpo{});
      stages(on(), batch(groups, column::reward = rewards), advantages, output::kept = kept).get();
      learner.update_by_rollout(taken, advantages,
                                run.method == dapo ? kept : std::vector<std::uint8_t>{});
    } else {
      numbers taught;
      numbers entropy;
      for (std::size_t t = 0; t < taken.tokens.size(); ++t) {
        const Eigen::ArrayXd p = teacher.probabilities(taken.decisions[t]);
        taught.push_back(std::log(p[taken.tokens[t]]));
        entropy.push_back(confident ? 0 : -(p * p.log()).sum());
      }
      const batch data(groups, column::offsets = taken.offsets, column::reward = rewards,
                       column::teacher_pass_rate = pass_rates, column::logprobs = taken.logprobs,
                       column::teacher_logprobs = taught, column::teacher_entropy = entropy);
      numbers advantages(taught.size());
      if (run.method == uncalibrated || run.method == no_discrimination) {
        const pipeline stages(
            reward::teacher_logprob{},
            calibrate::reliability_product(calibrate::expertise{}, calibrate::confidence{}),
            advantage::reshaped(advantage::grpo{}, {given.beta}));
        stages(on(), data, advantages).get();
      } else {
        recipes::trac({.beta = given.beta})(on(), data, advantages).get();
      }
      learner.update(taken, advantages);
    }
    seen.push_back({task.accuracy(learner)});
  }
  return seen;
}

}  // namespace

std::vector<experiment> define() {
  const std::vector<std::string> methods{"GRPO",
                                         "DAPO filter",
                                         "Uncalibrated teacher",
                                         "TRAC",
                                         "TRAC, no expertise",
                                         "TRAC, no discrimination",
                                         "TRAC, no confidence"};
  return {{"teacher",
           "An imperfect teacher",
           "Ten prompts each have one right sequence of five tokens out of five, which the student "
           "finds 0.4% of the\n"
           "time at first. The teacher is wrong on some prompts, in one step or throughout, and is "
           "as sure of itself\n"
           "there as elsewhere. Its pass rate comes from 8 samples. DAPO's filter gets no extra "
           "samples.",
           methods,
           {"Never wrong", "30%, one step", "30%, throughout", "70%, throughout"},
           {"Accuracy"},
           40,
           [](const trial& run) {
             constexpr setting all[] = {{0, 0, 0.1}, {3, 1, 0.1}, {3, 5, 0.1}, {7, 5, 0.1}};
             return train(run, all[run.condition]);
           },
           2},
          {"beta",
           "The teacher's weight",
           "The same, with a teacher that is wrong throughout on 30% of the prompts.",
           {methods[uncalibrated], methods[trac]},
           {"β = 0.001", "β = 0.01", "β = 0.1", "β = 1"},
           {"Accuracy"},
           40,
           [](const trial& run) {
             trial chosen = run;
             chosen.method += uncalibrated;
             return train(chosen, {3, 5, std::pow(10, static_cast<double>(run.condition) - 3)});
           },
           3}};
}

}  // namespace training::teacher
