// The engine for spans. One thread takes a group, or a row that stands for one. It copies what each
// rollout has unmasked side by side, so that a policy sees no layout, no mask and no episode.
#pragma once

#include <calibrant/core/span.hpp>
#include <calibrant/detail/engine/groups.hpp>
#include <calibrant/detail/engine/turns.hpp>

namespace calibrant::detail {

template <class Extent>
inline constexpr bool is_ragged = contains<Extent, list<per_token, per_turn, per_reference_token>>;

/// What a function gets for T at each place of an extent.
template <class T, class Extent, bool ByGroup>
using span_argument =
    std::conditional_t<is_ragged<Extent>, std::conditional_t<ByGroup, spans_of<T>, span_of<T>>,
                       std::conditional_t<ByGroup, span_of<T>, T&>>;

/// The rows at the positions `first` to `end`, and the `size` episodes among them that are members.
/// Without a table each row is alone. Rows are numbered over all ranks.
template <bool ByGroup>
struct span_members {
  static constexpr bool by_group = ByGroup;

  group_table table;
  /// From `first` on: the position at which each member starts.
  index_t* starts;
  /// By row: its member's place, or -1.
  index_t* places;
  index_t first = 0;
  index_t end = 0;
  index_t size = 0;

  [[nodiscard]] CALIBRANT_INLINE index_t row_at(index_t position) const {
    return ByGroup ? table.row_at[position] : position;
  }
  [[nodiscard]] CALIBRANT_INLINE bool continues(index_t position) const {
    return ByGroup && position < end && table.continues[position];
  }
  /// The row's number on this rank, or -1.
  [[nodiscard]] CALIBRANT_INLINE index_t own(index_t row) const {
    const index_t number = row - table.first_own;
    return number >= 0 && number < table.own_rollouts ? number : -1;
  }

  /// Visits the rows of the episode that starts at a position, and returns the next such position.
  template <class Visit>
  CALIBRANT_INLINE index_t each_row(index_t position, const Visit& visit) const {
    do {
      visit(row_at(position));
    } while (continues(++position));
    return position;
  }
  template <class Visit>
  CALIBRANT_INLINE void each_row_of(index_t member, const Visit& visit) const {
    each_row(starts[first + member], visit);
  }
  [[nodiscard]] CALIBRANT_INLINE index_t first_row_of(index_t member) const {
    return row_at(starts[first + member]);
  }
};

/// Tokens or turns: where they lie in the batch, and where a group's copies lie in scratch memory.
template <class Mask>
struct span_axis {
  turn_slots slots;
  token_stream<const Mask> mask;
  /// By position: where its copies may start. Null if that is where the row of its number starts.
  const index_t* room;
  /// From twice a group's first position on: where each member's copies start, and the last's end.
  index_t* bounds;

  [[nodiscard]] CALIBRANT_INLINE index_t room_at(index_t position) const {
    return room == nullptr ? slots.first(position) : room[position];
  }
  [[nodiscard]] CALIBRANT_INLINE bool is_masked(const segment& row, index_t at) const {
    return mask.data != nullptr && mask.at(row, at) == 0;
  }

  /// Calls `visit(row's segment, token)` for each of the row's that is not masked.
  template <class Visit>
  CALIBRANT_INLINE void each(index_t row, const Visit& visit) const {
    const segment whole = slots.layout.whole_row(row);
    for (index_t at = 0; at < whole.end; ++at) {
      if (!is_masked(whole, at)) visit(whole, at);
    }
  }

  template <class Members>
  CALIBRANT_INLINE void measure(const Members& members) const {
    index_t* const own = bounds + 2 * members.first;
    index_t count = own[0] = 0;
    for (index_t member = 0; member < members.size; ++member) {
      members.each_row_of(member, [&](index_t row) {
        if (mask.data == nullptr) {
          count += slots.layout.whole_row(row).end;
        } else {
          each(row, [&](const segment& /*row*/, index_t /*at*/) { ++count; });
        }
      });
      own[member + 1] = count;
    }
  }
};

/// The axis of one value a rollout.
struct no_axis {
  CALIBRANT_INLINE static index_t room_at(index_t position) { return position; }
};

/// Packed rows differ in length, so those in a group's order need a running sum.
struct find_room {
  group_table table;
  turn_slots slots;
  index_t* room;

