#include "trainer.hpp"

#include <cmath>

#include <calibrant/objective/clipped.hpp>
#include <calibrant/token_stats.hpp>

namespace training {

using namespace calibrant;

policy::policy(index_t parameter_count, int actions, double learning_rate)
    : parameters(Eigen::VectorXd::Zero(parameter_count)),
      actions_(actions),
      learning_rate_(learning_rate),
      mean_(parameters),
      mean_square_(parameters) {}

Eigen::VectorXd policy::logits(const decision& at) const {
  if (at.features == nullptr) return parameters.segment(at.first, actions_);
  return at.features->lazyProduct(parameters.segment(at.first, at.features->cols()));
}

Eigen::VectorXd policy::probabilities(const decision& at) const {
  Eigen::VectorXd p = logits(at);
  p = (p.array() - p.maxCoeff()).exp();
  return p / p.sum();
}

int policy::sample(const decision& at, dice& roll, rollouts& taken) const {
  const Eigen::VectorXd p = probabilities(at);
  int token = 0;
  for (double left = roll.uniform() - p[0]; left >= 0 && token + 1 < actions_;) left -= p[++token];
  taken.decisions.push_back(at);
  taken.tokens.push_back(token);
  taken.logprobs.push_back(std::log(p[token]));
  return token;
}

void policy::update(const rollouts& taken, const numbers& token_advantages,
                    std::vector<std::uint8_t> mask) {
  const std::size_t count = taken.tokens.size();
  mask.resize(count, 1);
  Eigen::MatrixXf all(actions_, static_cast<index_t>(count));
  for (std::size_t t = 0; t < count; ++t)
    all.col(static_cast<index_t>(t)) = logits(taken.decisions[t]).cast<float>();
  Eigen::MatrixXf of_logits(all.rows(), all.cols());
  const auto by_token = [&](Eigen::MatrixXf& matrix) {
    return view(matrix.data(), {count, actions_});
  };

  numbers logprobs(count);
  numbers of_logprobs(count);
  std::vector<softmax_state> states(count);
  token_stats{}(on(), by_token(all), taken.tokens, output::logprobs = logprobs,
                output::states = states)
      .get();
  const batch data(column::offsets = taken.offsets, column::mask = mask,
                   column::logprobs = logprobs, column::old_logprobs = taken.logprobs,
                   column::token_advantages = token_advantages);
  objective::clipped{}(on(), data, of_logprobs).get();
  token_stats{}
      .backward(on(), by_token(all), taken.tokens, states, by_token(of_logits),
                column::logprobs_gradient = of_logprobs)
      .get();

  Eigen::VectorXd gradient = Eigen::VectorXd::Zero(parameters.size());
  for (std::size_t t = 0; t < count; ++t) {
    const auto [first, features] = taken.decisions[t];
    const auto own = of_logits.col(static_cast<index_t>(t)).cast<double>();
    if (features == nullptr) {
      gradient.segment(first, actions_) += own;
    } else {
      gradient.segment(first, features->cols()) += features->transpose().lazyProduct(own);
    }
  }
  ++steps_;
  mean_ += 0.1 * (gradient.array() - mean_);
  mean_square_ += 0.001 * (gradient.array().square() - mean_square_);
  // One scale for all parameters. Adam's own for each would blow any faint signal up to full size.
  const double size = std::sqrt(mean_square_.mean() / (1 - std::pow(0.999, steps_))) + 1e-12;
  parameters.array() -= learning_rate_ / (1 - std::pow(0.9, steps_)) / size * mean_;
}

void policy::update_by_rollout(const rollouts& taken, const numbers& advantages,
                               const std::vector<std::uint8_t>& kept) {
  numbers by_token;
  std::vector<std::uint8_t> mask;
  for (std::size_t row = 0; row < taken.rows(); ++row) {
    by_token.resize(static_cast<std::size_t>(taken.offsets[row + 1]), advantages[row]);
    mask.resize(by_token.size(), kept.empty() ? 1 : kept[row]);
  }
  update(taken, by_token, mask);
}

}  // namespace training
