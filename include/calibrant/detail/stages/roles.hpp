// Finds a policy's one role, and refuses any member that would go unused in it.
#pragma once

#include <calibrant/detail/stages/group_stages.hpp>
#include <calibrant/detail/stages/row_stages.hpp>
#include <calibrant/detail/stages/token_stages.hpp>
#include <calibrant/detail/stages/turn_stages.hpp>

namespace calibrant::detail {

/// A function that a policy has, and whether it has the right form.
template <class Member, bool Fits>
struct finding {
  using member = Member;
  static constexpr bool fits = Fits;
};

template <class P, class Member, bool Fits>
inline constexpr bool is_found = Fits || Member::template is_in<P>;
template <class P, class Member, bool Fits>
using found = list_if<is_found<P, Member, Fits>, finding<Member, Fits>>;

/// `reads` that neither the function nor the group's summary takes would be ignored. Beside a plan
/// the function must take them, or the plan could pass for a column.
template <class P, class Member, class Value, class Leading>
concept takes_its_columns = fits<result_of<Member, P, double, Leading>> ||
    (has_group_terms<P, Value> && !fits<plan_of<P, Value>>);

template <class P, class Value>
concept estimates =
    takes_its_columns<P, member::advantage, Value, with_plan<P, Value, group_summary_of<P, Value>>>;

template <class P, class Value>
concept has_batch_terms = fits<result_of<member::batch_terms, P, double, list<Value>>> ||
    fits<result_of<member::batch_terms, P, double, list<group_summary_of<P, Value>>, list<>>>;

template <class P, class Member, class... Leading>
concept has_terms = (summand_count<result_of<Member, P, float, list<Leading...>>> > 0);

/// The functions that go with another.
template <class P>
using companions_in =
    join<found<P, member::group_terms, has_group_terms<P, double> || has_group_terms<P, interval>>,
         found<P, member::batch_terms, has_batch_terms<P, double> || has_batch_terms<P, interval>>,
         found<P, member::batch_scan, backward_scan<result_of<member::batch_scan, P, double>>>,
         found<P, member::batch_plan, fits<plan_of<P, double>> || fits<plan_of<P, interval>>>,
         found<P, member::scan_discount, gives<P, member::scan_discount, double>>,
         found<P, member::loss_term, has_loss_term<P>>,
         found<P, member::after_row, gives<P, member::after_row, double>>,
         found<P, member::row_reward, row_source<P> || token_reducer<P> || turn_reducer<P>>>;

/// The functions that give a policy a role.
template <class P>
using roles_in = join<
    found<P, member::advantage,
          (group_estimator<P> && estimates<P, double>) ||
              (interval_estimator<P> && estimates<P, interval>)>,
    found<P, member::reward, rollout_source<P>>, found<P, member::bounds, interval_source<P>>,
    found<P, member::calibrate, rollout_calibrator<P>>,
    found<P, member::calibrate_interval, interval_calibrator<P>>,
    found<P, member::reduce, gives<P, member::reduce, double, list<interval>>>,
    found<P, member::keep,
          group_filter<P> &&
              takes_its_columns<P, member::keep, double, list<group_summary_of<P, double>>>>,
    found<P, member::token_reward, token_source<P>>,
    found<P, member::calibrate_token, token_calibrator<P>>,
    found<P, member::finish_token, token_finisher<P>>,
    found<P, member::onto_token, token_broadcast<P>>,
    found<P, member::row_terms, has_terms<P, member::row_terms>>,
    found<P, member::reward_terms, has_terms<P, member::reward_terms, float>>,
    found<P, member::turn_terms, has_terms<P, member::turn_terms, double>>,
    found<P, member::turn_reward, turn_source<P>>, found<P, member::span_reward, span_source<P>>,
    found<P, member::onto_span, span_broadcast<P>>, found<P, member::scan_back, backward_scan<P>>,
    found<P, member::token_loss, token_objective<P>>,
    found<P, member::token_weight, token_factor<P>>,
    found<P, member::rollout_weight, rollout_factor<P>>,
    found<P, member::group_weight, group_factor<P>>>;

/// Fails to compile at the first finding that is not among Used, or does not fit.
template <class Used>
constexpr bool require_members(list<> /*findings*/) {
  return true;
}

template <class Used, class First, class... Rest>
constexpr bool require_members(list<First, Rest...> /*findings*/) {
  constexpr bool used = contains<typename First::member, Used>;
  if constexpr (First::fits && used) {
    return require_members<Used>(list<Rest...>{});
  } else {
    return First::member::template require<First::fits, used>();
  }
}

template <class Member, class... Findings>
constexpr bool is_among(list<Findings...> /*findings*/) {
  return (std::is_same_v<Member, typename Findings::member> || ...);
}

// clang-format off
template <class P>
inline constexpr bool has_stray_list =
    (CALIBRANT_DETAIL_HAS_NAME(P, reads) && !requires { typename P::reads; }) ||
    (CALIBRANT_DETAIL_HAS_NAME(P, row_reads) && !requires { typename P::row_reads; }) ||
    (CALIBRANT_DETAIL_HAS_NAME(P, reports) && !requires { typename P::reports; }) ||
    (CALIBRANT_DETAIL_HAS_NAME(P, plan_reports) && !requires { typename P::plan_reports; });
template <class P>
inline constexpr bool has_stray_flag =
    CALIBRANT_DETAIL_HAS_NAME(P, sees_missing) && !requires { typename std::bool_constant<P::sees_missing>; };
// clang-format on

/// Whether Part is a policy whose functions all fit, and are all among Used.
template <class Part, class Used>
constexpr bool require_policy() {
  using policy = policy_of<Part>;
  using all = join<companions_in<policy>, roles_in<policy>>;
  constexpr bool plans = is_among<member::batch_plan>(all{});
  constexpr bool has_table = requires {
    requires std::same_as<decltype(policy::table),
                          fitted_table<typename decltype(policy::table)::value_type>>;
  };
  if constexpr (!std::is_trivially_copyable_v<policy>) {
    static_assert(
        std::is_trivially_copyable_v<policy>,
        "calibrant: a policy must be trivially copyable; keep a vector in a `fitted_table`");
    return false;
  } else if constexpr (has_stray_list<policy>) {
    static_assert(!has_stray_list<policy>,
                  "calibrant: `reads`, `row_reads` and `reports` are public types: `using reads = "
                  "columns<...>;`");
    return false;
  } else if constexpr (!require_members<Used>(all{})) {
    return false;
  } else {
    static_assert(
        plans || !(is_among<member::batch_terms>(all{}) || is_among<member::batch_scan>(all{}) ||
                   plan_reports_of<policy>::size > 0),
        "calibrant: `batch_terms`, `batch_scan` and `plan_reports` need a `batch_plan`");
    static_assert(row_reads_of<policy>::size == 0 || is_among<member::row_reward>(all{}) ||
                      is_among<member::after_row>(all{}),
                  "calibrant: `row_reads` needs a `row_reward` or an `after_row`");
    static_assert(!has_stray_flag<policy>,
                  "calibrant: `sees_missing` must be a static constexpr bool");
    static_assert(!has_table || !std::is_void_v<table_space_of<Part>>,
                  "calibrant: a policy's `table` stays empty unless it is passed as with_table(on, "
                  "values, policy)");
    return true;
  }
}

struct broken_stage {
  static constexpr stage_traits traits{role::broken, signal_kind::none, signal_kind::none};
  using reads = list<>;
  using writes = list<>;
};

template <class Stage, class... Companions>
struct role_entry {
  using stage = Stage;
  using companions = list<Companions...>;
};

// clang-format off
template <class T> role_entry<estimator_stage<T>, member::group_terms, member::batch_terms, member::batch_plan> role_of(member::advantage);
template <class T> role_entry<filter_stage<T>, member::group_terms> role_of(member::keep);
template <class T> role_entry<rollout_source_stage<T>> role_of(member::reward);
template <class T> role_entry<interval_source_stage<T>> role_of(member::bounds);
template <class T> role_entry<rollout_calibrator_stage<T>, member::batch_terms, member::batch_plan> role_of(member::calibrate);
template <class T> role_entry<interval_calibrator_stage<T>, member::batch_terms, member::batch_plan> role_of(member::calibrate_interval);
template <class T> role_entry<interval_reducer_stage<T>> role_of(member::reduce);
template <class T> role_entry<token_source_stage<T>> role_of(member::token_reward);
template <class T> role_entry<token_calibrator_stage<T, member::calibrate_token, role::calibrator>, member::batch_scan, member::batch_plan> role_of(member::calibrate_token);
template <class T> role_entry<token_calibrator_stage<T, member::finish_token, role::finisher>, member::batch_scan, member::batch_plan> role_of(member::finish_token);
template <class T> role_entry<broadcast_stage<T>> role_of(member::onto_token);
template <class T> role_entry<row_source_stage<T>, member::row_reward> role_of(member::row_terms);
template <class T> role_entry<token_reducer_stage<T>, member::row_reward> role_of(member::reward_terms);
template <class T> role_entry<turn_reducer_stage<T>, member::row_reward> role_of(member::turn_terms);
template <class T> role_entry<turn_source_stage<T>> role_of(member::turn_reward);
template <class T> role_entry<span_stage<T, member::span_reward, role::source, signal_kind::none>> role_of(member::span_reward);
template <class T> role_entry<span_stage<T, member::onto_span, role::finisher, signal_kind::turns>> role_of(member::onto_span);
template <class T> role_entry<scan_stage<T>, member::scan_discount, member::after_row> role_of(member::scan_back);
// clang-format on

template <class First, class... Rest>
typename First::member first_member(list<First, Rest...>);

template <class Part>
auto as_stage(const Part& part) {
  if constexpr (stage_type<Part>) {
    return part;
  } else if constexpr (!std::is_class_v<Part>) {
    static_assert(std::is_class_v<Part>, "calibrant: each part of a pipeline must be a struct");
    return broken_stage{};
  } else if constexpr (requires { role_of<Part>(first_member(roles_in<policy_of<Part>>{})); }) {
    using function = decltype(first_member(roles_in<policy_of<Part>>{}));
    using entry = decltype(role_of<Part>(function{}));
    using companions = typename entry::companions;
    // A reduction cannot do without its one companion.
    constexpr bool finishes = !contains<member::row_reward, companions> ||
                              is_among<member::row_reward>(companions_in<policy_of<Part>>{});
    if constexpr (require_policy<Part, join<list<function>, companions>>() &&
                  member::row_reward::require<finishes>()) {
      return typename entry::stage{{part}};
    } else {
      return broken_stage{};
    }
  } else {
    static_assert(
        sizeof(Part) == 0,
        "calibrant: each part of a pipeline must be a pipeline, or have the function of a "
        "shape in concepts/; a factor goes inside calibrate::reliability_product, and a "
        "`token_loss` inside objective::aggregated");
    return broken_stage{};
  }
}

}  // namespace calibrant::detail
