// The GPU's sort. CUB's merge sort has a race in CUDA 13.0, and its radix sort would take a pass
// for each byte of these wide keys.
// Like the GPU's other algorithms it is our own, which fixes their order of summation, and lets
// them run on a mock of the runtime.
#pragma once

#include <utility>

#include <calibrant/core/math.hpp>
#include <calibrant/detail/base/fault.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Merges sorted runs, `ways` at a time. Each key finds its own place, by searching the other runs.
template <class Key, class Less>
struct merge_runs {
  static constexpr int ways = 4;

  const Key* keys;
  Key* merged;
  index_t count;
  index_t run;
  Less less;

  CALIBRANT_HOST_DEVICE void operator()(index_t i) const {
    const Key own = keys[i];
    const index_t first = i - i % (ways * run);
    index_t place = first;
    for (index_t begin = first; begin < count && begin < first + ways * run; begin += run) {
      const index_t end = begin + run < count ? begin + run : count;
      // Equal keys keep their order, so no two take one place.
      const auto follows = [&](index_t k) {
        return k < i ? less(own, keys[k]) : !less(keys[k], own);
      };
      place += (begin <= i && i < end ? i : math::first_where(begin, end, follows)) - begin;
    }
    merged[place] = own;
  }
};

template <class Runtime, class Key, class Less>
void merge_sort(Runtime& runtime, launch_guard entry, Key* keys, index_t count, const Less& less) {
  Key* from = keys;
  auto* to = static_cast<Key*>(runtime.scratch(static_cast<std::size_t>(count) * sizeof(Key)));
  for (index_t run = 1; run < count || from != keys; run *= merge_runs<Key, Less>::ways) {
    runtime.launch(count, 1, entry, merge_runs<Key, Less>{from, to, count, run, less});
    std::swap(from, to);
  }
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
