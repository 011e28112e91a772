// Splits rollouts by prompt. Rollouts of one prompt resemble each other, so a scorer that has seen
// some of them looks better on the rest than it is.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include <calibrant/detail/base/random.hpp>
#include <calibrant/detail/host/host_data.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::fit {

/// For each rollout, whether its prompt is among a random `share` of the prompts. Each part gets at
/// least one. The choice depends on the seed and the set of ids, and not on their order.
template <class Ids>
std::vector<bool> split_by_prompt(const Ids& groups, double share = 0.5, std::uint64_t seed = 0) {
  check_setting("the share of prompts", share, accepts::open_unit);
  std::vector<std::uint64_t> draws;
  for (const index_t id : detail::read_ids("groups", groups)) {
    draws.push_back(detail::draw(seed, id));
  }
  std::vector<std::uint64_t> sorted = draws;
  std::sort(sorted.begin(), sorted.end());
  sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
  if (sorted.size() < 2) {
    detail::fail("a split by prompt needs at least 2 prompts, but there are ", sorted.size());
  }
  const auto wanted =
      static_cast<std::size_t>(std::lround(share * static_cast<double>(sorted.size())));
  const std::uint64_t limit = sorted[std::clamp<std::size_t>(wanted, 1, sorted.size() - 1)];
  std::vector<bool> chosen(draws.size());
  for (std::size_t row = 0; row < draws.size(); ++row) chosen[row] = draws[row] < limit;
  return chosen;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::fit
