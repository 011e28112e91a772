// A judge that learns from the verifier as training goes on (DC-Jev). Needs Eigen.
//
// Label rollouts at random: a fit on the judge's disagreements alone is miscalibrated.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include <calibrant/calibrate/log_odds_line.hpp>
#include <calibrant/detail/host/newton.hpp>
#include <calibrant/fit/linear_model.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

inline loss_terms brier_and_log_loss(double margin, double label) {
  const loss_terms log = log_loss(margin, label);
  const double miss = log.slope;
  // The Brier score is not convex in the margin, so the curvature gets a floor.
  const double bend = 1 + 2 * log.curvature + 2 * miss * (1 - 2 * (miss + label));
  return {log.value + miss * miss, miss * (1 + 2 * log.curvature),
          log.curvature * std::max(bend, 0.1)};
}

}  // namespace detail

namespace fit {

/// The settings of `online_probe` and `online_recalibration`.
struct online_settings {
  /// How many of the latest labelled rollouts each fit sees.
  std::size_t window = 8192;
  /// How strongly the fit is drawn to the model that it started from.
  double anchor = 1e-3;
};

/// A logistic model on a judge's hidden features x, refitted as labels arrive.
///   p = σ(θ · x + b)
/// Each fit minimises the mean of Brier score plus log loss, plus anchor · ‖θ − θ_start‖²; that mix
/// is ours. It can be saved.
class online_probe {
 public:
  /// `start` has the logistic link and the range 0 to 1.
  explicit online_probe(const linear_model& start, const online_settings& settings = {})
      : settings_(settings), start_(start), model_(start) {
    check_loaded();
  }

  /// Starts from θ = 0.
  explicit online_probe(std::size_t features, const online_settings& settings = {})
      : online_probe(
            {std::vector<double>(features), std::vector<double>(features), 0, link::logistic},
            settings) {}

  /// Returns each rollout's probability under the model so far. Only then do those with a label
  /// enter the fit, so no score has seen its own label. If it throws, nothing changes.
  template <class States, class Labels>
  std::vector<double> score_then_learn(const States& states, const Labels& labels) {
    const detail::state_table& table =
        detail::read_states("state", states, accepts::finite_or_missing);
    std::vector<double> given =
        detail::read_numbers("label", labels, accepts::probability_or_missing);
    detail::check_count("label", given.size(), "state", table.rows);
    std::vector<double> scores = model_(table);
    for (std::size_t row = 0; row < table.rows; ++row) {
      if (table.is_missing(row)) given[row] = math::missing();
    }
    learn(table, given);
    return scores;
  }

  /// The fit so far, for `reward::scorer`.
  [[nodiscard]] const linear_model& model() const { return model_; }
  /// How many labelled rollouts it holds.
  [[nodiscard]] std::size_t remembered() const { return labels_.size(); }

 private:
  friend class online_recalibration;
  online_probe() = default;

  void learn(const detail::state_table& states, const std::vector<double>& labels) {
    const auto added = static_cast<std::size_t>(
        std::ranges::count_if(labels, [](double label) { return !math::is_missing(label); }));
    if (added == 0) return;
    std::size_t surplus = std::max(remembered() + added, settings_.window) - settings_.window;
    detail::state_table kept;
    std::vector<double> kept_labels;
    const auto keep = [&](const detail::state_table& from, const std::vector<double>& with) {
      for (std::size_t row = 0; row < from.rows; ++row) {
        if (math::is_missing(with[row])) continue;
        if (surplus > 0) {
          --surplus;
          continue;
        }
        kept.push_back(from[row]);
        kept_labels.push_back(with[row]);
      }
    };
    keep(states_, labels_);
    keep(states, labels);
    model_ = refit(kept, kept_labels);
    states_ = std::move(kept);
    labels_ = std::move(kept_labels);
  }

