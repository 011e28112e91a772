// From the ids of nodes to the row numbers of `column::parent`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <tuple>
#include <vector>

#include <calibrant/detail/host/host_data.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::tree {

/// An id is 0 or above, and unique in its group. A parent of −1 marks a top-level node.
template <class Groups, class Ids, class Parents>
std::vector<index_t> parent_rows(const Groups& groups, const Ids& ids, const Parents& parents) {
  const auto group = detail::read_ids("groups", groups);
  const auto id = detail::read_ids("id", ids);
  std::vector<index_t> rows = detail::read_ids("parent", parents);
  detail::check_count("id", id.size(), "groups", group.size());
  detail::check_count("parent", rows.size(), "groups", group.size());

  std::vector<std::tuple<index_t, index_t, std::size_t>> sorted(id.size());
  for (std::size_t row = 0; row < id.size(); ++row) sorted[row] = {group[row], id[row], row};
  std::sort(sorted.begin(), sorted.end());
  const auto first_with = [&](index_t in, index_t wanted) -> index_t {
    const auto found =
        std::lower_bound(sorted.begin(), sorted.end(), std::tuple(in, wanted, std::size_t{0}));
    const bool exists =
        found != sorted.end() && std::get<0>(*found) == in && std::get<1>(*found) == wanted;
    return exists ? static_cast<index_t>(std::get<2>(*found)) : -1;
  };
  for (std::size_t row = 0; row < id.size(); ++row) {
    if (id[row] < 0) detail::refuse("id", row, "is negative");
    if (first_with(group[row], id[row]) != static_cast<index_t>(row))
      detail::refuse("id", row, "is repeated in its group");
  }
  for (std::size_t row = 0; row < id.size(); ++row) {
    if (rows[row] == -1) continue;
    rows[row] = first_with(group[row], rows[row]);
    if (rows[row] < 0)
      detail::refuse("parent", row, "is missing: no node of its group has that id");
  }
  return rows;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::tree
