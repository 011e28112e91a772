// Policies that compare the rollouts of a group with each other.
// Law: nothing depends on the order of the rollouts.
#pragma once

#include <calibrant/concepts/rollout_map.hpp>
#include <calibrant/concepts/token_map.hpp>

namespace calibrant {

/// `double advantage(interval own, const interval_group& group, columns...)`: finite. It sees the
/// range mapped to [0, 1], and a plain reward as a point. summary.hpp applies to it too.
template <class Policy>
concept interval_estimator = detail::gives_somehow<
    Policy, detail::member::advantage, double,
    detail::with_plan<Policy, interval, detail::group_summary_of<Policy, interval>>>;

/// `double pair_weight(double width, double other_width)`, for `advantage::pairwise`. It is
/// symmetric, so that a group's advantages sum to 0.
template <class Policy>
concept pair_weighting = std::is_trivially_copyable_v<Policy> && requires(const Policy policy) {
  { policy.pair_weight(0.0, 0.0) } -> std::convertible_to<double>;
};

/// `double group_weight(group<scored_rollout> rollouts)`: from 0 to 1. The group may be empty.
/// See `rollout_factor`.
template <class Policy>
concept group_factor =
    detail::named_policy<Policy> && detail::gives<Policy, detail::member::group_weight, double,
                                                  detail::list<group<scored_rollout>>>;

template <class Policy>
concept reliability_factor = token_factor<Policy> || rollout_factor<Policy> || group_factor<Policy>;

}  // namespace calibrant