  CALIBRANT_HOST_DEVICE void operator()(index_t /*only*/) const {
    index_t reached = 0;
    for (index_t position = 0; position < table.rollouts; ++position) {
      room[position] = reached;
      reached += slots.layout.whole_row(table.row_at[position]).end;
    }
  }
};

template <class Extent, bool ByGroup>
auto span_axis_of(auto& work, const group_table& table) {
  const turn_slots slots{work.template layout<Extent>()};
  const auto mask = work.template mask<Extent>();
  index_t* room = nullptr;
  if (ByGroup && slots.layout.offsets != nullptr) {
    room = work.template scratch<index_t>(table.rollouts);
    work.for_each(1, find_room{table, slots, room});
  }
  return span_axis<pointee<decltype(mask.data)>>{
      slots, mask, room, work.template scratch<index_t>(2 * table.rollouts)};
}

/// Scratch memory for one parameter of a policy's function, for all groups. Each kind of parameter
/// derives from this, and may `load` it before the call, and `store` it afterwards.
template <class T, class Extent>
struct span_parameter {
  using extent = Extent;

  T* data;

  static span_parameter allocate(auto& work, const group_table& table) {
    if constexpr (is_ragged<Extent>) {
      return {work.template scratch<T>(work.template layout<Extent>().tokens_per(1))};
    } else {
      return {work.template scratch<T>(table.rollouts)};
    }
  }

  template <class Members, class Axis>
  [[nodiscard]] CALIBRANT_INLINE span_of<T> flat(const Members& members, const Axis& axis) const {
    if constexpr (is_ragged<Extent>) {
      return {data + axis.room_at(members.first), axis.bounds[2 * members.first + members.size]};
    } else {
      return {data + members.first, members.size};
    }
  }

  template <class As = T, class Members, class Axis>
  [[nodiscard]] CALIBRANT_INLINE span_argument<As, Extent, Members::by_group> argument(
      const Members& members, const Axis& axis) const {
    const span_of<T> all = flat(members, axis);
    if constexpr (is_ragged<Extent> && Members::by_group) {
      return {all.begin(), axis.bounds + 2 * members.first, members.size};
    } else if constexpr (is_ragged<Extent> || Members::by_group) {
      return all;
    } else {
      return all[0];
    }
  }

  /// Declares its checks, just before the launch.
  void declare(auto& /*work*/) {}
  /// Returns false if it has reported a fault.
  template <class Members, class Axis>
  CALIBRANT_INLINE bool load(const Members& /*members*/, const Axis& /*axis*/) const {
    return true;
  }
  template <class Members, class Axis>
  CALIBRANT_INLINE void store(const Members& /*members*/, const Axis& /*axis*/) const {}
};

/// A parameter that the policy only reads.
template <class T, class Extent>
struct span_input : span_parameter<T, Extent> {
  template <class Members, class Axis>
  [[nodiscard]] CALIBRANT_INLINE span_argument<const T, Extent, Members::by_group> argument(
      const Members& members, const Axis& axis) const {
    return span_parameter<T, Extent>::template argument<const T>(members, axis);
  }
};

/// A column or a signal along tokens or turns. Name says what it accepts.
template <class Name, class Element, class Extent>
struct ragged_input : span_input<double, Extent> {
  /// Null for an optional column that is absent.
  token_stream<const Element> given;
  check in_domain{};

  void declare(auto& work) {
    in_domain = work.add_check({Name::text, Name::accepted.description, "rollout", Extent::unit,
                                work.template layout<Extent>().width},
                               work.rollouts());
  }

  /// Whether the episode at a position has values, and lacks none.
  template <class Members, class Axis>
  [[nodiscard]] CALIBRANT_INLINE bool is_whole(const Members& members, const Axis& axis,
                                               index_t position) const {
    bool any = false;
    bool all = true;
    members.each_row(position, [&](index_t row) {
      axis.each(row, [&](const segment& whole, index_t at) {
        any = true;
        all = all && is_present(static_cast<double>(given.at(whole, at)));
      });
    });
    return any && all;
  }

