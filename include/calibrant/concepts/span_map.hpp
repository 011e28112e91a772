// Policies that see a whole group, or a whole row, at once. They are the general shapes: slower
// than one that fits exactly, but able to sort, to scan forwards, or to group again. Such a policy
// has
//   using role = as_estimator<per_rollout>      or another of the four roles below
//   void map_group(signal, result, columns..., scratch..., notes...)       or `map_row`
// A source has no signal. The result starts as zeros, and must end finite. Each parameter holds
// doubles, and is const unless the policy writes it:
//                     one value a rollout      one a token or a turn
//   in map_group      span_of<double>          spans_of<double>
//   in map_row        double, or double&       span_of<double>
// Notes are by rollout. Masked tokens and turns are left out, and so is a rollout whose signal is
// empty or has a NaN, which stays missing. In a group, the rows of an episode are one rollout.
// Beside tokens, `column::turn_begin` and `turn_end` arrive as places in the rollout's span.
// With `sees_missing` the policy gets every rollout. Then it may give NaN for missing, as a source
// always may, and a finisher never. An estimator's result still counts only where the signal is
// whole, unless it also has `static constexpr bool fills_missing = true`.
// Law: nothing depends on the order of the rollouts.
#pragma once

#include <calibrant/concepts/token_map.hpp>
#include <calibrant/detail/stages/span_stage.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// The role of a source whose rewards are `per_rollout`, `per_token` or `per_turn`.
template <class Gives>
using as_source = detail::span_role<detail::role::source, void, Gives>;

/// The role of a calibrator, such as a baseline that comes before a scan.
template <class Takes, class Gives = Takes>
using as_calibrator = detail::span_role<detail::role::calibrator, Takes, Gives>;

/// The role of an estimator. If it Takes `void`, it has no signal, and starts its pipeline.
template <class Takes, class Gives = Takes>
using as_estimator = detail::span_role<detail::role::estimator, Takes, Gives>;

/// The role of a stage after the estimator.
template <class Takes, class Gives = Takes>
using as_finisher = detail::span_role<detail::role::finisher, Takes, Gives>;

/// An entry of `temporaries` with one T for each rollout, token or turn, whatever the result has.
template <class T, class Extent>
using temporary = detail::scratch_type<T, Extent>;

/// Lists a policy's scratch, as in `using scratch = temporaries<double, index_t>;`. Each entry is a
/// parameter after the columns, with one unset element for each value of the result. A
/// `reward_list` arrives as one such list, with room for that many rewards.
template <class... Entries>
using temporaries = detail::list<typename detail::scratch_entry<Entries>::type...>;

namespace column {

/// For `map_group`: a rollout column of row numbers, as each row's place in the group. It arrives
/// as `index_t`, and is -1 for a negative number, or a rollout that is left out.
template <const auto& Column>
inline constexpr detail::keyword<
    detail::special_read<detail::name_of<Column>, detail::reading::place>>
    place{};

}  // namespace column

/// Sees all rollouts of a group at once, as concepts/span_map.hpp says. It has
///   void map_group(signal, result, columns..., scratch...)
template <class Policy>
concept group_map = detail::has_form<Policy, detail::member::map_group>;

/// Sees all tokens or turns of a row at once, as concepts/span_map.hpp says. It has
///   void map_row(signal, result, columns..., scratch...)
template <class Policy>
concept row_map = detail::has_form<Policy, detail::member::map_row>;

}  // namespace calibrant::inline CALIBRANT_RELEASE
