// The kernels that merge lists of values, within a rank and across ranks.
#pragma once

#include <calibrant/core/math.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

template <class T>
struct load_partial {
  const T* partials;
  index_t per_list;

  CALIBRANT_HOST_DEVICE T operator()(index_t which, index_t item) const {
    return partials[which * per_list + item];
  }
};

template <class T, class Load>
struct merge_chunk {
  Load load;
  index_t items;
  index_t chunks;
  T* merged;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t task) const {
    const index_t step = divide_up(items, chunks);
    const index_t begin = task % chunks * step;
    const T total = team.template merge_range<T>(begin, math::min(begin + step, items),
                                                 [&](index_t i) { return load(task / chunks, i); });
    team.once([&] { merged[task] = total; });
  }
};

/// `lists` values from each rank, one rank after another.
template <class T>
struct merge_ranks {
  const T* gathered;
  index_t lists;
  index_t count;
  T* merged;

  CALIBRANT_HOST_DEVICE void operator()(index_t which) const {
    T total = gathered[which];
    for (index_t at = which + lists; at < count; at += lists) total.merge(gathered[at]);
    merged[which] = total;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
