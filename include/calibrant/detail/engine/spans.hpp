// The engine for spans. One thread takes a group, or a row that stands for one. It copies what each
// rollout has unmasked side by side, so that a policy sees no layout, no mask and no episode.
#pragma once

#include <calibrant/core/span.hpp>
#include <calibrant/detail/engine/turns.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

template <class Extent>
inline constexpr bool is_ragged = contains<Extent, list<per_token, per_turn, per_reference_token>>;

/// What a function gets for T at each place of an extent.
template <class T, class Extent, bool ByGroup>
using span_argument =
    std::conditional_t<is_ragged<Extent>, std::conditional_t<ByGroup, spans_of<T>, span_of<T>>,
                       std::conditional_t<ByGroup, span_of<T>, T&>>;

/// One group's rows, at the positions `first` to `end`. The `size` episodes among them that the
/// policy will see are its members. Without a table each row is alone. Rows are numbered over all
/// ranks.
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
  /// Each group's n + 1 offsets of its members' copies, stored from twice its first position.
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

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
