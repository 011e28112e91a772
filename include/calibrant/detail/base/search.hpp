// Binary search for host and device.
#pragma once

#include <calibrant/config.hpp>

namespace calibrant::detail {

/// The first index from `begin` at which `holds`, or `end`. Once it holds, it must go on holding.
template <class Predicate>
CALIBRANT_HOST_DEVICE index_t first_where(index_t begin, index_t end, const Predicate& holds) {
  while (begin < end) {
    const index_t middle = begin + (end - begin) / 2;
    if (holds(middle)) {
      end = middle;
    } else {
      begin = middle + 1;
    }
  }
  return begin;
}

}  // namespace calibrant::detail
