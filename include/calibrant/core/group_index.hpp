// Which rollouts share a prompt: worked out once, and reused by every call on the batch.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <string_view>
#include <vector>

#include <calibrant/core/adapter.hpp>
#include <calibrant/core/result.hpp>
#include <calibrant/detail/base/access.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// Groups of `size` adjacent rollouts each.
struct fixed_groups {
  /// The number of rollouts in the batch.
  index_t rollouts;
  /// The number in each group. A remainder is an error.
  index_t size;
};

namespace detail {

/// Rows have positions in the order of their ids, and a group is known by its first position.
/// So nothing depends on the number of groups, which on a GPU the host does not know.
struct group_table {
  index_t rollouts = 0;
  index_t* row_at = nullptr;
  /// By position: one past the group's last position at its first, and 0 at the others.
  index_t* group_end = nullptr;
  /// By row.
  index_t* group_start = nullptr;
  /// By position: whether the row goes on with the episode of the position before.
  bool* continues = nullptr;
  /// If it spans ranks, the rows above are all ranks' in their order, and these are this rank's.
  bool spans_ranks = false;
  index_t first_own = 0;
  index_t own_rollouts = 0;
  /// A hash of all ranks' ids if it spans ranks, and else 0.
  std::size_t fingerprint = 0;
  /// The size of `fixed_groups`, and else 0.
  index_t fixed_size = 0;
};

struct mark_fixed_groups {
  group_table table;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const index_t start = row - row % table.fixed_size;
    table.row_at[row] = row;
    table.group_end[row] = row == start ? start + table.fixed_size : 0;
    table.group_start[row] = start;
    table.continues[row] = false;
  }
};

/// A table that lasts for one call, in its scratch memory.
group_table fixed_table(auto& work, fixed_groups groups) {
  const group_table table{.rollouts = groups.rollouts,
                          .row_at = work.template scratch<index_t>(groups.rollouts),
                          .group_end = work.template scratch<index_t>(groups.rollouts),
                          .group_start = work.template scratch<index_t>(groups.rollouts),
                          .continues = work.template scratch<bool>(groups.rollouts),
                          .own_rollouts = groups.rollouts,
                          .fixed_size = groups.size};
  work.for_each(groups.rollouts, mark_fixed_groups{table});
  return table;
}

struct row_number_over {
  index_t divisor;
};

/// Builds the table. Every back end brings the definition.
template <class Backend>
struct group_sort;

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
template <back_end Backend>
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
  template <class Ids>
  void assign(Backend& on, const Ids& groups) {
    build(on, [&] {
      const auto ids = id_view(groups, "groups");
      return sort::run(on, ids.size(), ids, detail::row_number_over{1}, memory_);
    });
  }

  /// Rows of a group with the same episode id are one rollout: they count once in its statistics.
  template <class Ids, class EpisodeIds>
  void assign(Backend& on, const Ids& groups, const EpisodeIds& episodes) {
    build(on, [&] {
      const auto ids = id_view(groups, "groups");
      const auto episode_ids = id_view(episodes, "episodes");
      detail::check_shape("episodes", episode_ids.shape(), ids.shape(), "like groups");
      return sort::run(on, ids.size(), ids, episode_ids, memory_);
    });
  }

  /// Indexes a batch whose groups are adjacent and of one size.
  void assign(Backend& on, fixed_groups groups) {
    build(on, [&] {
      if (groups.size < 1 || groups.rollouts < 0) {
        detail::fail(groups.rollouts, " rollouts do not divide into groups of ", groups.size);
      }
      return sort::run(on, groups.rollouts, detail::row_number_over{groups.size},
                       detail::row_number_over{1}, memory_);
    });
    table_.fixed_size = groups.size;
  }

  /// How many rows it indexes on this rank.
  [[nodiscard]] index_t rollouts() const { return table_.own_rollouts; }

 private:
  friend detail::access;
  using sort = detail::group_sort<Backend>;

  template <class Ids>
  static auto id_view(const Ids& ids, const char* name) {
    auto array = detail::hold_input(ids);
    static_assert(std::integral<detail::element_of<decltype(array)>> ||
                      !(detail::adaptable<Ids> || detail::has_family<Ids>),
                  "calibrant: group ids must be integers; pass strings through number_ids");
    static_assert(std::is_same_v<typename decltype(array)::space, typename Backend::space>,
                  "calibrant: the group ids are not in this back end's memory space");
    detail::check_shape(name, array.shape(), {array.size()}, "one id for each rollout");
    return array;
  }

  void build(Backend& on, const auto& make_table) {
    table_ = detail::jointly(detail::access::runtime(on).joined, make_table);
  }

  /// The last holds the table. Queued work or a captured graph may still point at the others.
  std::vector<typename Backend::runtime_type::buffer> memory_;
  detail::group_table table_;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
