// A file's groups on the back end.
#pragma once

#include <calibrant/backend/cpu.hpp>
#include <calibrant/core/group_index.hpp>

#include "rollout_file.hpp"

namespace advantages {

inline calibrant::group_index<calibrant::backend::cpu> index_groups(
    calibrant::backend::cpu& on, const rollout_file& file, const std::vector<std::int64_t>& ids) {
  using calibrant::group_index;
  return file.joins_episodes ? group_index(on, ids, file.episodes()) : group_index(on, ids);
}

}  // namespace advantages
