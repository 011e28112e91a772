// Policies that compare the rollouts of a group with each other.
// Law: nothing depends on the order of the rollouts.
#pragma once

#include <calibrant/concepts/rollout_map.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// An estimator for intervals. It has
///   double advantage(interval own, const interval_group& group, columns...)
/// whose result is finite. It sees the range mapped to [0, 1], and a plain reward as a point.
/// summary.hpp applies to it too. With a `group_estimator`'s form as well, it takes both signals.
template <class Policy>
concept interval_estimator = detail::estimates<Policy, interval>;

/// Says how much a pair of intervals counts in `advantage::pairwise`. It has
///   double pair_weight(double width, double other_width)
/// which is symmetric, so that a group's advantages sum to 0.
template <class Policy>
concept pair_weighting = std::is_trivially_copyable_v<Policy> && requires(const Policy policy) {
  { policy.pair_weight(0.0, 0.0) } -> std::convertible_to<double>;
};

/// A `reliability_factor` with one weight for each group, which may be empty. It has
///   double group_weight(group<scored_rollout> rollouts)
/// Or it takes a `span_of<scored_rollout>`, which is its own to reorder and overwrite.
template <class Policy>
concept group_factor = detail::has_form<Policy, detail::member::group_weight>;

/// Gives a weight from 0 to 1 inside `calibrate::reliability_product`. Its mean is reported under
/// its `static constexpr const char* name`.
template <class Policy>
concept reliability_factor = detail::has_form<Policy, detail::member::token_weight> ||
    rollout_factor<Policy> || group_factor<Policy>;

}  // namespace calibrant::inline CALIBRANT_RELEASE
