// Sorts rows by group and episode, for a `group_index`.
#pragma once

#include <cstddef>
#include <type_traits>
#include <vector>

#include <calibrant/core/group_index.hpp>
#include <calibrant/detail/engine/call.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

struct sort_key {
  index_t group;
  index_t episode;
  index_t row;
};

struct sort_order {
  CALIBRANT_HOST_DEVICE bool operator()(const sort_key& a, const sort_key& b) const {
    if (a.group != b.group) return a.group < b.group;
    return a.episode != b.episode ? a.episode < b.episode : a.row < b.row;
  }
};

/// `row` counts within this rank, whose first is `first_own` of all.
template <class Id>
CALIBRANT_HOST_DEVICE index_t id_at(strided<Id> ids, index_t row, index_t /*first_own*/) {
  return static_cast<index_t>(ids[row]);
}

CALIBRANT_HOST_DEVICE inline index_t id_at(row_number_over ids, index_t row, index_t first_own) {
  return (first_own + row) / ids.divisor;
}

template <class Groups, class Episodes>
struct make_sort_key {
  Groups groups;
  Episodes episodes;
  index_t first_own;
  sort_key* keys;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    keys[row] = {id_at(groups, row, first_own), id_at(episodes, row, first_own), first_own + row};
  }
};

struct mark_groups {
  const sort_key* keys;
  group_table table;

  CALIBRANT_HOST_DEVICE void operator()(index_t position) const {
    const sort_key own = keys[position];
    const bool leads = position == 0 || keys[position - 1].group != own.group;
    table.row_at[position] = own.row;
    table.continues[position] = !leads && keys[position - 1].episode == own.episode;
    index_t end = leads ? position : 0;
    for (; leads && end < table.rollouts && keys[end].group == own.group; ++end) {
      table.group_start[keys[end].row] = position;
    }
    table.group_end[position] = end;
  }
};

template <class Backend>
struct group_sort {
  template <class Groups, class Episodes, class Buffer>
  static group_table run(Backend& on, index_t own, Groups groups, Episodes episodes,
                         std::vector<Buffer>& memory) {
    call<Backend> work(on);
    if constexpr (std::is_same_v<Groups, row_number_over>) {
      work.agree_on("the groups", "adjacent groups of ", groups.divisor);
    } else {
      work.agree_on("the groups",
                    std::is_same_v<Episodes, row_number_over> ? "ids" : "ids with episodes");
    }
    auto* const keys = work.template scratch<sort_key>(own);
    gathered<sort_key> sorted{keys, own, 0};
    // Across ranks the keys are made twice, since the first exchange finds this rank's first row.
    for (int turns = work.spans_ranks() ? 2 : 1; turns > 0; --turns) {
      work.for_each(own, make_sort_key<decltype(ids_of(groups)), decltype(ids_of(episodes))>{
                             ids_of(groups), ids_of(episodes), sorted.first_own, keys});
      if (work.spans_ranks()) sorted = work.gather(keys, own);
    }
    const index_t rollouts = sorted.count;
    if constexpr (std::is_same_v<Groups, row_number_over>) {
      if (rollouts % groups.divisor != 0)
        fail(rollouts, " rollouts do not divide into groups of ", groups.divisor);
    } else {
      work.sort(sorted.values, rollouts, sort_order{});
    }

    const auto bytes = static_cast<std::size_t>(rollouts) * (3 * sizeof(index_t) + sizeof(bool));
    const std::size_t room = memory.empty() ? 0 : memory.back().size();
    if (memory.empty() || room < bytes) {  // doubling bounds what the old tables waste
      memory.push_back(access::runtime(on).make_buffer(math::max(bytes, 2 * room)));
    }
    auto* const words = reinterpret_cast<index_t*>(memory.back().data());
    const group_table table{rollouts,
                            words,
                            words + rollouts,
                            words + 2 * rollouts,
                            reinterpret_cast<bool*>(words + 3 * rollouts),
                            work.spans_ranks(),
                            sorted.first_own,
                            own,
                            sorted.fingerprint};
    work.for_each(rollouts, mark_groups{sorted.values, table});
    return table;
  }

 private:
  static row_number_over ids_of(row_number_over ids) { return ids; }
  static auto ids_of(const auto& ids) { return as_strided(ids); }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
