// Policies that map a rollout. Their columns arrive as `double`, or as a `feature_row`.
// Law: the result depends on that rollout alone, and on the plan if there is one (summary.hpp).
#pragma once

#include <calibrant/concepts/policy.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// A source of one reward a rollout. It has
///   double reward(columns...)
/// whose result is finite, or missing. It may state a `range`, for `reward::sum`.
template <class Policy>
concept rollout_source = detail::has_form<Policy, detail::member::reward>;

/// A source of one interval a rollout. It has
///   interval bounds(columns...)
/// whose result is in order and within its member `reward_range range`, or is two NaNs.
template <class Policy>
concept interval_source = detail::has_form<Policy, detail::member::bounds>;

/// Corrects each rollout's reward. It has
///   double calibrate(double reward, columns...)
/// whose result is finite.
template <class Policy>
concept rollout_calibrator = detail::has_form<Policy, detail::member::calibrate>;

/// Corrects each rollout's interval. It has
///   interval calibrate_interval(interval reward, columns...)
/// whose result is in order, and within its own `range` or else the reward's. A plain reward
/// arrives as a point.
template <class Policy>
concept interval_calibrator = detail::has_form<Policy, detail::member::calibrate_interval>;

/// Turns each interval into one finite reward, in the same units. It has
///   double reduce(interval reward, columns...)
template <class Policy>
concept interval_reducer = detail::has_form<Policy, detail::member::reduce>;

/// Changes each rollout's advantage to a finite one, after the estimator. It has
///   double finish_rollout(double advantage, columns...)
template <class Policy>
concept rollout_finisher = detail::has_form<Policy, detail::member::finish_rollout>;

/// A `reliability_factor` with one weight for each rollout. It has
///   double rollout_weight(columns...)
template <class Policy>
concept rollout_factor = detail::has_form<Policy, detail::member::rollout_weight>;

/// Reads a judge's answer in `reward::judge_reply`, from probabilities that sum to 1. It has
///   double answer(group<double> probabilities)
template <class Policy>
concept judge_question = std::is_trivially_copyable_v<Policy> &&
    requires(const Policy policy, group<double> probabilities) {
  { policy.answer(probabilities) } -> std::convertible_to<double>;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
