// The rows of each group, for work on the host.
#pragma once

#include <cstddef>
#include <unordered_map>
#include <vector>

#include <calibrant/config.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// The positions at which each id occurs, with the ids in the order of their first.
inline std::vector<std::vector<std::size_t>> group_members(const std::vector<index_t>& ids) {
  std::unordered_map<index_t, std::size_t> numbers;
  std::vector<std::vector<std::size_t>> members;
  for (std::size_t row = 0; row < ids.size(); ++row) {
    const auto [entry, is_new] = numbers.try_emplace(ids[row], members.size());
    if (is_new) members.emplace_back();
    members[entry->second].push_back(row);
  }
  return members;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
