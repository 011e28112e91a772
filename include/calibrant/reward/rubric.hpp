// A weighted sum of a verifier's reward and a judge's scores, under a gate. Published (DC-Jev).
#pragma once

#include <calibrant/detail/engine/features.hpp>
#include <calibrant/detail/engine/stage_traits.hpp>
#include <calibrant/judge/gate.hpp>

namespace calibrant {
namespace reward {

struct rubric_settings {
  double verifier_weight = 1;
  judge::gate gate{};
};

}  // namespace reward

namespace detail {

struct score_rubric {
  reward::rubric_settings settings;
  weight_list weights;
  rollout_columns<3> columns;
  feature_rows scores;
  feature_rows confidences;
  mean_terms mean_gate;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    ratio plain;
    ratio confident;
    for (int k = 0; k < scores.width; ++k) {
      const double weight = weights[k] * (confidences.values == nullptr ? 0 : confidences[row][k]);
      plain.merge({weights[k] * scores[row][k], weights[k]});
      confident.merge({weight * scores[row][k], weight});
    }
    const double judged =
        confident.count == 0 ? plain.sum : confident.sum / confident.count * plain.count;
    return columns.apply(row, [&](double verifier, double genuine, double process) {
      const double gate = settings.gate(genuine, process);
      mean_gate.set(row, gate, !math::is_missing(gate));
      return gate * (settings.verifier_weight * verifier + judged);
    });
  }
};

}  // namespace detail

namespace reward {

/// r = gate(`genuine`, `process`) · (verifier_weight · `reward` + Σ weight_k · `scores`_k)
/// With `column::score_confidences`, each weight is scaled by its confidence, and all are then
/// brought back to their old sum; that normalisation is ours. Any missing part makes r missing.
class rubric {
 public:
  explicit rubric(const weight_list& weights, const rubric_settings& settings = {})
      : weights_(weights), settings_(settings) {
    check_setting("rubric_settings::verifier_weight", settings.verifier_weight,
                  accepts::non_negative);
    settings.gate.validate();
  }

  static constexpr detail::stage_traits traits{detail::role::source, detail::signal_kind::none,
                                               detail::signal_kind::rollouts};
  using reads = columns<column::reward, column::genuine, column::process, column::scores>;
  using writes = detail::list<>;

  detail::rollout_signal run(auto& work, detail::no_signal /*start*/) const {
    const detail::score_rubric kernel{
        settings_,
        weights_,
        detail::load_columns(work, columns<column::reward, column::genuine, column::process>{}),
        detail::weighted_column<column::scores>(work, weights_, "criterion"),
        detail::weighted_column<column::score_confidences>(work, weights_, "criterion"),
        work.add_mean("gate", work.rollouts())};
    return detail::audited_rewards(work, detail::map_rollouts(work, kernel));
  }

 private:
  weight_list weights_;
  rubric_settings settings_;
};

}  // namespace reward
}  // namespace calibrant
