// Makes a stage callable from Python in one entry. Its columns, outputs and signals are read off
// its type. Its settings and their defaults are the fields of the Python class of that name.
#pragma once

#include <calibrant/calibrate/reliability_product.hpp>

#include "job.hpp"

namespace NATIVE_PLACE {

template <class... Names>
std::vector<std::string> texts_of(detail::list<Names...> /*names*/) {
  return {Names::text...};
}

template <class Name>
const char* axis_of() {
  using extent = typename Name::extent;
  if constexpr (detail::is_per_rollout<Name>) {
    return "rollout";
  } else {
    return detail::has_features<Name> ? "feature" : extent::unit;
  }
}

inline const char* name_of(detail::signal_kind kind) {
  constexpr const char* names[] = {"tokens", "", "rollouts", "intervals", "turns"};
  return names[static_cast<int>(kind) + 1];
}

/// Sequence is a stage or a pipeline.
template <class Sequence>
description describe() {
  constexpr const char* roles[] = {"source", "calibrator", "filter", "estimator", "finisher"};
  constexpr detail::stage_traits first = Sequence::each[0];
  description about{.role = roles[static_cast<int>(Sequence::each[Sequence::size - 1].part)],
                    .takes = name_of(first.takes),
                    .gives = name_of(Sequence::size == 1 ? first.gives : Sequence::whole.gives),
                    // Python finds those that hold in its `Method.traits`.
                    .traits = {{"needs_groups", Sequence::whole.needs_groups},
                               {"takes_intervals", first.takes == detail::signal_kind::intervals ||
                                                       first.also == detail::also_takes::intervals},
                               {"scales_groups", first.effects.scales_groups},
                               {"standardizes", first.effects.standardizes},
                               {"nonlinear", first.effects.nonlinear}},
                    .outputs = texts_of(typename Sequence::writes{})};
  if (Sequence::whole.estimates) about.outputs.emplace_back("missing");
  detail::each_type(typename Sequence::own_reads{}, [&]<class Name, int>() {
    about.columns.emplace_back(Name::text, axis_of<typename Name::stored>(), Name::optional);
  });
  return about;
}

template <class Make>
facts check_settings(const job& work) {
  detail::validate(Make{}(work));
  return {};
}

/// The signal arrives in the columns of the source that its kind implies.
template <class Stage>
pending run_stage(const job& work, const Stage& stage) {
  constexpr detail::stage_traits traits = detail::sequence_for<Stage>::each[0];
  constexpr bool on_intervals = traits.takes == detail::signal_kind::intervals ||
                                traits.also == detail::also_takes::intervals;
  if constexpr (on_intervals) {
    return work.has("lower") ? work.run(pipeline(reward::judge_interval{work.range()}, stage))
                             : work.run(pipeline(reward::outcome{}, stage));
  } else if constexpr (traits.part == detail::role::filter) {
    return work.has("token_rewards") ? work.run(pipeline(reward::given_tokens{}, stage))
                                     : work.run(pipeline(stage));
  } else if constexpr (traits.gives == detail::signal_kind::rollouts &&
                       (traits.takes == detail::signal_kind::tokens ||
                        traits.takes == detail::signal_kind::turns)) {
    return work.has("episodes") ? work.run<true, true>(pipeline(stage)) : work.run(pipeline(stage));
  } else {
    return work.run(pipeline(stage));
  }
}

template <class Make>
methods::entry stage(const char* name, Make /*make*/) {
  return {name, [](const job& work) { return run_stage(work, Make{}(work)); }, check_settings<Make>,
          describe<detail::sequence_for<std::invoke_result_t<Make, const job&>>>()};
}

/// A whole pipeline, which a function calls by this name.
template <class Make>
methods::entry whole(const char* name, Make /*make*/) {
  return {name, [](const job& work) { return work.run(Make{}(work)); }, check_settings<Make>,
          describe<detail::sequence_for<std::invoke_result_t<Make, const job&>>>()};
}

/// A rollout or group factor's weights, for a signal that comes as tokens.
template <class Factor>
struct weights_of : detail::product_stage<detail::verifier_column, Factor> {
  static constexpr detail::stage_traits traits{detail::role::calibrator,
                                               detail::signal_kind::tokens,
                                               detail::signal_kind::rollouts, group_factor<Factor>};

  detail::by_rollout<double> run(auto& work, const auto& rewards,
                                 const detail::upstream& before) const {
    const detail::row_total<1>* totals = nullptr;
    if constexpr (group_factor<Factor>) {
      const auto summed = then(rewards, detail::total_step<detail::real_of<decltype(work)>>{});
      totals = detail::row_totals<1, true>(work, detail::map_tokens(work, summed));
    }
    const auto verdicts = detail::verifier_column::run<detail::nesting::term>(work, before);
    return {this->weigh_rows(work, nullptr, {verdicts.signal.values, totals, before.rounding})};
  }
};

CALIBRANT_COLUMN(earlier_trust, per_rollout, accepts::probability);

/// The product of the weights that earlier calls gave, so that one pass over the tokens applies
/// all.
struct earlier_factors {
  static constexpr const char* name = "earlier_trust";
  using reads = columns<column::if_given<earlier_trust>>;

  CALIBRANT_HOST_DEVICE static double rollout_weight(double trust) {
    return math::value_or(trust, 1);
  }
};

/// With the setting `weights_only`, a factor that is not by token gives its weights.
template <class Make>
methods::entry factor(const char* name, Make /*make*/) {
  using policy = std::invoke_result_t<Make, const job&>;
  description about = describe<detail::sequence_for<calibrate::reliability_product<policy>>>();
  about.role = token_factor<policy>   ? "token factor"
               : group_factor<policy> ? "group factor"
                                      : "rollout factor";
  const method run = [](const job& work) {
    const policy own = Make{}(work);
    if constexpr (!token_factor<policy>) {
      if (work.asked.settings.contains("weights_only"))
        return work.run(pipeline(weights_of<policy>{calibrate::reliability_product(own)}));
    }
    return work.run(pipeline(calibrate::reliability_product(earlier_factors{}, own)));
  };
  return {name, run, check_settings<Make>, about};
}

}  // namespace NATIVE_PLACE
