// A weighted sum of a verifier's reward and a judge's scores, under a gate. Published (DC-Jev).
#pragma once

#include <initializer_list>
#include <span>

#include <calibrant/engine/features.hpp>
#include <calibrant/engine/stage_traits.hpp>
#include <calibrant/judge/gate.hpp>

namespace calibrant {
namespace reward {

struct rubric_settings {
  double verifier_weight = 1;
  judge::gate gate{};
};

}  // namespace reward

namespace detail {

inline constexpr int most_criteria = 32;

struct score_rubric {
  reward::rubric_settings settings;
  array<double, most_criteria> weights;
  rollout_columns<3> columns;
  feature_rows scores;
  feature_rows confidences;
  tally mean_gate;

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
  explicit rubric(std::span<const double> weights, const rubric_settings& settings = {})
      : settings_(settings), criteria_(static_cast<index_t>(weights.size())) {
    if (criteria_ > detail::most_criteria) {
      detail::fail("a rubric has at most ", detail::most_criteria, " weights, but ", criteria_,
                   " are given");
    }
    for (int k = 0; k < criteria_; ++k) {
      weights_[k] = weights[static_cast<std::size_t>(k)];
      check_setting("a rubric's weight", weights_[k], accepts::non_negative);
    }
    check_setting("rubric_settings::verifier_weight", settings.verifier_weight,
                  accepts::non_negative);
    settings.gate.validate();
  }

  explicit rubric(std::initializer_list<double> weights, const rubric_settings& settings = {})
      : rubric(std::span(weights.begin(), weights.size()), settings) {}

  static constexpr detail::stage_traits traits{detail::role::source, detail::signal_kind::none,
                                               detail::signal_kind::rollouts};
  using reads = columns<column::reward, column::genuine, column::process, column::scores>;
  using writes = detail::list<>;

  detail::rollout_signal run(auto& work, detail::no_signal /*start*/) const {
    const detail::score_rubric kernel{
        settings_,
        weights_,
        detail::load_columns(work, columns<column::reward, column::genuine, column::process>{}),
        criteria_of<column::scores>(work),
        criteria_of<column::score_confidences>(work),
        work.add_tally("gate", work.rollouts())};
    return detail::audited_rewards(work, detail::map_rollouts(work, kernel));
  }

 private:
  template <const auto& Column, class Context>
  detail::feature_rows criteria_of(Context& work) const {
    using name = detail::name_of<Column>;
    const detail::feature_rows rows = detail::feature_column<name>(work, "criterion");
    if (Context::template has<name> && rows.width != criteria_) {
      detail::fail(name::text, " has ", rows.width, " criteria, but the rubric has ", criteria_,
                   " weights");
    }
    return rows;
  }

  rubric_settings settings_;
  index_t criteria_;
  detail::array<double, detail::most_criteria> weights_{};
};

}  // namespace reward
}  // namespace calibrant
