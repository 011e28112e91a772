// The kernel for spans: it chooses a group's members, fills the parameters, calls the policy, and
// stores its result and its notes.
#pragma once

#include <calibrant/detail/engine/span_parameters.hpp>
#include <calibrant/detail/stages/rollout_call.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// It takes only the note's kind, since nvcc loses a text in a kernel's template arguments.
template <note_kind Kind>
struct note_parameter : span_parameter<note_argument<Kind, double>, per_rollout> {
  note_sink sink{};

  template <class Members>
  CALIBRANT_INLINE bool load(const Members& members, no_axis /*axis*/) const {
    for (index_t member = 0; member < members.size; ++member)
      this->data[members.first + member] = unset_note<Kind, double>();
    return true;
  }

  /// An episode counts once, but each of its rows gets an output.
  template <class Members>
  CALIBRANT_INLINE void store(const Members& members, no_axis axis) const {
    if constexpr (Kind == note_kind::refusal) {
      unsigned char any = 0;
      for (const bool refused : this->flat(members, axis)) any |= refused ? 1 : 0;
      if (any == 0) return;
    }
    for (index_t position = members.first; position < members.end; ++position) {
      const index_t row = members.own(members.row_at(position));
      if (row < 0) continue;
      sink.enter(row);
      const index_t place = members.places[members.row_at(position)];
      if (place >= 0 && (Kind == note_kind::output || !members.continues(position)))
        sink.template keep<Kind>(site_of(row, place == 0), this->flat(members, axis)[place]);
    }
  }
};

template <class Policy>
concept fills_missing = requires {
  requires Policy::fills_missing;
};

/// Axes holds one `span_axis` for each of Extents. Parameters are in the function's order.
template <class Member, class Policy, class Extents, class Axes, class... Parameters>
struct map_spans {
  static constexpr bool by_group = std::is_same_v<Member, member::map_group>;
  static constexpr bool has_signal = !std::is_void_v<typename Policy::role::takes>;
  static constexpr int result = has_signal ? 1 : 0;
  /// Whether the policy sees rollouts that are missing, but must give them no advantage.
  static constexpr bool hides_missing = has_signal && sees_missing<Policy> &&
                                        !fills_missing<Policy> &&
                                        Policy::role::part == role::estimator;

  Policy policy;
  span_members<by_group> all;
  Axes axes;
  tuple<Parameters...> parameters;
  /// The terms of `lone_groups`, by position. Only an estimator of groups has them.
  mean_terms lone{};

  CALIBRANT_HOST_DEVICE void operator()(index_t first) const {
    span_members<by_group> members = all;
    members.first = first;
    members.end = by_group ? members.table.group_end[first] : first + 1;
    if (members.end == 0) return;
    choose(members);
    run(members, indices<Extents::size>{}, indices<sizeof...(Parameters)>{});
    if (lone.records == nullptr) return;
    index_t present = 0;
    for (index_t member = 0; member < members.size && present < 2; ++member)
      present += get<result>(parameters).is_present(members, member) ? 1 : 0;
    for (index_t position = first; position < members.end; ++position)
      lone.set(position, present == 1 ? 1 : 0, position == first && present > 0);
  }

  CALIBRANT_INLINE void choose(span_members<by_group>& members) const {
    for (index_t position = members.first; position < members.end;) {
      bool whole = true;
      if constexpr (has_signal && !sees_missing<Policy>)
        whole = get<0>(parameters).is_whole(members, axis_of<0>(), position);
      const index_t place = whole ? members.size++ : -1;
      if (place >= 0) members.starts[members.first + place] = position;
      position = members.each_row(position, [&](index_t row) { members.places[row] = place; });
    }
  }

  template <int... A, int... P>
  CALIBRANT_INLINE void run(const span_members<by_group>& members, index_list<A...> /*axes*/,
                            index_list<P...> /*parameters*/) const {
    (get<A>(axes).measure(members), ...);
    bool sound = true;
    ((sound = math::both(sound, get<P>(parameters).load(members, axis_of<P>()))), ...);
    if (!sound) return;
    if (members.size > 0)
      Member::call(policy, get<P>(parameters).argument(members, axis_of<P>())...);
    if constexpr (hides_missing) {
      for (index_t member = 0; member < members.size; ++member) {
        if (!get<0>(parameters)
                 .is_whole(members, axis_of<0>(), members.starts[members.first + member]))
          get<1>(parameters).leave_out(members, axis_of<1>(), member);
      }
    }
    (get<P>(parameters).store(members, axis_of<P>()), ...);
  }

  template <int P>
  [[nodiscard]] CALIBRANT_INLINE auto axis_of() const {
    using extent = typename type_at<P, Parameters...>::extent;
    if constexpr (is_ragged<extent>) {
      return get<position_in<extent, Extents>>(axes);
    } else {
      return no_axis{};
    }
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
