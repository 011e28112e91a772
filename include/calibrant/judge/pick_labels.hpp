// Draws the same number of rollouts to label from each group.
#pragma once

#include <cstdint>
#include <utility>

#include <calibrant/detail/base/random.hpp>
#include <calibrant/detail/engine/measure.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

CALIBRANT_DETAIL_OUTPUT(picked, per_rollout);

/// Knuth's selection sampling: each episode is taken with probability wanted / left.
struct pick_in_group {
  group_table table;
  index_t per_group;
  std::uint64_t seed;
  double* flags;

  CALIBRANT_HOST_DEVICE void operator()(index_t first) const {
    const index_t end = table.group_end[first];
    std::uint64_t left = 0;
    for (index_t position = first; position < end; ++position)
      left += table.continues[position] ? 0U : 1U;
    auto wanted = static_cast<std::uint64_t>(per_group);
    bool taken = false;
    for (index_t position = first; position < end; ++position) {
      if (!table.continues[position]) {
        taken = draw(seed, table.row_at[position]) % left-- < wanted;
        wanted -= taken ? 1U : 0U;
      }
      flags[table.row_at[position]] = taken ? 1 : 0;
    }
  }
};

}  // namespace detail

namespace judge {

/// Every rollout of a group has the same chance.
struct pick_labels {
  /// How many to label in each group.
  index_t per_group = 2;
  /// Change it at every step, or the same positions are picked each time.
  std::uint64_t seed = 0;

  /// Fills `picked` with 1 for `per_group` rollouts of each group, uniformly, and 0 for the others.
  template <back_end Backend, class Picked>
  result<Backend> operator()(Backend& on, const group_index<Backend>& groups,
                             Picked&& picked) const {
    check_setting("pick_labels::per_group", static_cast<double>(per_group), accepts::non_negative);
    const auto pick = [this](auto& work) {
      auto* const flags = work.template scratch<double>(work.rollouts());
      work.for_each(work.rollouts(), detail::pick_in_group{work.groups(), per_group, seed, flags});
      detail::store_rollouts<detail::name_of<detail::picked>, false>(work, flags);
    };
    return detail::measure<detail::list<>>(on, batch(groups), pick,
                                           detail::picked = std::forward<Picked>(picked));
  }
};

}  // namespace judge
}  // namespace calibrant::inline CALIBRANT_RELEASE
