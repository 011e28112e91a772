// The task that most experiments share: each prompt has one right sequence of tokens.
#pragma once

#include <algorithm>

#include "experiment.hpp"

namespace training {

struct sequences {
  int prompts;
  int length;
  int actions;

  /// By symmetry, token 0 can be the right one everywhere.
  static constexpr int right = 0;

  [[nodiscard]] decision at(int prompt, int step) const {
    return {index_t{prompt * length + step} * actions};
  }
  [[nodiscard]] index_t batch_size() const { return index_t{prompts} * group_size; }

  /// A table for each prompt and step, with `head_start` on the right token's logit.
  [[nodiscard]] policy start(double learning_rate, double head_start) const {
    policy learner(at(prompts, 0).first, actions, learning_rate);
    for (index_t k = right; k < learner.parameters.size(); k += actions)
      learner.parameters[k] = head_start;
    return learner;
  }

  /// One group for each prompt.
  [[nodiscard]] rollouts sample(const policy& learner, dice& roll) const {
    rollouts taken;
    for (int row = 0; row < batch_size(); ++row) {
      for (int step = 0; step < length; ++step)
        learner.sample(at(row / group_size, step), roll, taken);
      taken.end_row();
    }
    return taken;
  }

  [[nodiscard]] double share_of(int token, const rollouts& taken, std::size_t row) const {
    const auto first = taken.tokens.begin() + taken.offsets[row];
    return static_cast<double>(std::count(first, first + length, token)) / length;
  }

  [[nodiscard]] numbers verify(const rollouts& taken) const {
    numbers rewards(taken.rows());
    for (std::size_t row = 0; row < rewards.size(); ++row)
      rewards[row] = share_of(right, taken, row) == 1 ? 1 : 0;
    return rewards;
  }

  /// The exact chance that `holds(probabilities)` comes true at every step, averaged over prompts.
  template <class Chance>
  [[nodiscard]] double throughout(const policy& learner, const Chance& holds) const {
    double sum = 0;
    for (int prompt = 0; prompt < prompts; ++prompt) {
      double chance = 1;
      for (int step = 0; step < length; ++step)
        chance *= holds(learner.probabilities(at(prompt, step)));
      sum += chance;
    }
    return sum / prompts;
  }

  [[nodiscard]] double accuracy(const policy& learner) const {
    return throughout(learner, [](const Eigen::VectorXd& p) { return p[right]; });
  }
};

}  // namespace training
