// Scorers and a density ratio by regression. These choices are ours. Needs Eigen.
//
// Features are standardised before the penalty applies, so their units do not matter. The penalty
// also gives collinear features and separable data one finite answer.
#pragma once

#include <cmath>
#include <cstddef>
#include <vector>

#include <calibrant/detail/host/newton.hpp>
#include <calibrant/fit/linear_model.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

/// The rollouts that have a target and some weight.
struct regression_data {
  state_table states;
  std::vector<double> targets;
  std::vector<double> weights;

  void add(std::span<const double> state, double target, double weight) {
    if (math::is_missing(target) || weight == 0) return;
    states.push_back(state);
    targets.push_back(target);
    weights.push_back(weight);
  }

  /// `to_target(row, reward)` checks and converts a reward.
  template <class States, class Rewards, class ToTarget, class... Weights>
  static regression_data read(const States& states, const Rewards& rewards,
                              const ToTarget& to_target, const Weights&... weights) {
    const state_table& table = read_states("state", states);
    const std::vector<double> given = read_numbers("reward", rewards, accepts::finite_or_missing);
    const std::vector<double> shares = read_weights("state", table.rows, weights...);
    check_count("reward", given.size(), "state", table.rows);
    regression_data data;
    for (std::size_t row = 0; row < table.rows; ++row) {
      data.add(table[row], to_target(row, given[row]), shares[row]);
    }
    if (data.targets.empty()) {
      fail("there is nothing to fit: the rewards are all missing, or their weights are all zero");
    }
    return data;
  }
};

/// Minimises Σ weight · loss(margin, target) + penalty · ‖standardised coefficients‖² / 2.
template <class Loss>
fit::linear_model regress(const regression_data& data, double penalty, double start,
                          const Loss& loss) {
  check_setting("the penalty", penalty, accepts::positive);
  const auto rows = static_cast<Eigen::Index>(data.states.rows);
  const auto width = static_cast<Eigen::Index>(data.states.width);
  penalised_problem problem{
      Eigen::MatrixXd::Ones(rows, width + 1), Eigen::VectorXd::Map(data.weights.data(), rows),
      Eigen::VectorXd::Constant(width + 1, penalty), Eigen::VectorXd::Zero(width + 1)};
  // Just enough to keep the intercept finite where all labels agree.
  problem.penalties[width] = 1e-12 * problem.weights.sum();
  problem.anchor[width] = start;

  fit::linear_model model;
  for (std::size_t j = 0; j < data.states.width; ++j) {
    moments feature;
    for (std::size_t i = 0; i < data.states.rows; ++i)
      feature.merge({data.weights[i], data.states[i][j], 0});
    const double spread = std::sqrt(feature.population_variance());
    if (!math::is_finite(spread)) fail("feature ", j, " or the weights are too large to fit");
    const double scale = spread > 0 ? 1 / spread : 0;  // a constant feature is left out
    for (std::size_t i = 0; i < data.states.rows; ++i) {
      problem.design(static_cast<Eigen::Index>(i), static_cast<Eigen::Index>(j)) =
          (data.states[i][j] - feature.mean) * scale;
    }
    model.centres.push_back(feature.mean);
    model.coefficients.push_back(scale);
  }

  const Eigen::VectorXd theta =
      problem.minimise([&](std::size_t i, double margin) { return loss(margin, data.targets[i]); });
  Eigen::VectorXd::Map(model.coefficients.data(), width).array() *= theta.head(width).array();
  model.intercept = theta[width];
  return model;
}

}  // namespace detail

namespace fit {

/// Fits a scorer by least squares. It minimises Σ w (reward − prediction)² + penalty ·
/// ‖coefficients‖².
struct ridge {
  /// The weight of the squared coefficients.
  double penalty = 1;

  /// Sample weights are optional. A missing reward is left out.
  template <class States, class Rewards, class... Weights>
  linear_model operator()(const States& states, const Rewards& rewards,
                          const Weights&... weights) const {
    const auto data = detail::regression_data::read(
        states, rewards, [](std::size_t /*row*/, double reward) { return reward; }, weights...);
    moments targets;
    for (std::size_t i = 0; i < data.targets.size(); ++i)
      targets.merge({data.weights[i], data.targets[i], 0});
    if (!math::is_finite(targets.squares)) detail::fail("the rewards are too large to fit");
    return detail::regress(data, penalty, targets.mean, [](double margin, double target) {
      return detail::loss_terms{(margin - target) * (margin - target) / 2, margin - target, 1};
    });
  }
};

/// Fits a scorer by logistic regression, for rewards anywhere in the range. It minimises Σ w · log
/// loss + penalty · ‖coefficients‖² / 2.
struct logistic {
  /// The weight of the squared coefficients.
  double penalty = 1;
  /// Where the rewards lie.
  reward_range range{};

  /// Sample weights are optional. A missing reward is left out.
  template <class States, class Rewards, class... Weights>
  linear_model operator()(const States& states, const Rewards& rewards,
                          const Weights&... weights) const {
    range.validate();
    const auto to_target = [this](std::size_t row, double reward) {
      if (range.excludes(reward)) detail::refuse("reward", row, detail::outside_range);
      return range.to_unit(reward);
    };
    linear_model model =
        detail::regress(detail::regression_data::read(states, rewards, to_target, weights...),
                        penalty, 0, detail::log_loss);
    model.link = link::logistic;
    model.range = range;
    return model;
  }
};

/// Estimates target density / source density as η / (1 − η) · n_source / n_target, where η is a
/// logistic classifier's probability that a state is the target's.
struct logistic_ratio {
  /// The weight of the classifier's squared coefficients.
  double penalty = 1;

  /// Fits the ratio from the states of each.
  template <class Source, class Target>
  linear_model operator()(const Source& source, const Target& target) const {
    const detail::state_table& before = detail::read_states("source state", source);
    const detail::state_table& now = detail::read_states("target state", target);
    detail::check_ratio_samples(before, now);
    detail::regression_data data;
    for (std::size_t row = 0; row < before.rows; ++row) data.add(before[row], 0, 1);
    for (std::size_t row = 0; row < now.rows; ++row) data.add(now[row], 1, 1);
    const double prior = std::log(static_cast<double>(now.rows) / static_cast<double>(before.rows));
    linear_model model = detail::regress(data, penalty, prior, detail::log_loss);
    model.intercept -= prior;
    model.link = link::exponential;
    return model;
  }
};

}  // namespace fit
}  // namespace calibrant::inline CALIBRANT_RELEASE