  /// The intercept is free, so centring the features changes only the conditioning.
  [[nodiscard]] linear_model refit(const detail::state_table& states,
                                   const std::vector<double>& labels) const {
    const auto rows = static_cast<Eigen::Index>(states.rows);
    const auto width = static_cast<Eigen::Index>(states.width);
    const auto features = Eigen::MatrixXd::Map(states.values.data(), width, rows);
    const Eigen::VectorXd centres = Eigen::MatrixXd(features).rowwise().mean();
    const Eigen::VectorXd start = Eigen::VectorXd::Map(start_.coefficients.data(), width);

    detail::penalised_problem problem{
        Eigen::MatrixXd::Ones(rows, width + 1),
        Eigen::VectorXd::Constant(rows, 1 / static_cast<double>(rows)),
        Eigen::VectorXd::Constant(width + 1, 2 * settings_.anchor),
        Eigen::VectorXd::Zero(width + 1)};
    problem.design.leftCols(width) = (features.colwise() - centres).transpose();
    if (!math::is_finite(problem.design.squaredNorm()))
      detail::fail("the features are too large to fit");
    problem.penalties[width] = 1e-12;  // keeps it finite where all labels agree
    problem.anchor.head(width) = start;
    const Eigen::VectorXd theta = problem.minimise([&](std::size_t i, double margin) {
      return detail::brier_and_log_loss(margin, labels[i]);
    });
    linear_model fitted{{theta.begin(), theta.end() - 1},
                        {centres.begin(), centres.end()},
                        theta[width],
                        link::logistic};
    fitted.validate();
    return fitted;
  }

  friend detail::state_access;
  static constexpr const char* kind = "online_probe";
  static void each_member(auto& self, auto& visit) {
    visit(self.settings_.window, self.settings_.anchor, self.start_, self.model_, self.states_,
          self.labels_);
  }
  void check_loaded() const {
    check_setting("online_settings::window", static_cast<double>(settings_.window),
                  accepts::positive);
    check_setting("online_settings::anchor", settings_.anchor, accepts::positive);
    start_.validate();
    if (start_.link != link::logistic || start_.range.lowest != 0 || start_.range.highest != 1) {
      detail::fail("an online_probe starts from a logistic model with the range 0 to 1");
    }
    if (model_.coefficients.size() != start_.coefficients.size())
      detail::fail("its models differ in size");
    states_.check_width("a remembered state", start_.coefficients.size());
    detail::check_count("label", labels_.size(), "state", states_.rows);
    for (const double label : labels_) check_setting("a label", label, accepts::probability);
  }

  online_settings settings_;
  linear_model start_;
  linear_model model_;
  detail::state_table states_;
  std::vector<double> labels_;
};

/// An `online_probe` on the log-odds of the judge's probability, which starts from the judge as it
/// is. It can be saved.
class online_recalibration {
 public:
  /// Probabilities are first kept `margin` from 0 and 1.
  explicit online_recalibration(const online_settings& settings = {},
                                double margin = calibrate::log_odds_line{}.margin)
      : probe_({{1}, {0}, 0, link::logistic}, settings), margin_(margin) {
    check_loaded();
  }

  /// As `online_probe`'s. A missing probability stays missing.
  template <class Probabilities, class Labels>
  std::vector<double> score_then_learn(const Probabilities& probabilities, const Labels& labels) {
    std::vector<double> scores =
        detail::read_numbers("judge", probabilities, accepts::probability_or_missing);
    std::vector<double> given =
        detail::read_numbers("label", labels, accepts::probability_or_missing);
    detail::check_count("label", given.size(), "judge", scores.size());
    const calibrate::log_odds_line before = line();
    detail::state_table odds{scores.size(), 1, scores};
    for (std::size_t row = 0; row < scores.size(); ++row) {
      if (math::is_missing(scores[row])) given[row] = scores[row];
      odds.values[row] = detail::log_odds(scores[row], margin_);
      scores[row] = before.calibrate(scores[row]);
    }
    probe_.learn(odds, given);
    return scores;
  }

  /// The fit so far, as a stage.
  [[nodiscard]] calibrate::log_odds_line line() const {
    const linear_model& model = probe_.model();
    return {model.coefficients[0], model.intercept - model.coefficients[0] * model.centres[0],
            margin_};
  }

 private:
  friend detail::state_access;
  static constexpr const char* kind = "online_recalibration";
  static void each_member(auto& self, auto& visit) { visit(self.probe_, self.margin_); }
  void check_loaded() const {
    check_setting("the margin", margin_, detail::margin_domain);
    if (probe_.model().coefficients.size() != 1) detail::fail("its model must have one feature");
  }

  online_probe probe_;
  double margin_;
};

}  // namespace fit
}  // namespace calibrant::inline CALIBRANT_RELEASE
