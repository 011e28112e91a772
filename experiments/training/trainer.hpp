// The one trainer of every experiment: a linear softmax policy, the library's token statistics and
// objective, and momentum steps of a set size.
#pragma once

#include <cstddef>
#include <vector>

#include <Eigen/Core>

#include <calibrant/backend/cpu.hpp>

#include "../dice.hpp"

namespace training {

using calibrant::index_t;
using studies::dice;
using numbers = std::vector<double>;

/// Cells run side by side, each on one thread.
inline calibrant::backend::cpu& on() {
  thread_local calibrant::backend::cpu own({.threads = 1});
  return own;
}

/// The logits are `features` times the parameters from `first` on. With no features they are those
/// parameters themselves, as in a table.
struct decision {
  index_t first = 0;
  const Eigen::MatrixXd* features = nullptr;
};

/// Packed rows of tokens.
struct rollouts {
  std::vector<index_t> offsets{0};
  std::vector<decision> decisions;
  std::vector<int> tokens;
  numbers logprobs;

  void end_row() { offsets.push_back(static_cast<index_t>(tokens.size())); }
  [[nodiscard]] std::size_t rows() const { return offsets.size() - 1; }
};

class policy {
 public:
  Eigen::VectorXd parameters;

  policy(index_t parameter_count, int actions, double learning_rate);

  [[nodiscard]] Eigen::VectorXd probabilities(const decision& at) const;
  /// Appends the token to `taken`, and returns it.
  int sample(const decision& at, dice& roll, rollouts& taken) const;

  /// One step. A token with a mask of 0 stays out of the loss.
  void update(const rollouts& taken, const numbers& token_advantages,
              std::vector<std::uint8_t> mask = {});
  void update_by_rollout(const rollouts& taken, const numbers& advantages,
                         const std::vector<std::uint8_t>& kept = {});

 private:
  [[nodiscard]] Eigen::VectorXd logits(const decision& at) const;

  int actions_;
  double learning_rate_;
  int steps_ = 0;
  Eigen::ArrayXd mean_;
  Eigen::ArrayXd mean_square_;
};

}  // namespace training
