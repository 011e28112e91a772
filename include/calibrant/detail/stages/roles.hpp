// Finds a policy's one role, and refuses any member that would go unused in it.
// A function of nearly the right form would otherwise be skipped in silence.
#pragma once

#include <calibrant/detail/stages/group_stages.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Those of the table's functions that the policy has, whether or not in the right form.
template <class P, class... Members>
join<list_if<has_form<P, Members> || Members::template is_in<P>, Members>...> found_in(
    list<Members...>);
template <class P>
using functions_of = decltype(found_in<P>(all_functions{}));

/// Fails to compile at the first function that is not among Used, or has the wrong form.
template <class P, class Used>
constexpr bool require_functions(list<> /*found*/) {
  return true;
}

template <class P, class Used, class First, class... Rest>
constexpr bool require_functions(list<First, Rest...> /*found*/) {
  if constexpr (has_form<P, First> && contains<First, Used>) {
    return require_functions<P, Used>(list<Rest...>{});
  } else {
    return First::template require<has_form<P, First>, contains<First, Used>>();
  }
}

/// The companions come first, since one of the wrong form spoils the form of its main function.
template <class... Members>
join<list_if<Members::part == role::companion, Members>...,
     list_if<Members::part != role::companion, Members>...>
    companions_first(list<Members...>);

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
  using all = functions_of<policy>;
  constexpr bool plans = contains<member::batch_plan, all>;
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
  } else if constexpr (!require_functions<policy, Used>(decltype(companions_first(all{})){})) {
    return false;
  } else {
    static_assert(
        plans || !(contains<member::batch_terms, all> || contains<member::batch_scan, all> ||
                   plan_reports_of<policy>::size > 0),
        "calibrant: `batch_terms`, `batch_scan` and `plan_reports` need a `batch_plan`");
    static_assert(row_reads_of<policy>::size == 0 || contains<member::row_reward, all> ||
                      contains<member::after_row, all>,
                  "calibrant: `row_reads` needs a `row_reward` or an `after_row`");
    static_assert(!has_stray_flag<policy>,
                  "calibrant: `sees_missing` must be a static constexpr bool");
    static_assert(!has_table || !std::is_void_v<table_space_of<Part>>,
                  "calibrant: a policy's `table` stays empty unless it is passed as with_table(on, "
                  "values, policy)");
    return true;
  }
}

/// The policy's first function, if that can make a stage.
template <class First, class... Rest>
requires(First::part <= role::stated) First main_function(list<First, Rest...>);

template <class Function, class Part>
auto stage_with(const Part& part) {
  using stage = stage_for<Function, Part>;
  if constexpr (!Function::template require_header<!std::is_base_of_v<broken_stage, stage>>()) {
    return broken_stage{};
  } else {
    using companions = typename stage::companions;
    // A reduction cannot do without its one companion.
    constexpr bool finishes = !contains<member::row_reward, companions> ||
                              contains<member::row_reward, functions_of<policy_of<Part>>>;
    if constexpr (require_policy<Part, join<list<Function>, companions>>() &&
                  member::row_reward::require<finishes>()) {
      return stage{{{part}}};
    } else {
      return broken_stage{};
    }
  }
}

template <class Part>
auto as_stage(const Part& part) {
  if constexpr (stage_type<Part>) {
    return part;
  } else if constexpr (!std::is_class_v<Part>) {
    static_assert(std::is_class_v<Part>, "calibrant: each part of a pipeline must be a struct");
    return broken_stage{};
  } else if constexpr (requires { main_function(functions_of<policy_of<Part>>{}); }) {
    using function = decltype(main_function(functions_of<policy_of<Part>>{}));
    // A stage for spans is built from its policy's `role`, so that must be sound first.
    if constexpr (function::part == role::stated && !has_form<policy_of<Part>, function>) {
      require_policy<Part, list<function>>();
      return broken_stage{};
    } else {
      return stage_with<function>(part);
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

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
