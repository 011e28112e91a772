// Asks a policy which functions of function_table.hpp it has, and whether they have the right form.
#pragma once

#include <concepts>
#include <type_traits>

#include <calibrant/concepts/arguments.hpp>
#include <calibrant/core/interval.hpp>
#include <calibrant/detail/policy/function_table.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

struct scan_step;
struct discounted_step;
struct varying_step;
struct shared_step;
template <class Real>
struct with_slope;
template <class Real>
struct rollout_average;

}  // namespace calibrant::inline CALIBRANT_RELEASE

namespace calibrant::inline CALIBRANT_RELEASE::detail {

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
CALIBRANT_DETAIL_LIST(logprob_columns)
CALIBRANT_DETAIL_LIST(scratch)
#undef CALIBRANT_DETAIL_LIST

template <class Policy>
using none_of = list<>;

#define CALIBRANT_DETAIL_NAME(NAME, ...) int NAME;
struct member_names {
  CALIBRANT_DETAIL_FUNCTIONS(CALIBRANT_DETAIL_NAME)
  int validate, check_batch, reads, row_reads, reports, plan_reports, sees_missing;
};
#undef CALIBRANT_DETAIL_NAME

/// It inherits each name from `member_names`. So a name is ambiguous in it exactly if the policy
/// has that name too, in any form: overloaded, as a template, or private.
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

#define CALIBRANT_DETAIL_MEMBER(NAME, ROLE, TAKES, GIVES, HEADER, READS, NOTES, FORM, ...)      \
  struct NAME {                                                                                 \
    static constexpr role part = role::ROLE;                                                    \
    static constexpr signal_kind takes = signal_kind::TAKES;                                    \
    static constexpr signal_kind gives = signal_kind::GIVES;                                    \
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
    template <bool Included>                                                                    \
    static constexpr bool require_header() {                                                    \
      static_assert(Included, "calibrant: for a policy with `" #NAME                            \
                              "`, include <calibrant/concepts/" #HEADER ".hpp>");               \
      return Included;                                                                          \
    }                                                                                           \
  };

namespace member {
CALIBRANT_DETAIL_FUNCTIONS(CALIBRANT_DETAIL_MEMBER)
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

template <class Policy, class Member, class Leading = list<>>
concept gives_real = std::is_trivially_copyable_v<Policy> &&
    std::floating_point<result_of<Member, Policy, float, Leading>>;

template <class Policy>
concept named_policy = requires {
  { Policy::name } -> std::convertible_to<const char*>;
};

template <class Policy, class Value>
concept has_group_terms = fits<result_of<member::group_terms, Policy, double, list<Value>>>;

template <class Policy, class Value>
concept has_batch_terms = fits<result_of<member::batch_terms, Policy, double, list<Value>>> || fits<
    result_of<member::batch_terms, Policy, double, list<group_summary_of<Policy, Value>>, list<>>>;

/// A function that sees a group may leave its columns to `group_terms`.
template <class Policy, class Member, class Result, class Leading>
concept columns_are_optional =
    gives<Policy, Member, Result, Leading> || gives<Policy, Member, Result, Leading, list<>>;

/// `reads` that neither the function nor the group's summary takes would be ignored. Beside a plan
/// the function must take them, or the plan could pass for a column.
template <class Policy, class Member, class Value, class Leading>
concept takes_its_columns = fits<result_of<Member, Policy, double, Leading>> ||
    (has_group_terms<Policy, Value> && !fits<plan_of<Policy, Value>>);

template <class Policy, class Value>
using estimator_arguments = with_plan<Policy, Value, group_summary_of<Policy, Value>>;

template <class Policy, class Value>
concept estimates =
    columns_are_optional<Policy, member::advantage, double, estimator_arguments<Policy, Value>>;

template <class Policy, class Value>
concept estimates_with_columns = estimates<Policy, Value> &&
    takes_its_columns<Policy, member::advantage, Value, estimator_arguments<Policy, Value>>;

template <class Policy>
concept filters_groups =
    columns_are_optional<Policy, member::keep, bool, list<group_summary_of<Policy, double>>>;

template <class Result>
inline constexpr int summand_count = 0;
template <int Count>
inline constexpr int summand_count<summands<Count>> = Count;

/// The N of the `summands<N>` that a function gives, or 0.
template <class Policy, class Member, class... Leading>
inline constexpr int term_count = summand_count<result_of<Member, Policy, float, list<Leading...>>>;

template <class Policy, class Member, class... Leading>
concept finishes_row = (term_count<Policy, Member, Leading...> > 0) &&
                       gives<Policy, member::row_reward, double,
                             list<summands<term_count<Policy, Member, Leading...>>, double>>;

template <class Policy>
using step_of = result_of<member::scan_back, Policy, float, list<float>>;

template <class Policy>
concept scans = std::is_trivially_copyable_v<Policy> &&
    contains<step_of<Policy>,
             std::conditional_t<gives<Policy, member::scan_discount, double>, list<discounted_step>,
                                list<scan_step, varying_step, shared_step>>>;

template <class Policy>
concept has_loss_term = gives_real<Policy, member::loss_term>;

template <class Policy>
concept gives_loss = std::is_trivially_copyable_v<Policy> &&
    std::is_same_v<result_of<member::token_loss, Policy, float,
                             list_if<has_loss_term<Policy>, rollout_average<float>>>,
                   with_slope<float>>;

/// Defined in span_signature.hpp, without which a policy cannot state a `role`.
template <class Policy, class Member>
struct span_signature;

template <class Policy, class Member>
concept maps_spans = std::is_trivially_copyable_v<Policy> && requires {
  typename Policy::role::takes;
  scratch_of<Policy>::size;
  requires span_signature<Policy, Member>::fits;
};

/// Whether the policy P has the function F in the form that the table states.
template <class P, class F>
inline constexpr bool has_form = false;

// clang-format off
#define CALIBRANT_DETAIL_FORM(NAME, ROLE, TAKES, GIVES, HEADER, READS, NOTES, FORM, ...) \
  template <class P, class F = member::NAME>                                             \
  concept fits_##NAME = __VA_ARGS__;                                                     \
  template <fits_##NAME P>                                                               \
  inline constexpr bool has_form<P, member::NAME> = true;
// clang-format on
CALIBRANT_DETAIL_FUNCTIONS(CALIBRANT_DETAIL_FORM)
#undef CALIBRANT_DETAIL_FORM

#define CALIBRANT_DETAIL_ENTRY(NAME, ...) list<member::NAME>,
using all_functions = join<CALIBRANT_DETAIL_FUNCTIONS(CALIBRANT_DETAIL_ENTRY) list<>>;
#undef CALIBRANT_DETAIL_ENTRY

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
