// Stages are what a pipeline runs: host code that drives the engines. A method that takes several
// passes is a stage itself. A scalar policy becomes one here.
#pragma once

#include <calibrant/core/concepts.hpp>
#include <calibrant/detail/engine/groups.hpp>
#include <calibrant/detail/engine/intervals.hpp>
#include <calibrant/detail/engine/token_signal.hpp>

namespace calibrant::detail {

template <class Policy>
struct rollout_source_stage {
  static constexpr stage_traits traits{role::source, signal_kind::none, signal_kind::rollouts};
  using reads = typename Policy::reads;
  using writes = list<>;

  struct compute {
    Policy policy;
    rollout_columns<reads::size> columns;

    CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
      return columns.apply(row, [&](auto... values) { return policy.reward(values...); });
    }
  };

  Policy policy;

  rollout_signal run(auto& work, no_signal /*start*/) const {
    return audited_rewards(work, map_rollouts(work, compute{policy, load_columns(work, reads{})}));
  }
};

template <class Policy>
struct token_source_step : token_step {
  using reads = typename Policy::reads;
  static constexpr bool observes = true;

  Policy policy;

  static const char* diagnostic() { return "missing_token_rewards"; }

  template <class Real, class... Values>
  CALIBRANT_INLINE step_result<Real, bool> operator()(Real /*signal*/, Values... values) const {
    const auto reward = static_cast<Real>(policy.token_reward(values...));
    return {reward, math::is_missing(reward), true};
  }
};

template <class Policy>
struct token_source_stage {
  static constexpr stage_traits traits{role::source, signal_kind::none, signal_kind::tokens};
  using reads = typename Policy::reads;
  using writes = list<>;

  Policy policy;

  auto run(auto& /*work*/, no_signal /*start*/) const {
    return then(no_tokens{}, token_source_step<Policy>{{}, policy});
  }
};

template <class Policy>
struct rollout_calibrator_stage {
  static constexpr stage_traits traits{role::calibrator, signal_kind::rollouts,
                                       signal_kind::rollouts};
  using reads = typename Policy::reads;
  using writes = list<>;

  struct compute {
    Policy policy;
    const double* rewards;
    rollout_columns<reads::size> columns;
    check finite;

    CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
      const double reward = rewards[row];
      if (math::is_missing(reward)) return reward;
      const double calibrated =
          columns.apply(row, [&](auto... values) { return policy.calibrate(reward, values...); });
      if (!math::is_finite(calibrated)) finite.report(row, 0, cause_of(calibrated));
      return calibrated;
    }
  };

  Policy policy;

  rollout_signal run(auto& work, rollout_signal rewards) const {
    return rollout_signal{map_rollouts(
        work, compute{policy, rewards.values, load_columns(work, reads{}),
                      work.add_check({"the calibrated reward", accepts::finite.description})})};
  }
};

/// The rewards of a rejected group become missing, so they get 0 and leave every statistic.
template <class Policy>
struct filter_stage {
  static constexpr stage_traits traits{role::filter, signal_kind::rollouts, signal_kind::rollouts,
                                       true};
  using reads = list<>;
  using writes = columns<output::kept>;

  struct decide {
    Policy policy;
    const double* rewards;
    group_summaries<reward_group> groups;
    double* kept;
    mean_terms filtered;
    mean_terms spread;
    check variance_fits;

    CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
      const reward_group& members = groups.of(row);
      if (!math::is_finite(members.stddev())) variance_fits.report(row);
      const bool keep = policy.keep(members);
      kept[row] = keep ? 1 : 0;
      filtered.set(row, keep ? 0 : 1, groups.leads(row));
      spread.set(row, members.stddev(), groups.leads(row));
      return keep ? rewards[row] : math::missing();
    }
  };

  Policy policy;

  template <class Context>
  rollout_signal run(Context& work, rollout_signal rewards) const {
    const index_t rows = work.rollouts();
    auto* const kept = work.template scratch<double>(rows);
    const double* const passed = map_rollouts(
        work, decide{policy, rewards.values, summarize_groups(work, reward_plan{rewards.values}),
                     kept, work.add_mean("filtered_groups", rows),
                     work.add_mean("reward_spread", rows), work.add_check(variance_overflow)});
    if constexpr (Context::template wants<name_of<output::kept>>) {
      store_rollouts(work, kept, work.template output<name_of<output::kept>>(), "kept");
    }
    return {passed};
  }
};

template <class Policy>
struct group_estimator_stage {
  static constexpr stage_traits traits{role::estimator, signal_kind::rollouts,
                                       signal_kind::rollouts, true};
  using reads = list<>;
  using writes = list<>;

  Policy policy;

  rollout_signal run(auto& work, rollout_signal rewards) const {
    return estimate_in_groups(work, policy, rewards,
                              summarize_groups(work, reward_plan{rewards.values}));
  }
};

template <class Policy>
concept pipeline_part = stage_type<Policy> || rollout_source<Policy> || token_source<Policy> ||
    rollout_calibrator<Policy> || group_filter<Policy> || group_estimator<Policy> ||
    interval_source<Policy> || interval_reducer<Policy> || interval_estimator<Policy>;

template <pipeline_part Policy>
auto as_stage(const Policy& policy) {
  if constexpr (stage_type<Policy>) {
    return policy;
  } else if constexpr (rollout_source<Policy>) {
    return rollout_source_stage<Policy>{policy};
  } else if constexpr (token_source<Policy>) {
    return token_source_stage<Policy>{policy};
  } else if constexpr (rollout_calibrator<Policy>) {
    return rollout_calibrator_stage<Policy>{policy};
  } else if constexpr (group_filter<Policy>) {
    return filter_stage<Policy>{policy};
  } else if constexpr (group_estimator<Policy>) {
    return group_estimator_stage<Policy>{policy};
  } else if constexpr (interval_source<Policy>) {
    return interval_source_stage<Policy>{policy};
  } else if constexpr (interval_reducer<Policy>) {
    return interval_reducer_stage<Policy>{policy};
  } else {
    return interval_estimator_stage<Policy>{policy};
  }
}

template <class Policy>
using stage_of = decltype(as_stage(std::declval<const Policy&>()));

}  // namespace calibrant::detail