  template <class Members, class Axis>
  CALIBRANT_INLINE bool load(const Members& members, const Axis& axis) const {
    const span_of<double> all = this->flat(members, axis);
    if (given.data == nullptr) {
      for (double& value : all) value = math::missing();
      return true;
    }
    double* next = all.begin();
    bool sound = true;
    for (index_t member = 0; member < members.size; ++member) {
      members.each_row_of(member, [&](index_t row) {
        axis.each(row, [&](const segment& whole, index_t at) {
          const double value = *next++ = static_cast<double>(given.at(whole, at));
          if (!rejects<Name>(value)) return;
          in_domain.report(row, at, cause_of(value));
          sound = false;
        });
      });
    }
    return sound;
  }
};

/// Whether any row of the episode at a position `differs` from its first, which it reports.
template <class Members, class Differs>
CALIBRANT_INLINE void check_episodes(const Members& members, const check& agrees,
                                     const Differs& differs) {
  for (index_t position = members.first + 1; position < members.end; ++position) {
    const index_t row = members.row_at(position);
    if (members.continues(position) && differs(row, members.row_at(position - 1)))
      agrees.report(row);
  }
}

/// A column or a signal with one value a rollout.
struct rollout_input : span_input<double, per_rollout> {
  /// By row. Null for an optional column that is absent.
  const double* given;
  /// For the host alone.
  const char* name;
  /// If it is not 0, values that differ by no larger a share are made equal.
  double rounding = 0;
  check agrees{};

  void declare(auto& work) { agrees = work.add_check({name, episode_disagrees.expectation}); }

  template <class Members>
  [[nodiscard]] CALIBRANT_INLINE bool is_whole(const Members& members, no_axis /*axis*/,
                                               index_t position) const {
    return is_present(given[members.row_at(position)]);
  }

  template <class Members>
  CALIBRANT_INLINE bool load(const Members& members, no_axis axis) const {
    const span_of<double> all = flat(members, axis);
    for (index_t member = 0; member < members.size; ++member)
      all[member] = given == nullptr ? math::missing() : given[members.first_row_of(member)];
    if (given == nullptr) return true;
    if (rounding > 0) level_rounding(all, rounding);
    check_episodes(members, agrees, [&](index_t row, index_t earlier) {
      return !same_reward(given[row], given[earlier]);
    });
    return true;
  }
};

/// A column with several values a rollout. Those `per_peer` are cut down to the members.
template <class Name>
struct feature_input : span_input<feature_row, per_rollout> {
  /// A checked copy, row after row.
  double* given;
  index_t width;
  check agrees{};

  void declare(auto& work) {
    agrees = work.add_check({Name::text, episode_disagrees.expectation});
    work.add_check({Name::text, "has fewer values than its group has rollouts"});
  }

  template <class Members>
  CALIBRANT_INLINE bool load(const Members& members, no_axis axis) const {
    check_episodes(members, agrees, [&](index_t row, index_t earlier) {
      index_t k = 0;
      while (k < width && same_reward(given[row * width + k], given[earlier * width + k])) ++k;
      return k < width;
    });
    const span_of<feature_row> all = flat(members, axis);
    for (index_t member = 0; member < members.size; ++member) {
      double* const own = given + members.first_row_of(member) * width;
      all[member] = {own, width};
      if (!std::is_same_v<typename Name::extent, per_peer> || !Members::by_group || width == 0)
        continue;
      index_t peer = 0;
      for (index_t position = members.first; position < members.end; ++position) {
        if (members.continues(position)) continue;
        if (peer == width) {
          agrees.next(1).report(members.row_at(position));
          return false;
        }
        const index_t place = members.places[members.row_at(position)];
        if (place >= 0) own[place] = own[peer];
        ++peer;
      }
      all[member] = {own, members.size};
    }
    return true;
  }
};

/// What `column::place` reads.
template <class Name>
struct place_input : span_input<index_t, per_rollout> {
  const double* given;
  check exists{};

  void declare(auto& work) {
    exists = work.add_check({Name::text, "is missing: it is not the number of a row"});
    work.add_check({Name::text, "is in another group"});
    work.add_check({Name::text, episode_disagrees.expectation});
  }

  template <class Members>
  CALIBRANT_INLINE bool load(const Members& members, no_axis axis) const {
    const group_table& table = members.table;
    for (index_t member = 0; member < members.size; ++member) {
      const index_t row = members.first_row_of(member);
      const double number = given[row];
      const bool is_row =
          number < static_cast<double>(table.rollouts) && !math::has_fraction(number);
      const index_t other = is_row && number >= 0 ? static_cast<index_t>(number) : -1;
      if (!is_row || (other >= 0 && table.group_start[other] != members.first)) {
        exists.next(is_row ? 1 : 0).report(row);
        return false;
      }
      flat(members, axis)[member] = other < 0 ? -1 : members.places[other];
    }
    check_episodes(members, exists.next(2),
                   [&](index_t row, index_t earlier) { return given[row] != given[earlier]; });
    return true;
  }
};

}  // namespace calibrant::detail
