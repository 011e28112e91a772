// Asks a policy which functions it has. Each function's name is a type, with the compiler's
// sentence for a near miss.
#pragma once

#include <concepts>
#include <type_traits>

#include <calibrant/concepts/arguments.hpp>
#include <calibrant/core/interval.hpp>

namespace calibrant::detail {

#define CALIBRANT_DETAIL_LIST(NAME)           \
  template <class Policy>                     \
  auto NAME##_in(int)->typename Policy::NAME; \
  template <class Policy>                     \
  list<> NAME##_in(...);                      \
  template <class Policy>                     \
  using NAME##_of = decltype(NAME##_in<Policy>(0));

CALIBRANT_DETAIL_LIST(reads)
CALIBRANT_DETAIL_LIST(row_reads)
CALIBRANT_DETAIL_LIST(reports)
CALIBRANT_DETAIL_LIST(plan_reports)
CALIBRANT_DETAIL_LIST(row_reports)
CALIBRANT_DETAIL_LIST(same_tokens)
#undef CALIBRANT_DETAIL_LIST

template <class Policy>
using none_of = list<>;

struct member_names {
  int reward, bounds, calibrate, calibrate_interval, reduce, rollout_weight, token_reward,
      calibrate_token, token_weight, onto_token, finish_token, row_terms, reward_terms, turn_terms,
      row_reward, turn_reward, span_reward, onto_span, keep, advantage, group_terms, batch_terms,
      batch_scan, batch_plan, group_weight, scan_back, scan_discount, after_row, token_loss,
      loss_term, validate, check_batch, reads, row_reads, reports, plan_reports, sees_missing;
};

/// In this, a name is ambiguous if the policy has it in any form: overloaded, a template, private.
template <class Policy>
struct probe : std::conditional_t<std::is_final_v<Policy>, list<>, Policy>, member_names {};

template <class Pointer>
concept points_to_data = std::is_member_object_pointer_v<Pointer> ||
    std::is_convertible_v<Pointer, const volatile void*>;

// clang-format off
#define CALIBRANT_DETAIL_HAS_NAME(POLICY, NAME) \
  (!requires { &probe<POLICY>::NAME; } || requires { &POLICY::NAME; })
#define CALIBRANT_DETAIL_HAS_FUNCTION(POLICY, NAME)                                    \
  (CALIBRANT_DETAIL_HAS_NAME(POLICY, NAME) && !requires { typename POLICY::NAME; } && \
   !requires { requires points_to_data<decltype(&POLICY::NAME)>; })
// clang-format on

// A macro, because only a literal can put the name into a compiler's message.
#define CALIBRANT_DETAIL_MEMBER(NAME, READS, NOTES, FORM)                                       \
  struct NAME {                                                                                 \
    template <class P>                                                                          \
    using columns = READS##_of<P>;                                                              \
    template <class P>                                                                          \
    using notes = NOTES##_of<P>;                                                                \
    template <class P, class... Given>                                                          \
    CALIBRANT_INLINE static auto call(const P& policy, Given&&... given)                        \
        -> decltype(policy.NAME(static_cast<Given&&>(given)...)) {                              \
      return policy.NAME(static_cast<Given&&>(given)...);                                       \
    }                                                                                           \
    template <class P>                                                                          \
    static constexpr bool is_in = CALIBRANT_DETAIL_HAS_FUNCTION(P, NAME);                       \
    template <bool Fits, bool Used = true>                                                      \
    static constexpr bool require() {                                                           \
      static_assert(Used, "calibrant: this policy's `" #NAME                                    \
                          "` would never be called: a policy has one role");                    \
      static_assert(Fits || !Used, "calibrant: a policy's `" #NAME                              \
                                   "` must be const or static, "                                \
                                   "and have the form `" FORM                                   \
                                   "`, with one column for each "                               \
                                   "of its `reads` and a reference for each of its `reports`"); \
      return Fits && Used;                                                                      \
    }                                                                                           \
  };

namespace member {
// clang-format off
CALIBRANT_DETAIL_MEMBER(reward, reads, reports, "double (columns...)")
CALIBRANT_DETAIL_MEMBER(bounds, reads, reports, "interval (columns...)` beside a `reward_range range")
CALIBRANT_DETAIL_MEMBER(calibrate, reads, reports, "double (double reward, columns...)")
CALIBRANT_DETAIL_MEMBER(calibrate_interval, reads, reports, "interval (interval, columns...)")
CALIBRANT_DETAIL_MEMBER(reduce, reads, reports, "double (interval, columns...)")
CALIBRANT_DETAIL_MEMBER(rollout_weight, reads, reports, "double (columns...)` beside a `name")
CALIBRANT_DETAIL_MEMBER(token_reward, reads, reports, "Real (Real... columns)")
CALIBRANT_DETAIL_MEMBER(calibrate_token, reads, reports, "Real (Real reward, Real... columns)")
CALIBRANT_DETAIL_MEMBER(token_weight, reads, reports, "Real (Real... columns)` beside a `name")
CALIBRANT_DETAIL_MEMBER(onto_token, reads, reports, "Real (Real advantage, Real... columns)")
CALIBRANT_DETAIL_MEMBER(finish_token, reads, reports, "Real (Real advantage, Real... columns)")
CALIBRANT_DETAIL_MEMBER(row_terms, reads, none, "summands<N> (Real... columns)")
CALIBRANT_DETAIL_MEMBER(reward_terms, reads, none, "summands<N> (Real reward, Real... columns)")
CALIBRANT_DETAIL_MEMBER(turn_terms, reads, none, "summands<N> (double reward, columns...)")
CALIBRANT_DETAIL_MEMBER(row_reward, row_reads, reports, "double (summands<N>, double count, row_reads...)")
CALIBRANT_DETAIL_MEMBER(turn_reward, reads, reports, "double (columns...)")
CALIBRANT_DETAIL_MEMBER(span_reward, reads, reports, "double (columns...)")
CALIBRANT_DETAIL_MEMBER(onto_span, reads, reports, "double (double advantage, columns...)")
CALIBRANT_DETAIL_MEMBER(keep, reads, reports, "bool (const reward_group&, columns...)")
CALIBRANT_DETAIL_MEMBER(advantage, reads, reports, "double (double or interval, const Group&, columns...)")
CALIBRANT_DETAIL_MEMBER(group_terms, reads, none, "Summary (double or interval, columns...)")
CALIBRANT_DETAIL_MEMBER(batch_terms, reads, none, "Summary (value, columns...)` or `Summary (const Group&)")
CALIBRANT_DETAIL_MEMBER(batch_scan, none, none, "Scan ()")
CALIBRANT_DETAIL_MEMBER(batch_plan, none, plan_reports, "Plan (const Summary&, plan_reports...)")
CALIBRANT_DETAIL_MEMBER(group_weight, none, none, "double (group<scored_rollout>)` beside a `name")
CALIBRANT_DETAIL_MEMBER(scan_back, reads, reports, "scan_step (Real reward, Real... columns)")
CALIBRANT_DETAIL_MEMBER(scan_discount, none, none, "double ()")
CALIBRANT_DETAIL_MEMBER(after_row, row_reads, row_reports, "double (row_reads..., row_reports...)")
CALIBRANT_DETAIL_MEMBER(token_loss, reads, reports, "with_slope<Real> (Real... columns)")
CALIBRANT_DETAIL_MEMBER(loss_term, reads, none, "Real (Real... columns)")
// clang-format on
}  // namespace member
#undef CALIBRANT_DETAIL_MEMBER

/// Stands for what `column::in_place` gives.
struct any_array {
  [[nodiscard]] CALIBRANT_HOST_DEVICE static index_t size() { return 0; }
  CALIBRANT_HOST_DEVICE double operator[](index_t /*i*/) const { return 0; }
};

template <class Name, class Real>
using column_argument =
    std::conditional_t<Name::how == reading::in_place, any_array,
                       std::conditional_t<has_features<Name>, feature_row, Real>>;

template <note_kind Kind, class Real>
using note_argument =
    std::conditional_t<Kind == note_kind::mean || Kind == note_kind::output, Real,
                       std::conditional_t<Kind == note_kind::ratio, summands<2>, bool>>;

/// The result of a function that the policy lacks, or that takes other arguments.
struct unfit {};

template <class Member, class Policy, class... Given>
using call_result = decltype(Member::call(std::declval<const Policy&>(), std::declval<Given>()...));

template <class Member, class Policy, class... Given>
concept callable_with = requires {
  typename call_result<Member, Policy, Given...>;
};

/// Whether the function would take any note, up to the Kth, as a value that it cannot set.
template <int K, class Member, class Policy, class... Given, class... Noted, int... N>
constexpr bool loses_note(list<Given...> given, list<Noted...> noted, index_list<N...> places) {
  if constexpr (K < 0) {
    return false;
  } else {
    return callable_with<Member, Policy, Given..., std::conditional_t<N == K, Noted, Noted&>...> ||
           loses_note<K - 1, Member, Policy>(given, noted, places);
  }
}

template <class Member, class Policy, class Given, class Noted>
inline constexpr bool keeps_notes =
    !loses_note<Noted::size - 1, Member, Policy>(Given{}, Noted{}, indices<Noted::size>{});

template <class Member, class Policy, class Real, class... Leading, class... Names, class... Notes>
std::enable_if_t<keeps_notes<Member, Policy, list<Leading..., column_argument<Names, Real>...>,
                             list<note_argument<Notes::kind, Real>...>>,
                 call_result<Member, Policy, Leading..., column_argument<Names, Real>...,
                             note_argument<Notes::kind, Real>&...>>
    try_call(list<Leading...>, list<Names...>, list<Notes...>);
template <class Member, class Policy, class Real>
unfit try_call(...);

/// What the function returns for the Leading arguments, then its columns, and then its notes.
template <class Member, class Policy, class Real, class Leading = list<>,
          class Reads = typename Member::template columns<Policy>>
using result_of = std::remove_cvref_t<decltype(try_call<Member, Policy, Real>(
    Leading{}, Reads{}, typename Member::template notes<Policy>{}))>;

template <class... Results>
struct first_fit : std::type_identity<unfit> {};
template <class First, class... Rest>
struct first_fit<First, Rest...> : std::type_identity<First> {};
template <class... Rest>
struct first_fit<unfit, Rest...> : first_fit<Rest...> {};

template <class Result>
concept fits = !std::is_same_v<Result, unfit> && !std::is_void_v<Result>;

/// The result of `group_terms`, or else the library's own summary of a group.
template <class Policy, class Value>
using group_summary_of = typename first_fit<
    result_of<member::group_terms, Policy, double, list<Value>>,
    std::conditional_t<std::is_same_v<Value, double>, reward_group, interval_group>>::type;

template <class Policy, class Value>
using batch_summary_of = typename first_fit<
    result_of<member::batch_terms, Policy, double, list<Value>>,
    result_of<member::batch_terms, Policy, double, list<group_summary_of<Policy, Value>>, list<>>,
    moments>::type;

template <class Policy, class Value>
using plan_of =
    result_of<member::batch_plan, Policy, double, list<batch_summary_of<Policy, Value>>>;

/// The arguments of a function that takes a value: that, Between, and the plan if there is one.
template <class Policy, class Value, class... Between>
using with_plan = join<
    list<Value, Between...>,
    list_if<fits<plan_of<Policy, std::conditional_t<std::is_same_v<Value, float>, double, Value>>>,
            plan_of<Policy, std::conditional_t<std::is_same_v<Value, float>, double, Value>>>>;

template <class Policy, class Member, class Result, class Leading = list<>,
          class Reads = typename Member::template columns<Policy>>
concept gives = std::is_trivially_copyable_v<Policy> &&
    std::convertible_to<result_of<Member, Policy, double, Leading, Reads>, Result>;

/// With its columns or, as an error that a pipeline then names, without them.
template <class Policy, class Member, class Result, class Leading>
concept gives_somehow =
    gives<Policy, Member, Result, Leading> || gives<Policy, Member, Result, Leading, list<>>;

template <class Policy, class Member, class Leading = list<>>
concept gives_real = std::is_trivially_copyable_v<Policy> &&
    std::floating_point<result_of<Member, Policy, float, Leading>>;

template <class Policy>
concept named_policy = requires {
  { Policy::name } -> std::convertible_to<const char*>;
};

}  // namespace calibrant::detail
