// A weighted sum of a verifier's reward and a judge's scores, under a gate. Published (DC-Jev).
#pragma once

#include <calibrant/concepts/rollout_map.hpp>
#include <calibrant/core/weight_list.hpp>
#include <calibrant/judge/gate.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::reward {

/// The settings of `rubric`.
struct rubric_settings {
  /// The weight of the verifier's reward.
  double verifier_weight = 1;
  /// Scales the sum by `column::genuine` and `column::process`.
  judge::gate gate{};
};

/// With the verifier's reward v and `column::scores` as s:
///   r = gate(genuine, process) · (verifier_weight · v + Σ_k w_k s_k)
/// A negative v, and terms with a negative weight, are added outside the gate, so that it never
/// softens a penalty. With `column::score_confidences`, each weight is scaled by its confidence,
/// and those of each sign are then brought back to their old sum. Both rules are ours. Without its
/// column, v is 0, and `genuine` and `process` are 1. Any missing part makes r missing, but for a
/// criterion of weight 0.
class rubric {
 public:
  using reads =
      columns<column::given_or<column::reward, 0>, column::given_or<column::genuine, 1>,
              column::given_or<column::process, 1>, column::scores,
              column::if_given<column::score_confidences>, column::if_given<column::score_weights>>;
  using reports = notes<note::mean<"gate">>;

  /// Takes one weight w_k for each criterion, or none if the batch has `column::score_weights`.
  explicit rubric(const weight_list& weights = {}, const rubric_settings& settings = {})
      : weights_(weights), settings_(settings) {
    validate();
  }

  void validate() const {
    weights_.validate();
    check_setting("rubric_settings::verifier_weight", settings_.verifier_weight,
                  accepts::non_negative);
    settings_.gate.validate();
  }

  void check_batch(const auto& data) const {
    const dimensions scores = data.shape(column::scores);
    const auto check_like_scores = [&](const char* name, const dimensions& shape) {
      if (shape.rank() > 0 && shape != scores)
        throw_error(name, " has ", shape[1], " values a rollout, but scores has ", scores[1]);
    };
    const dimensions by_row = data.shape(column::score_weights);
    if (by_row.rank() == 0) {
      weights_.check_column("scores", scores);
    } else if (weights_.size() > 0) {
      throw_error("the rubric has weights, and the batch has score_weights; give only one of them");
    }
    check_like_scores("score_weights", by_row);
    check_like_scores("score_confidences", data.shape(column::score_confidences));
  }

  CALIBRANT_HOST_DEVICE double reward(double verifier, double genuine, double process,
                                      feature_row scores, feature_row confidences,
                                      feature_row weights, double& gate) const {
    gate = settings_.gate(genuine, process);
    const double verified = settings_.verifier_weight * verifier;
    return (verified < 0 ? 1 : gate) * verified + gate * total(1, scores, confidences, weights) -
           total(-1, scores, confidences, weights);
  }

 private:
  /// Σ |weight_k| · score_k, over the weights of one sign.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double total(double sign, feature_row scores,
                                                   feature_row confidences,
                                                   feature_row weights) const {
    summands<2> plain;
    summands<2> confident;
    for (int k = 0; k < scores.size(); ++k) {
      const double weight = sign * (weights.size() == 0 ? weights_[k] : weights[k]);
      if (weight <= 0) continue;
      const double trusted = weight * (confidences.size() == 0 ? 0 : confidences[k]);
      plain.merge({weight * scores[k], weight});
      confident.merge({trusted * scores[k], trusted});
    }
    return confident[1] == 0 ? plain[0] : confident[0] / confident[1] * plain[1];
  }

  weight_list weights_;
  rubric_settings settings_;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::reward
