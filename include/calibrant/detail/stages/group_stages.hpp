// The stages that see a summary of each group: estimators and filters.
#pragma once

#include <calibrant/detail/stages/rollout_stages.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Merges a policy's `group_terms`.
template <class Value, class Call, class Summary>
struct terms_plan {
  using summary = Summary;
  struct member {
    Value value;
    array<double, Call::column_count> columns;
    Summary terms;
  };

  value_plan<Value> signal;
  Call call;

  [[nodiscard]] CALIBRANT_HOST_DEVICE member load(index_t row) const {
    member own{signal.load(row), numbers(row, indices<Call::column_count>{}), {}};
    if (counts(own)) own.terms = call(site_of(row), own.value);
    return own;
  }
  CALIBRANT_HOST_DEVICE static bool absorb(const member& first, const member& later) {
    bool same = same_reward(first.value, later.value);
    unroll<Call::column_count>(
        [&](int i) { same = same && same_reward(first.columns[i], later.columns[i]); });
    return same;
  }
  CALIBRANT_HOST_DEVICE static bool counts(const member& own) { return is_present(own.value); }
  CALIBRANT_HOST_DEVICE static Summary summarize(const member* members, index_t size,
                                                 index_t /*missing*/, double /*rounding*/) {
    Summary all{};
    for (index_t i = 0; i < size; ++i) all.merge(members[i].terms);
    return all;
  }

  template <int... C>
  [[nodiscard]] CALIBRANT_HOST_DEVICE array<double, Call::column_count> numbers(
      [[maybe_unused]] index_t row, index_list<C...> /*columns*/) const {
    return {{number(get<C>(call.readers)(site_of(row)))...}};
  }
  CALIBRANT_HOST_DEVICE static double number(double value) { return value; }
  CALIBRANT_HOST_DEVICE static double number(const auto& /*features*/) { return 0; }
};

template <class Policy, class Value>
auto summarize_for(auto& work, const Policy& policy, const value_plan<Value>& signal,
                   double rounding) {
  if constexpr (has_group_terms<Policy, Value>) {
    auto call = bind<member::group_terms>(work, policy);
    return summarize_groups(
        work, terms_plan<Value, decltype(call), group_summary_of<Policy, Value>>{signal, call},
        rounding,
        {"reward", "differs from an earlier row of its episode, or a column read with it does"});
  } else {
    return summarize_groups(work, signal, rounding);
  }
}

/// The columns of `advantage` or `keep`, which may leave them to the summaries.
template <class Member, class Policy, class Leading>
using reads_beside =
    std::conditional_t<fits<result_of<Member, Policy, double, Leading>>, reads_of<Policy>, list<>>;

template <class Policy, class Summary>
struct load_group_terms {
  Policy policy;
  group_summaries<Summary> groups;

  CALIBRANT_HOST_DEVICE auto operator()(index_t /*list*/, index_t row) const {
    using terms = decltype(policy.batch_terms(groups.of(row)));
    return groups.is_first_member(row) ? policy.batch_terms(groups.of(row)) : terms{};
  }
};

template <class Value, class Summary, class Call>
struct estimate_rollout {
  value_plan<Value> signal;
  group_summaries<Summary> groups;
  Call call;
  mean_terms flat;
  mean_terms lone;
  check variance_fits;
  reward_checks finite;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    const Summary& members = groups.of(row);
    Value own = signal.load(row);
    const site at = site_of(row, groups.is_first_member(row));
    const bool several = groups.entry_of(row).size != 1;
    lone.set(row, several ? 0 : 1, at.leads);
    if constexpr (std::is_same_v<Summary, reward_group>) {
      flat.set(row, several && members.flat() ? 1 : 0, at.leads);
      if (is_present(own) && !math::is_finite(members.statistics().squares))
        variance_fits.report(row);
      if (is_present(own) && members.flat()) own = members.highest();
    } else if constexpr (std::is_same_v<Summary, interval_group>) {
      flat.set(row, several && members.midpoints().squares == 0 ? 1 : 0, at.leads);
    }
    call.enter(row);
    if (is_present(own)) return finite(row, call(at, own, members), true);
    if constexpr (Call::takes_missing) call(at, own, members);
    return math::missing();
  }
};

template <class Part>
struct stage_for<member::advantage, Part> : stage_base<member::advantage, Part> {
  using companions = list<member::group_terms, member::batch_terms, member::batch_plan>;
  using policy = policy_of<Part>;
  static constexpr stage_traits traits = stage_for::from_table(
      estimates<policy, interval> ? also_takes::intervals : also_takes::nothing,
      estimates<policy, double> ? signal_kind::rollouts : signal_kind::intervals);

