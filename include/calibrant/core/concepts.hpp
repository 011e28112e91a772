// What a policy must provide. Policies are small, trivially copyable structs whose members are
// their settings; their functions are const, marked CALIBRANT_HOST_DEVICE, and do not throw.
// One member is optional everywhere: `void validate() const`, run when a pipeline is built.
#pragma once

#include <concepts>
#include <type_traits>

#include <calibrant/core/group.hpp>
#include <calibrant/core/interval.hpp>
#include <calibrant/core/keyword.hpp>

namespace calibrant {
namespace detail {

template <class Value, class Name>
using one_for = Value;

/// Asks whether a policy's functions take one value for each column that it reads.
template <class Policy, class Reads = typename Policy::reads>
struct signature;

template <class Policy, class... Names>
struct signature<Policy, list<Names...>> {
  static constexpr bool reward = requires(const Policy policy, one_for<double, Names>... values) {
    { policy.reward(values...) } -> std::convertible_to<double>;
  };
  static constexpr bool bounds = requires(const Policy policy, one_for<double, Names>... values) {
    { policy.bounds(values...) } -> std::same_as<interval>;
    { policy.range } -> std::convertible_to<reward_range>;
  };
  static constexpr bool token_reward =
      requires(const Policy policy, one_for<float, Names>... values) {
    { policy.token_reward(values...) } -> std::floating_point;
  };
  static constexpr bool calibrate =
      requires(const Policy policy, one_for<double, Names>... values) {
    { policy.calibrate(0.0, values...) } -> std::convertible_to<double>;
  };
  static constexpr bool token_weight =
      requires(const Policy policy, one_for<float, Names>... values) {
    { policy.token_weight(values...) } -> std::floating_point;
  };
  static constexpr bool rollout_weight =
      requires(const Policy policy, one_for<double, Names>... values) {
    { policy.rollout_weight(values...) } -> std::convertible_to<double>;
  };
};

template <class Policy>
concept copyable_policy = std::is_trivially_copyable_v<Policy>;

template <class Policy>
concept reading_policy = copyable_policy<Policy> && requires {
  typename Policy::reads;
};

template <class Policy>
concept named_policy = requires {
  { Policy::name } -> std::convertible_to<const char*>;
};

template <class Policy>
void validate(const Policy& policy) {
  if constexpr (requires { policy.validate(); }) policy.validate();
}

}  // namespace detail

/// `double reward(double... columns)`: a rollout's reward, or NaN for missing.
template <class Policy>
concept rollout_source = detail::reading_policy<Policy> && detail::signature<Policy>::reward;

/// `Real token_reward(Real... columns)`: a token's reward, or NaN for missing.
template <class Policy>
concept token_source = detail::reading_policy<Policy> && detail::signature<Policy>::token_reward;

/// `double calibrate(double reward, double... columns)`. It is not called for a missing reward.
template <class Policy>
concept rollout_calibrator = detail::reading_policy<Policy> && detail::signature<Policy>::calibrate;

/// The three kinds of factor in a reliability product. Each gives a weight from 0 to 1, and has a
/// `name` under which its mean is reported.
///
/// `Real token_weight(Real... columns)`
template <class Policy>
concept token_factor = detail::reading_policy<Policy> && detail::named_policy<Policy> &&
    detail::signature<Policy>::token_weight;

/// `double rollout_weight(double... columns)`
template <class Policy>
concept rollout_factor = detail::reading_policy<Policy> && detail::named_policy<Policy> &&
    detail::signature<Policy>::rollout_weight;

/// `double group_weight(group<scored_rollout> rollouts)`. The group may be empty.
template <class Policy>
concept group_factor = detail::copyable_policy<Policy> && detail::named_policy<Policy> &&
    requires(const Policy policy, group<scored_rollout> rollouts) {
  { policy.group_weight(rollouts) } -> std::convertible_to<double>;
};

template <class Policy>
concept reliability_factor = token_factor<Policy> || rollout_factor<Policy> || group_factor<Policy>;

/// `bool keep(const reward_group& rewards)`. The group may be empty.
template <class Policy>
concept group_filter = detail::copyable_policy<Policy> &&
    requires(const Policy policy, const reward_group& rewards) {
  { policy.keep(rewards) } -> std::same_as<bool>;
};

/// `double advantage(double reward, const reward_group& rewards)`. The group includes `reward`.
template <class Policy>
concept group_estimator = detail::copyable_policy<Policy> &&
    requires(const Policy policy, const reward_group& rewards) {
  { policy.advantage(0.0, rewards) } -> std::convertible_to<double>;
};

/// `interval bounds(double... columns)`, within its member `reward_range range`.
template <class Policy>
concept interval_source = detail::reading_policy<Policy> && detail::signature<Policy>::bounds;

/// `double reduce(interval reward)`: one reward for an interval, in the same units.
template <class Policy>
concept interval_reducer = detail::copyable_policy<Policy> &&
    requires(const Policy policy, interval reward) {
  { policy.reduce(reward) } -> std::convertible_to<double>;
};

/// `double advantage(interval own, const interval_group& members)`, on the range mapped to [0, 1].
template <class Policy>
concept interval_estimator = detail::copyable_policy<Policy> &&
    requires(const Policy policy, interval own, const interval_group& members) {
  { policy.advantage(own, members) } -> std::convertible_to<double>;
};

/// `double pair_weight(double width, double other_width)`, for `advantage::pairwise`. If it is
/// symmetric, a group's advantages sum to 0.
template <class Policy>
concept pair_weighting = detail::copyable_policy<Policy> && requires(const Policy policy) {
  { policy.pair_weight(0.0, 0.0) } -> std::convertible_to<double>;
};

/// `double answer(group<double> probabilities)`, for `reward::judge_reply`. They sum to 1.
template <class Policy>
concept judge_question = detail::copyable_policy<Policy> &&
    requires(const Policy policy, group<double> probabilities) {
  { policy.answer(probabilities) } -> std::convertible_to<double>;
};

/// `double gate(double safety, double change)`, for `advantage::turns`.
template <class Policy>
concept safety_gate = detail::copyable_policy<Policy> && requires(const Policy policy) {
  { policy.gate(0.0, 0.0) } -> std::convertible_to<double>;
};

}  // namespace calibrant
