// The role and the scratch that a policy for spans states, and the form that its function must then
// have.
#pragma once

#include <calibrant/detail/engine/spans.hpp>
#include <calibrant/detail/policy/signature.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

template <role Part, class Takes, class Gives>
struct span_role {
  static_assert(contains<Gives, list<per_rollout, per_token, per_turn>> &&
                    (contains<Takes, list<per_rollout, per_token, per_turn>> ||
                     (std::is_void_v<Takes> && (Part == role::source || Part == role::estimator))),
                "calibrant: a `role` takes and gives per_rollout, per_token or per_turn");
  static constexpr role part = Part;
  using takes = Takes;
  using gives = Gives;
};

template <class T, class Extent>
struct scratch_type {
  using element = T;
  template <class Usual>
  using extent = std::conditional_t<std::is_void_v<Extent>, Usual, Extent>;
};

/// A bare type is scratch like the result.
template <class Entry>
struct scratch_entry : std::type_identity<scratch_type<Entry, void>> {};
template <class T, class Extent>
struct scratch_entry<scratch_type<T, Extent>> : std::type_identity<scratch_type<T, Extent>> {};

template <class Entry, class Role, bool ByGroup>
using scratch_argument = std::conditional_t<
    std::is_same_v<typename Entry::element, reward_list>, reward_list,
    span_argument<typename Entry::element, typename Entry::template extent<typename Role::gives>,
                  ByGroup>>;

template <class Name>
using column_element =
    std::conditional_t<Name::how == reading::place, index_t,
                       std::conditional_t<has_features<Name>, feature_row, double>>;

template <class Role, bool ByGroup, class... Names, class... Scratch, class... Notes>
join<list_if<!std::is_void_v<typename Role::takes>,
             span_argument<const double, typename Role::takes, ByGroup>>,
     list<span_argument<double, typename Role::gives, ByGroup>,
          span_argument<const column_element<Names>, typename Names::extent, ByGroup>...,
          scratch_argument<Scratch, Role, ByGroup>...,
          span_argument<note_argument<Notes::kind, double>, per_rollout, ByGroup>...>>
    span_arguments(list<Names...>, list<Scratch...>, list<Notes...>);

template <class Policy, class Member>
struct span_signature {
  /// Whether it would take its Kth argument as a copy, although it is meant to set that.
  template <int K, class... Given, int... I>
  static constexpr bool loses(index_list<I...> /*places*/) {
    using meant = type_at<K, std::remove_reference_t<Given>...>;
    return (... || (I == K && std::is_same_v<Given, meant&>)) &&
           callable_with<Member, Policy, std::conditional_t<I == K, meant, Given>...>;
  }

  template <class... Given, int... I>
  static constexpr bool takes(list<Given...> /*arguments*/, index_list<I...> places) {
    if constexpr (callable_with<Member, Policy, Given...>) {
      return std::is_void_v<call_result<Member, Policy, Given...>> &&
             !(loses<I, Given...>(places) || ...);
    } else {
      return false;
    }
  }

  using arguments =
      decltype(span_arguments<typename Policy::role, std::is_same_v<Member, member::map_group>>(
          reads_of<Policy>{}, scratch_of<Policy>{}, reports_of<Policy>{}));
  static constexpr bool fits = takes(arguments{}, indices<arguments::size>{});
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
