// Drops the groups that can teach nothing.
#pragma once

#include <calibrant/core/group.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::filter {

/// Keeps a group if two of its rewards differ. Published (DAPO: Yu et al., arXiv 2503.14476).
struct rewards_differ {
  CALIBRANT_HOST_DEVICE static bool keep(const reward_group& rewards) { return !rewards.flat(); }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::filter
