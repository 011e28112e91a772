// A baseline in which long rollouts count for more.
#pragma once

#include <calibrant/detail/engine/stage.hpp>

namespace calibrant {
namespace detail {

struct sized_rollout {
  double reward;
  double length;
};

struct length_plan {
  using member = sized_rollout;
  using summary = double;

  const double* rewards;
  const double* lengths;

  [[nodiscard]] CALIBRANT_HOST_DEVICE sized_rollout load(index_t row) const {
    return {rewards[row], lengths[row]};
  }
  CALIBRANT_HOST_DEVICE static bool absorb(sized_rollout& first, const sized_rollout& later) {
    first.length += later.length;
    return same_reward(first.reward, later.reward);
  }
  CALIBRANT_HOST_DEVICE static bool counts(const sized_rollout& own) {
    return !math::is_missing(own.reward);
  }
  CALIBRANT_HOST_DEVICE static double summarize(group<sized_rollout> members) {
    moments weighted;
    moments plain;
    for (const sized_rollout& own : members) {
      weighted.merge({own.length, own.reward, 0});
      plain.add(own.reward);
    }
    return weighted.count > 0 ? weighted.mean : plain.mean;
  }
};

struct subtract_baseline {
  const double* rewards;
  group_summaries<double> baselines;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    return math::is_missing(rewards[row]) ? 0 : rewards[row] - baselines.of(row);
  }
};

}  // namespace detail

namespace advantage {

/// A = r − the group's mean reward weighted by `column::length`, or the plain mean if every length
/// is 0. Published (OPO), as verl computes it.
struct opo {
  static constexpr detail::stage_traits traits{
      detail::role::estimator, detail::signal_kind::rollouts, detail::signal_kind::rollouts, true};
  using reads = columns<column::length>;
  using writes = detail::list<>;

  static detail::rollout_signal run(auto& work, detail::rollout_signal rewards) {
    const detail::length_plan plan{rewards.values,
                                   detail::rollout_column<detail::name_of<column::length>>(work)};
    return detail::map_advantages(
        work, detail::subtract_baseline{rewards.values, detail::summarize_groups(work, plan)});
  }
};

}  // namespace advantage
}  // namespace calibrant
