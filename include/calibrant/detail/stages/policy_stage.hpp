// What the stages that policies become have in common.
#pragma once

#include <calibrant/concepts/policy.hpp>
#include <calibrant/detail/stages/signals.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

template <class... Notes>
join<list_if<Notes::kind == note_kind::output, typename Notes::column>...> outputs_in(
    list<Notes...>);

template <class... Names>
constexpr bool reads_episodes(list<Names...> /*names*/) {
  return ((Names::how == reading::episode_total) || ...);
}

template <class Policy>
concept sees_missing = requires {
  requires std::bool_constant<Policy::sees_missing>::value;
};

/// Whether a source reads Column as rewards, so that one under the mask is lost.
template <class Policy, const auto& Column>
concept takes_rewards_from = contains<name_of<Column>, reads_of<Policy>> && !requires {
  requires Policy::are_advantages;
};

/// From the constants that concepts/policy.hpp lists.
template <class Policy>
constexpr reward_effects effects_of() {
  reward_effects effects;
  if constexpr (requires { requires Policy::shared_by_group; }) effects.scales_groups = true;
  if constexpr (requires { requires Policy::right_on_average; }) effects.right_on_average = true;
  if constexpr (requires { requires Policy::standardizes; }) effects.standardizes = true;
  if constexpr (requires { requires Policy::nonlinear; }) effects.nonlinear = true;
  return effects;
}

template <class Part>
struct policy_stage {
  using policy_type = policy_of<Part>;
  using reads = join<reads_of<policy_type>, row_reads_of<policy_type>>;
  using writes = decltype(outputs_in(reports_of<policy_type>{}));

  Part part;

  /// The policy, once it has accepted this call.
  template <class Context>
  const policy_type& policy_in(Context& work) const {
    static_assert(contains<table_space_of<Part>, list<void, typename Context::space>>,
                  "calibrant: a fitted stage was made for another back end's memory space");
    if constexpr (requires(const policy_type& given) {
                    { given.check_batch(work.data) } -> std::convertible_to<const char*>;
                  }) {
      work.note_unused_settings(unwrap(part).check_batch(work.data));
    } else if constexpr (requires(const policy_type& given) {
                           { given.check_batch(work.data) } -> std::same_as<void>;
                         }) {
      unwrap(part).check_batch(work.data);
    } else {
      // A final class hides a template from the probe by name.
      constexpr bool is_callable = requires(policy_type & given) {
        given.check_batch(work.data);
      };
      static_assert(!has_check_batch<policy_type> && !is_callable,
                    "calibrant: a policy's `check_batch` must be const and public, take any batch "
                    "alone, and return void or a warning's text");
    }
    return unwrap(part);
  }
};

/// What the stage of a policy's function Member has, unless it says otherwise.
template <class Member, class Part>
struct stage_base : policy_stage<Part> {
  /// The other functions of the policy that it calls.
  using companions = list<>;

  static constexpr stage_traits from_table(also_takes also, signal_kind takes) {
    const bool needs_groups = reads_episodes(typename policy_stage<Part>::reads{}) ||
                              one_of<Member, member::advantage, member::keep>;
    return {Member::part, takes, Member::gives, needs_groups, also, effects_of<policy_of<Part>>()};
  }
  static constexpr stage_traits traits = from_table(also_takes::nothing, Member::takes);
};

struct broken_stage {
  static constexpr stage_traits traits{role::broken, signal_kind::none, signal_kind::none};
  using reads = list<>;
  using writes = list<>;
};

/// The stage that runs a policy's function Member. Each shape's header specialises it.
template <class Member, class Part>
struct stage_for : broken_stage {};

template <class... Names>
constexpr bool has_all([[maybe_unused]] const auto& work, list<Names...> /*names*/) {
  return (work.template given<Names>() && ...);
}

template <note_kind Kind, class Real>
CALIBRANT_INLINE note_argument<Kind, Real> unset_note() {
  if constexpr (Kind == note_kind::mean || Kind == note_kind::output) return math::missing<Real>();
  return {};
}

struct same_value {
  double value;

  CALIBRANT_HOST_DEVICE double operator()(index_t /*row*/) const { return value; }
};

/// A rollout column as Name reads it, or null if the batch lacks it and Name has no default.
template <class Name>
const double* row_column(auto& work) {
  if constexpr (Name::how == reading::last) {
    return at_open_ends<typename Name::stored>(work);
  } else {
    const double* const values = rollout_column<Name>(work);
    if constexpr (Name::how == reading::episode_total) {
      if (values != nullptr) return episode_totals(work, values);
    } else if constexpr (has_default<Name>) {
      if (!work.template given<Name>()) return map_rollouts(work, same_value{if_absent<Name>});
    }
    return values;
  }
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
