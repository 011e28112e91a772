// Range-GRPO's fitted parts, in the order that keeps coverage honest: split by prompt, fit and
// calibrate once, and refresh only the density ratio. Needs Eigen.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <calibrant/fit/calibration_set.hpp>
#include <calibrant/fit/count_ratio.hpp>
#include <calibrant/fit/regression.hpp>
#include <calibrant/fit/split.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::fit {

/// Which regression predicts the reward: `fit::logistic` or `fit::ridge`.
enum class scorer_method { logistic, ridge };
/// What estimates the density ratio: `logistic_ratio` or `count_ratio`.
enum class ratio_method { logistic, counts };

/// The settings of `range_judge`.
struct range_judge_settings {
  /// The rewards' range, and how errors become scores.
  score_scale scale{};
  /// What predicts the reward.
  scorer_method scorer = scorer_method::logistic;
  /// What estimates the density ratio.
  ratio_method ratio = ratio_method::logistic;
  /// The share of prompts that fit the scorer. The others calibrate it.
  double scorer_share = 0.5;
  /// The penalty of both regressions.
  double penalty = 1;
  /// The smoothing of `ratio_method::counts`.
  double smoothing = count_ratio{}.smoothing;
  /// The seed of the split by prompt.
  std::uint64_t seed = 0;
};

/// It can be saved.
class range_judge {
 public:
  /// Takes a group id, a state and a reward for each rollout. One that lacks either is left out.
  template <class Ids, class States, class Rewards>
  range_judge(const Ids& groups, const States& states, const Rewards& rewards,
              const range_judge_settings& settings = {})
      : settings_(settings) {
    validate_settings();
    fit_once(detail::read_ids("groups", groups),
             detail::read_states("state", states, accepts::finite_or_missing),
             detail::read_numbers("reward", rewards, accepts::finite_or_missing));
  }

  /// Estimates the density ratio anew, from the states of rollouts of the current policy that the
  /// update does not train on. Until the first call, every weight is 1.
  template <class States>
  void refresh(const States& states) {
    const detail::state_table& given =
        detail::read_states("target state", states, accepts::finite_or_missing);
    detail::state_table target;
    for (std::size_t row = 0; row < given.rows; ++row) {
      if (!given.is_missing(row)) target.push_back(given[row]);
    }
    if (settings_.ratio == ratio_method::counts) {
      adopt(count_ratio{settings_.smoothing}(held_out_, target), counts_);
    } else {
      adopt(logistic_ratio{settings_.penalty}(held_out_, target), classifier_);
    }
  }

  /// Each state's predicted reward, for `column::prediction`.
  template <class States>
  [[nodiscard]] std::vector<double> predictions(const States& states) const {
    std::vector<double> values = scorer_(states);
    for (double& value : values) value = settings_.scale.range.clamp(value);
    return values;
  }

  /// Each state's density ratio, for `column::weight`.
  template <class States>
  [[nodiscard]] std::vector<double> weights(const States& states) const {
    return settings_.ratio == ratio_method::counts ? counts_(states) : classifier_(states);
  }

  /// For `recipes::range_grpo` or `calibrate::conformal`.
  [[nodiscard]] const calibration_set& calibration() const { return calibration_; }
  /// The fitted scorer.
  [[nodiscard]] const linear_model& scorer() const { return scorer_; }
  /// The settings that it was made with.
  [[nodiscard]] const range_judge_settings& settings() const { return settings_; }

 private:
  range_judge() = default;

  void validate_settings() const {
    settings_.scale.validate();
    detail::check_choice("range_judge_settings::scorer", settings_.scorer, scorer_method::ridge);
    detail::check_choice("range_judge_settings::ratio", settings_.ratio, ratio_method::counts);
    check_setting("range_judge_settings::scorer_share", settings_.scorer_share, accepts::open_unit);
    check_setting("range_judge_settings::penalty", settings_.penalty, accepts::positive);
    check_setting("range_judge_settings::smoothing", settings_.smoothing, accepts::positive);
  }

  void fit_once(const std::vector<index_t>& groups, const detail::state_table& states,
                const std::vector<double>& rewards) {
    detail::check_count("state", states.rows, "groups", groups.size());
    detail::check_count("reward", rewards.size(), "groups", groups.size());
    std::vector<std::size_t> labelled;
    std::vector<index_t> ids;
    for (std::size_t row = 0; row < rewards.size(); ++row) {
      if (settings_.scale.range.excludes(rewards[row]))
        detail::refuse("reward", row, detail::outside_range);
      if (math::is_missing(rewards[row]) || states.is_missing(row)) continue;
      labelled.push_back(row);
      ids.push_back(groups[row]);
    }
    if (labelled.empty()) detail::fail("the calibration set is empty: no rollout has a reward");

    const std::vector<bool> fits = split_by_prompt(ids, settings_.scorer_share, settings_.seed);
    detail::state_table seen;
    std::vector<double> seen_rewards;
    std::vector<double> held_out_rewards;
    for (std::size_t k = 0; k < labelled.size(); ++k) {
      (fits[k] ? seen : held_out_).push_back(states[labelled[k]]);
      (fits[k] ? seen_rewards : held_out_rewards).push_back(rewards[labelled[k]]);
    }
    scorer_ = settings_.scorer == scorer_method::ridge
                  ? ridge{settings_.penalty}(seen, seen_rewards)
                  : logistic{settings_.penalty, settings_.scale.range}(seen, seen_rewards);
    calibration_ = calibration_set(predictions(held_out_), held_out_rewards, settings_.scale);

    const std::vector<double> zeros(states.width);
    classifier_ = {.coefficients = zeros, .centres = zeros, .link = link::exponential};
    counts_.states_.width = states.width;
  }

  template <class Ratio>
  void adopt(Ratio fitted, Ratio& kept) {
    calibration_.reweigh(fitted(held_out_));
    kept = std::move(fitted);
  }

  friend detail::state_access;
  static constexpr const char* kind = "range_judge";
  static void each_member(auto& self, auto& visit) {
    auto& chosen = self.settings_;
    visit(chosen.scale, chosen.scorer, chosen.ratio, chosen.scorer_share, chosen.penalty,
          chosen.smoothing, chosen.seed, self.scorer_, self.held_out_, self.calibration_,
          self.classifier_, self.counts_);
  }
  void check_loaded() const {
    validate_settings();
    detail::check_count("the held-out states", held_out_.rows, "the calibration set",
                        calibration_.given_);
    for (const std::size_t width :
         {scorer_.coefficients.size(), classifier_.coefficients.size(), counts_.states_.width}) {
      held_out_.check_width("a held-out state", width);
    }
  }

  range_judge_settings settings_;
  linear_model scorer_;
  detail::state_table held_out_;
  calibration_set calibration_;
  linear_model classifier_;
  ratio_table counts_;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::fit
