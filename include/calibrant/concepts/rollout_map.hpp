// Policies that map a rollout. Their columns arrive as `double`, or as a `feature_row`.
// Law: the result depends on that rollout alone, and on the plan if there is one (summary.hpp).
#pragma once

#include <calibrant/concepts/policy.hpp>

namespace calibrant {

/// `double reward(columns...)`: finite, or missing. It may state a `range`, for `reward::sum`.
template <class Policy>
concept rollout_source = detail::gives<Policy, detail::member::reward, double>;

/// `interval bounds(columns...)`: in order and within its member `reward_range range`, or two NaNs.
template <class Policy>
concept interval_source = detail::gives<Policy, detail::member::bounds, interval> &&
    std::convertible_to<decltype(Policy::range), reward_range>;

/// `double calibrate(double reward, columns...)`: finite.
template <class Policy>
concept rollout_calibrator =
    detail::gives<Policy, detail::member::calibrate, double, detail::with_plan<Policy, double>>;

/// `interval calibrate_interval(interval reward, columns...)`: in order, and within its own `range`
/// or else the reward's. A plain reward arrives as a point.
template <class Policy>
concept interval_calibrator = detail::gives<Policy, detail::member::calibrate_interval, interval,
                                            detail::with_plan<Policy, interval>>;

/// `double reduce(interval reward, columns...)`: one finite reward, in the same units.
template <class Policy>
concept interval_reducer =
    detail::gives_somehow<Policy, detail::member::reduce, double, detail::list<interval>>;

/// `double rollout_weight(columns...)`: from 0 to 1. A factor goes inside
/// `calibrate::reliability_product`, and its mean is reported under its `name`.
template <class Policy>
concept rollout_factor =
    detail::gives<Policy, detail::member::rollout_weight, double> && detail::named_policy<Policy>;

/// `double answer(group<double> probabilities)`, for `reward::judge_reply`. They sum to 1.
template <class Policy>
concept judge_question = std::is_trivially_copyable_v<Policy> &&
    requires(const Policy policy, group<double> probabilities) {
  { policy.answer(probabilities) } -> std::convertible_to<double>;
};

}  // namespace calibrant
