// The stages that map a rollout.
#pragma once

#include <calibrant/detail/engine/intervals.hpp>
#include <calibrant/detail/stages/rollout_call.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// A reward is finite or, unless one was given, missing.
struct reward_checks {
  check finite;
  /// Only a source counts missing rewards. For any other stage this is null.
  mean_terms missing{};

  static reward_checks of_source(auto& work) {
    return {work.add_check({"the source's reward", accepts::finite_or_missing.description}),
            work.add_mean("missing_rewards", work.rollouts())};
  }
  static reward_checks of(auto& work, const char* what) {
    return {work.add_check({what, accepts::finite.description})};
  }

  CALIBRANT_HOST_DEVICE double operator()(index_t row, double reward, bool given) const {
    if (!math::is_finite(reward) && (given || is_present(reward)))
      finite.report(row, 0, cause_of(reward));
    if (missing.records != nullptr) missing.set(row, is_present(reward) ? 0 : 1);
    return reward;
  }
};

template <bool IsSource, class Call, class Value, class Checks>
struct apply_to_rollout {
  const Value* values;
  Call call;
  Checks checks;

  CALIBRANT_HOST_DEVICE auto operator()(index_t row) const {
    using result = decltype(checks(row, feed(row), true));
    call.enter(row);
    if constexpr (IsSource) {
      return checks(row, feed(row), false);
    } else {
      const bool given = is_present(values[row]);
      return given || Call::takes_missing ? checks(row, feed(row), given) : missing_value<result>();
    }
  }

  [[nodiscard]] CALIBRANT_INLINE auto feed(index_t row) const {
    if constexpr (std::is_same_v<Value, no_signal>) {
      return call(site_of(row));
    } else if constexpr (contains<Value, list<double, interval>>) {
      return call(site_of(row), values[row]);
    } else {
      return call(site_of(row), values[row].sums, values[row].count);
    }
  }
};

/// `declare_checks()` returns the checks of the result.
template <class Member, bool IsSource, class Value, class Plan = unfit>
const auto* apply_policy(auto& work, const auto& policy, const Value* values,
                         const auto& declare_checks, const Plan* plan = nullptr) {
  auto call = bind<Member>(work, policy, plan);
  using kernel = apply_to_rollout<IsSource, decltype(call), Value, decltype(declare_checks())>;
  const auto* const results = map_rollouts(work, kernel{values, call, declare_checks()}, call.cost);
  call.store_outputs(work);
  return results;
}

inline constexpr const no_signal* no_values = nullptr;

/// Call is `unfit` for the moments of the signal.
template <class Value, class Call>
struct load_batch_terms {
  value_plan<Value> signal;
  Call call;

  CALIBRANT_HOST_DEVICE auto operator()(index_t /*list*/, index_t row) const {
    const Value value = signal.load(row);
    if constexpr (fits<Call>) {
      return is_present(value) ? call(site_of(row), value) : decltype(call(site_of(row), value)){};
    } else if constexpr (std::is_same_v<Value, interval>) {
      return is_present(value) ? moments{1, value.midpoint(), 0} : moments{};
    } else {
      return is_present(value) ? moments{1, value, 0} : moments{};
    }
  }
};

/// `no_plan` unless the policy has a `batch_plan`.
template <class Policy, class Value>
const auto* plan_of_rollouts(auto& work, const Policy& policy, const value_plan<Value>& signal) {
  if constexpr (!fits<plan_of<Policy, Value>>) {
    return no_plan;
  } else if constexpr (fits<result_of<member::batch_terms, Policy, double, list<Value>>>) {
    auto call = bind<member::batch_terms>(work, policy);
    return plan_from(
        work, policy,
        work.merged(work.rollouts(), load_batch_terms<Value, decltype(call)>{signal, call}));
  } else {
    return plan_from(work, policy,
                     work.merged(work.rollouts(), load_batch_terms<Value, unfit>{signal, {}}));
  }
}

/// The policy's own `range` if it has one, and else `otherwise`.
reward_range range_of([[maybe_unused]] const auto& policy, reward_range otherwise = {}) {
  if constexpr (requires { otherwise = policy.range; }) otherwise = policy.range;
  return otherwise;
}

template <class Part>
struct stage_for<member::reward, Part> : stage_base<member::reward, Part> {
  by_rollout<double> run(auto& work, no_signal /*start*/, const upstream& /*before*/) const {
    const auto& policy = this->policy_in(work);
    const auto checks = [&] { return reward_checks::of_source(work); };
    return {apply_policy<member::reward, true>(work, policy, no_values, checks), range_of(policy)};
  }
};

template <class Part>
struct stage_for<member::bounds, Part> : stage_base<member::bounds, Part> {
  by_rollout<interval> run(auto& work, no_signal /*start*/, const upstream& /*before*/) const {
    const auto& policy = this->policy_in(work);
    const reward_range range = policy.range;
    range.validate();
    return {apply_policy<member::bounds, true>(work, policy, no_values,
                                               [&] { return bounds_checks::declare(work, range); }),
            range};
  }
};

template <one_of<member::calibrate, member::finish_rollout> Member, class Part>
struct stage_for<Member, Part> : stage_base<Member, Part> {
  using companions = list<member::batch_terms, member::batch_plan>;

  by_rollout<double> run(auto& work, const by_rollout<double>& rewards,
                         const upstream& /*before*/) const {
    const auto& policy = this->policy_in(work);
    return {apply_policy<Member, false>(
                work, policy, rewards.values,
                [&] {
                  return reward_checks::of(work, Member::part == role::finisher
                                                     ? "the finished advantage"
                                                     : "the calibrated reward");
                },
                plan_of_rollouts(work, policy, value_plan<double>{rewards.values})),
            rewards.range};
  }
};

template <class Part>
struct stage_for<member::calibrate_interval, Part> : stage_base<member::calibrate_interval, Part> {
  using companions = list<member::batch_terms, member::batch_plan>;
  static constexpr stage_traits traits =
      stage_for::from_table(also_takes::intervals, signal_kind::rollouts);

  template <class Value>
  by_rollout<interval> run(auto& work, const by_rollout<Value>& rewards,
                           const upstream& /*before*/) const {
    const auto& policy = this->policy_in(work);
    const by_rollout<interval> given = as_intervals(work, rewards);
    const reward_range range = range_of(policy, given.range);
    range.validate();
    if (std::is_same_v<Value, interval> &&
        (range.lowest != given.range.lowest || range.highest != given.range.highest)) {
      fail("the intervals' reward range is ", given.range.lowest, " to ", given.range.highest,
           ", but their calibrator's is ", range.lowest, " to ", range.highest);
    }
    return {apply_policy<member::calibrate_interval, false>(
                work, policy, given.values, [&] { return bounds_checks::declare(work, range); },
                plan_of_rollouts(work, policy, value_plan<interval>{given.values})),
            range};
  }
};

template <class Part>
struct stage_for<member::reduce, Part> : stage_base<member::reduce, Part> {
  by_rollout<double> run(auto& work, const auto& rewards, const upstream& /*before*/) const {
    return {apply_policy<member::reduce, false>(
                work, this->policy_in(work), as_intervals(work, rewards).values,
                [&] { return reward_checks::of(work, "the reduced reward"); }),
            rewards.range};
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
