// The state of conformal calibration: a scorer's errors on rollouts that it was not fitted on.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include <calibrant/core/interval.hpp>
#include <calibrant/detail/host/host_data.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::fit {

/// ψ, which divides an error to give a score. v is the prediction, mapped to [0, 1].
enum class normalizer {
  /// max(floor, √(v(1 − v))), which narrows intervals near the range's ends. The floor is
  /// published; the form is ours.
  binomial,
  /// 1.
  none,
  /// Your own: make the set `from_scores`, and give each batch `column::normalizer`.
  given,
};

/// How a prediction's error becomes a conformal score.
struct score_scale {
  /// Where the rewards lie.
  reward_range range{};
  /// The form of ψ. With 1, Range-GRPO trained best on both of our tasks.
  fit::normalizer normalizer = normalizer::none;
  /// The least ψ of `normalizer::binomial`.
  double floor = 0.05;

  void validate() const {
    range.validate();
    check_setting("score_scale::floor", floor, accepts::positive);
    detail::check_choice("score_scale::normalizer", normalizer, normalizer::given);
  }

  /// ψ for a prediction within the range.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double at(double prediction) const {
    if (normalizer != normalizer::binomial) return 1;
    const double unit = range.to_unit(prediction);
    return math::max(math::sqrt(unit * (1 - unit)), floor);
  }

 private:
  friend detail::state_access;
  static void each_member(auto& self, auto& visit) {
    visit(self.range.lowest, self.range.highest, self.normalizer, self.floor);
  }
  void check_loaded() const { validate(); }
};

/// Scores, sorted once, and their weights, which start at 1. It can be saved.
class calibration_set {
 public:
  /// The scores are |reward − prediction| / ψ, on the range mapped to [0, 1]. Predictions are
  /// clamped to the range, and a rollout that lacks either number is left out.
  template <class Predictions, class Rewards>
  calibration_set(const Predictions& predictions, const Rewards& rewards,
                  const score_scale& scale = {})
      : calibration_set(
            scale,
            errors(detail::read_numbers("prediction", predictions, accepts::finite_or_missing),
                   detail::read_numbers("reward", rewards, accepts::finite_or_missing), scale)) {}

  /// From conformal scores of your own, which are 0 or above. They are errors over the scale's ψ.
  template <class Scores>
  static calibration_set from_scores(const Scores& scores, const score_scale& scale = {}) {
    return {scale, detail::read_numbers("score", scores, accepts::non_negative)};
  }

  /// For a judge's own intervals. The scores are max(lower − reward, reward − upper), on the range
  /// mapped to [0, 1]: below 0 where the interval holds the reward with room to spare.
  template <class Lower, class Upper, class Rewards>
  static calibration_set from_intervals(const Lower& lower, const Upper& upper,
                                        const Rewards& rewards, reward_range range = {}) {
    range.validate();
    std::vector<double> scores = detail::read_numbers("lower", lower, accepts::finite_or_missing);
    const auto uppers = detail::read_numbers("upper", upper, accepts::finite_or_missing);
    const auto truths = detail::read_numbers("reward", rewards, accepts::finite_or_missing);
    detail::check_count("upper", uppers.size(), "lower", scores.size());
    detail::check_count("reward", truths.size(), "lower", scores.size());
    for (std::size_t row = 0; row < scores.size(); ++row) {
      const interval bounds{scores[row], uppers[row]};
      if (math::is_missing(bounds.lower) != math::is_missing(bounds.upper))
        detail::refuse("lower", row, "and upper must be given or missing together");
      if (bounds.lower > bounds.upper) detail::refuse("lower", row, "is above upper");
      if (range.excludes(bounds.lower)) detail::refuse("lower", row, detail::outside_range);
      if (range.excludes(bounds.upper)) detail::refuse("upper", row, detail::outside_range);
      if (range.excludes(truths[row])) detail::refuse("reward", row, detail::outside_range);
      scores[row] =
          math::max(bounds.lower - truths[row], truths[row] - bounds.upper) / range.span();
    }
    return {{range, normalizer::none}, scores};
  }