  template <class Value>
  by_rollout<double> run(auto& work, const by_rollout<Value>& rewards,
                         const upstream& before) const {
    if constexpr (std::is_same_v<Value, double> && !estimates<policy, double>) {
      return run(work, as_intervals(work, rewards), before);
    } else {
      using summary = group_summary_of<policy, Value>;
      const policy& estimator = this->policy_in(work);
      const value_plan<Value> signal{rewards.values, rewards.range};
      const auto groups = summarize_for(work, estimator, signal, before.rounding);
      auto call = bind<member::advantage>(
          work, estimator, plan(work, signal, groups),
          reads_beside<member::advantage, policy, with_plan<policy, Value, summary>>{});
      const mean_terms flat = has_group_terms<policy, Value>
                                  ? mean_terms{}
                                  : work.add_mean("flat_groups", work.rollouts());
      // An interval may visit its whole group, whose size only the back end knows.
      const double* const advantages = map_rollouts(
          work,
          estimate_rollout<Value, summary, decltype(call)>{
              signal, groups, call, flat, work.add_mean("lone_groups", work.rollouts()),
              work.add_check(variance_overflow),
              reward_checks::of(work, "the estimator's advantage")},
          std::is_same_v<Value, interval> ? 128 : call.cost);
      call.store_outputs(work);
      require_comparisons(work, rewards.values, advantages);
      return {advantages};
    }
  }

  template <class Value, class Summary>
  const auto* plan(auto& work, const value_plan<Value>& signal,
                   const group_summaries<Summary>& groups) const {
    const policy& estimator = unwrap(this->part);
    if constexpr (fits<result_of<member::batch_terms, policy, double, list<Summary>, list<>>>) {
      return plan_from(
          work, estimator,
          work.merged(work.rollouts(), load_group_terms<policy, Summary>{estimator, groups}));
    } else {
      return plan_of_rollouts(work, estimator, signal);
    }
  }
};

template <class Summary, class Call>
struct filter_rollout {
  group_summaries<Summary> groups;
  const double* kept_so_far;
  Call call;
  mean_terms filtered;
  mean_terms spread;
  check variance_fits;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    const site at = site_of(row, groups.leads(row));
    if constexpr (std::is_same_v<Summary, reward_group>) {
      if (!math::is_finite(groups.of(row).stddev())) variance_fits.report(row);
      spread.set(row, groups.of(row).stddev(), at.leads);
    }
    call.enter(row);
    const bool keep = call(at, groups.of(row));
    filtered.set(row, keep ? 0 : 1, at.leads || Call::column_count > 0);
    return !keep ? math::missing() : kept_so_far == nullptr ? 1 : kept_so_far[row];
  }
};

/// Judges each rollout's value, midpoint or sum, and marks what the sequence then drops.
template <class Part>
struct stage_for<member::keep, Part> : stage_base<member::keep, Part> {
  using companions = list<member::group_terms>;
  using policy = policy_of<Part>;
  using writes = join<columns<output::kept>, typename policy_stage<Part>::writes>;
  static constexpr stage_traits traits =
      stage_for::from_table(also_takes::any_signal, signal_kind::rollouts);

  template <class Signal>
  auto run(auto& work, const Signal& rewards, const upstream& before) const {
    static_assert(kind_of<Signal> != signal_kind::none,
                  "calibrant: this filter has no reward to judge");
    const auto judged = with_rollout_values(work, rewards, before);
    return with_marks(judged.signal, {judge(work, judged.values, before), before.marks.present});
  }

  /// Returns the marks of the rollouts that are kept.
  const double* judge(auto& work, const double* rewards, const upstream& before) const {
    using summary = group_summary_of<policy, double>;
    const policy& filter = this->policy_in(work);
    const auto groups = summarize_for(work, filter, value_plan<double>{rewards}, before.rounding);
    auto call = bind<member::keep>(work, filter, no_plan,
                                   reads_beside<member::keep, policy, list<summary>>{});
    const index_t rows = work.rollouts();
    const double* const kept = map_rollouts(
        work,
        filter_rollout<summary, decltype(call)>{
            groups, before.marks.kept, call,
            work.add_mean(call.column_count > 0 ? "filtered_rollouts" : "filtered_groups", rows),
            has_group_terms<policy, double> ? mean_terms{} : work.add_mean("reward_spread", rows),
            work.add_check(variance_overflow)},
        call.cost);
    call.store_outputs(work);
    require_comparisons(work, rewards, kept);
    return kept;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
