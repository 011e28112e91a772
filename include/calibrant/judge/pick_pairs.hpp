// Plans which rollouts a judge compares, for fit::bradley_terry.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <calibrant/detail/base/random.hpp>
#include <calibrant/detail/host/group_members.hpp>
#include <calibrant/detail/host/host_data.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::judge {

/// Comparisons, as numbers of rows.
struct pairs {
  /// The rollout that each shows first.
  std::vector<index_t> first;
  /// The rollout that each shows second.
  std::vector<index_t> second;
};

/// Puts each group in a ring, in a random order, and compares each rollout with the next. So G
/// rollouts take G verdicts, and each is shown once in each place. A lone rollout gets none.
/// For more verdicts, join the plans of several seeds.
template <class Ids>
pairs pick_pairs(const Ids& groups, std::uint64_t seed = 0) {
  const auto drawn = [seed](std::size_t row) {
    return detail::draw(seed, static_cast<index_t>(row));
  };
  pairs picked;
  for (auto& ring : detail::group_members(detail::read_ids("groups", groups))) {
    if (ring.size() < 2) continue;
    std::ranges::sort(ring, {}, drawn);
    for (std::size_t k = 0; k < ring.size(); ++k) {
      picked.first.push_back(static_cast<index_t>(ring[k]));
      picked.second.push_back(static_cast<index_t>(ring[(k + 1) % ring.size()]));
    }
  }
  return picked;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::judge