  /// Takes the density ratio of each rollout, in the order in which they were first given.
  /// If it throws, the old weights stay.
  template <class Weights>
  void reweigh(const Weights& weights) {
    const std::vector<double> given =
        detail::read_numbers("weight", weights, accepts::non_negative);
    detail::check_count("weight", given.size(), "the calibration set", given_);
    std::vector<double> sorted(size());
    for (std::size_t k = 0; k < size(); ++k) sorted[k] = given[rows_[k]];
    check_some_weight(sorted);
    weights_ = std::move(sorted);
  }

  /// How many scores it holds.
  [[nodiscard]] std::size_t size() const { return scores_.size(); }
  /// How its scores were made.
  [[nodiscard]] const score_scale& scale() const { return scale_; }
  /// The scores, in ascending order.
  [[nodiscard]] const std::vector<double>& scores() const { return scores_; }
  /// Their weights, in the same order.
  [[nodiscard]] const std::vector<double>& weights() const { return weights_; }

 private:
  friend class range_judge;
  calibration_set() = default;

  calibration_set(const score_scale& scale, const std::vector<double>& scores)
      : scale_(scale), given_(scores.size()) {
    scale.validate();
    if (scale.normalizer != normalizer::binomial && scale.floor != score_scale{}.floor) {
      detail::fail("score_scale::floor needs normalizer::binomial");
    }
    std::vector<std::pair<double, std::size_t>> ranked;
    for (std::size_t row = 0; row < scores.size(); ++row) {
      if (!math::is_missing(scores[row])) ranked.emplace_back(scores[row], row);
    }
    if (ranked.empty()) {
      detail::fail("the calibration set is empty: no rollout has both a prediction and a reward");
    }
    std::sort(ranked.begin(), ranked.end());
    for (const auto& [score, row] : ranked) {
      scores_.push_back(score);
      rows_.push_back(row);
    }
    weights_.assign(size(), 1);
  }

  static std::vector<double> errors(std::vector<double> predictions,
                                    const std::vector<double>& rewards, const score_scale& scale) {
    scale.validate();
    if (scale.normalizer == normalizer::given) {
      detail::fail("with normalizer::given, make the calibration set from_scores");
    }
    detail::check_count("reward", rewards.size(), "prediction", predictions.size());
    for (std::size_t row = 0; row < rewards.size(); ++row) {
      if (scale.range.excludes(rewards[row])) detail::refuse("reward", row, detail::outside_range);
      const double overshoot = scale.range.overshoot(predictions[row]);
      if (overshoot > detail::largest_overshoot)
        detail::refuse("prediction", row, detail::outside_range);
      const double centre = scale.range.clamp(predictions[row]);
      predictions[row] = math::abs(rewards[row] - centre) / scale.range.span() / scale.at(centre);
    }
    return predictions;
  }

  static void check_some_weight(const std::vector<double>& weights) {
    if (std::none_of(weights.begin(), weights.end(), [](double weight) { return weight > 0; })) {
      detail::fail("the calibration weights are all zero");
    }
  }

  friend detail::state_access;
  static constexpr const char* kind = "calibration_set";
  static void each_member(auto& self, auto& visit) {
    visit(self.scale_, self.given_, self.scores_, self.rows_, self.weights_);
  }
  void check_loaded() const {
    detail::check_count("rows", rows_.size(), "scores", size());
    detail::check_count("weights", weights_.size(), "scores", size());
    for (std::size_t k = 0; k < size(); ++k) {
      detail::check_value(
          "score", k, scores_[k],
          scale_.normalizer == normalizer::none ? accepts::finite : accepts::non_negative);
      detail::check_value("weight", k, weights_[k], accepts::non_negative);
      if (rows_[k] >= given_) detail::fail("a score belongs to no rollout");
    }
    if (!std::is_sorted(scores_.begin(), scores_.end())) detail::fail("the scores are not sorted");
    check_some_weight(weights_);
  }

  score_scale scale_;
  /// How many rollouts were given, and which of them each score came from.
  std::size_t given_ = 0;
  std::vector<double> scores_;
  std::vector<std::size_t> rows_;
  std::vector<double> weights_;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::fit
