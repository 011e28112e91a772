// Which rollouts share a prompt: worked out once, and reused by every call on the batch.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <string_view>
#include <vector>

#include <calibrant/core/adapter.hpp>
#include <calibrant/engine/call.hpp>

namespace calibrant {

/// Groups of `size` adjacent rollouts each.
struct fixed_groups {
  index_t rollouts;
  index_t size;
};

namespace detail {

/// Rollouts take seats in the order of their ids, and a group is known by its first seat.
/// So nothing depends on the number of groups, which on a GPU the host does not know.
struct group_table {
  index_t rollouts = 0;
  index_t* row_at = nullptr;
  /// By seat: one past the group's last seat at its first, and 0 at the others.
  index_t* group_end = nullptr;
  /// By row.
  index_t* first_seat = nullptr;
  /// By seat: whether the row goes on with the episode of the seat before.
  bool* continues = nullptr;
  /// If it spans ranks, the rows above are all ranks' in their order, and these are this rank's.
  bool spans_ranks = false;
  index_t first_own = 0;
  index_t own_rollouts = 0;
};

struct row_number_over {
  index_t divisor;
};

struct seat_key {
  index_t group;
  index_t episode;
  index_t row;
};

struct seat_order {
  CALIBRANT_HOST_DEVICE bool operator()(const seat_key& a, const seat_key& b) const {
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
struct make_seat_key {
  Groups groups;
  Episodes episodes;
  index_t first_own;
  seat_key* keys;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    keys[row] = {id_at(groups, row, first_own), id_at(episodes, row, first_own), first_own + row};
  }
};

struct mark_groups {
  const seat_key* keys;
  group_table table;

  CALIBRANT_HOST_DEVICE void operator()(index_t seat) const {
    const seat_key own = keys[seat];
    const bool leads = seat == 0 || keys[seat - 1].group != own.group;
    table.row_at[seat] = own.row;
    table.continues[seat] = !leads && keys[seat - 1].episode == own.episode;
    index_t end = leads ? seat : 0;
    for (; leads && end < table.rollouts && keys[end].group == own.group; ++end) {
      table.first_seat[keys[end].row] = seat;
    }
    table.group_end[seat] = end;
  }
};

}  // namespace detail

/// Numbers string ids for `group_index`: equal strings get equal numbers.
template <class Strings>
std::vector<index_t> number_ids(const Strings& ids) {
  std::vector<std::string_view> sorted(std::begin(ids), std::end(ids));
  std::sort(sorted.begin(), sorted.end());
  std::vector<index_t> numbers;
  numbers.reserve(sorted.size());
  for (const auto& id : ids) {
    numbers.push_back(std::lower_bound(sorted.begin(), sorted.end(), std::string_view(id)) -
                      sorted.begin());
  }
  return numbers;
}

/// Built from integer ids, one a rollout, in any order. It keeps no reference to them.
template <detail::backend_type Backend>
class group_index {
 public:
  /// Takes what `assign` takes.
  template <class... Ids>
  explicit group_index(Backend& on, Ids&&... ids) {
    assign(on, std::forward<Ids>(ids)...);
  }

  // Batches point at their index.
  group_index(const group_index&) = delete;
  group_index& operator=(const group_index&) = delete;
  ~group_index() = default;

  /// Indexes another batch, and allocates only if it has more rollouts than any before.
  template <detail::adaptable Ids>
  void assign(Backend& on, const Ids& groups) {
    const auto ids = id_view(groups, "groups");
    build(on, ids.size(), detail::as_strided(ids), detail::row_number_over{1});
  }

  /// Rows of a group with the same episode id are one rollout: they count once in its statistics.
  template <detail::adaptable Ids, detail::adaptable EpisodeIds>
  void assign(Backend& on, const Ids& groups, const EpisodeIds& episodes) {
    const auto ids = id_view(groups, "groups");
    const auto episode_ids = id_view(episodes, "episodes");
    detail::check_shape("episodes", episode_ids.shape(), ids.shape(), "like groups");
    build(on, ids.size(), detail::as_strided(ids), detail::as_strided(episode_ids));
  }

  void assign(Backend& on, fixed_groups groups) {
    if (groups.size < 1 || groups.rollouts < 0) {
      detail::fail(groups.rollouts, " rollouts do not divide into groups of ", groups.size);
    }
    build(on, groups.rollouts, detail::row_number_over{groups.size}, detail::row_number_over{1});
  }

  [[nodiscard]] index_t rollouts() const { return table_.own_rollouts; }

 private:
  friend detail::access;

  template <class Ids>
  static auto id_view(const Ids& ids, const char* name) {
    const auto array = detail::as_input(ids);
    static_assert(std::integral<detail::element_of<decltype(array)>>,
                  "calibrant: group ids must be integers; pass strings through number_ids");
    static_assert(std::is_same_v<typename decltype(array)::space, typename Backend::space>,
                  "calibrant: the group ids are not in this back end's memory space");
    detail::check_shape(name, array.shape(), {array.size()}, "one id for each rollout");
    return array;
  }

  template <class Groups, class Episodes>
  void build(Backend& on, index_t own, Groups groups, Episodes episodes) {
    detail::call<Backend> work(on);
    auto* const keys = work.template scratch<detail::seat_key>(own);
    detail::gathered<detail::seat_key> seats{keys, own, 0};
    // Across ranks, the first turn finds this rank's first row.
    for (int turns = work.spans_ranks() ? 2 : 1; turns > 0; --turns) {
      work.for_each(
          own, detail::make_seat_key<Groups, Episodes>{groups, episodes, seats.first_own, keys});
      if (work.spans_ranks()) seats = work.gather(keys, own);
    }
    const index_t rollouts = seats.count;
    if constexpr (std::is_same_v<Groups, detail::row_number_over>) {
      if (rollouts % groups.divisor != 0)
        detail::fail(rollouts, " rollouts do not divide into groups of ", groups.divisor);
    } else {
      work.sort(seats.values, rollouts, detail::seat_order{});
    }

    const auto bytes = static_cast<std::size_t>(rollouts) * (3 * sizeof(index_t) + sizeof(bool));
    if (memory_.size() < bytes) memory_ = detail::access::runtime(on).make_buffer(bytes);
    auto* const words = reinterpret_cast<index_t*>(memory_.data());
    table_ = {rollouts,
              words,
              words + rollouts,
              words + 2 * rollouts,
              reinterpret_cast<bool*>(words + 3 * rollouts),
              work.spans_ranks(),
              seats.first_own,
              own};
    work.for_each(rollouts, detail::mark_groups{seats.values, table_});
  }

  typename Backend::runtime_type::buffer memory_;
  detail::group_table table_;
};

}  // namespace calibrant
