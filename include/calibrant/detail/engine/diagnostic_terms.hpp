// Where kernels leave the terms of a diagnostic, until the call adds them up.
#pragma once

#include <atomic>
#include <string>

#include <calibrant/core/math.hpp>
#include <calibrant/core/result.hpp>
#include <calibrant/detail/base/meta.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Where a diagnostic's terms lie: `count` records of `stride` doubles.
struct diagnostic_terms {
  const double* records;
  index_t count;
  int stride;
  int sum_at;
  int count_at;
};

/// Where a kernel leaves each item's part of a diagnostic. It must set every item.
struct mean_terms {
  double* records;

  CALIBRANT_HOST_DEVICE void set(index_t item, double value, bool counted = true) const {
    set_sum(item, counted ? value : 0, counted ? 1 : 0);
  }

  CALIBRANT_HOST_DEVICE void set_sum(index_t item, double sum, double count) const {
    records[2 * item] = sum;
    records[2 * item + 1] = count;
  }
};

/// Joins two texts into a name that is never freed. Only its first use allocates.
__attribute__((cold, noinline)) inline const char* lasting_name(std::string_view head,
                                                                std::string_view tail) {
  struct entry {
    std::string text;
    entry* next;
  };
  static std::atomic<entry*> known;
  for (const entry* each = known; each != nullptr; each = each->next) {
    const std::string_view text = each->text;
    if (text.starts_with(head) && text.substr(head.size()) == tail) return each->text.c_str();
  }
  auto* const added = new entry{message(head, tail), known};
  while (!known.compare_exchange_weak(added->next, added)) {
  }
  return added->text.c_str();
}

/// An item is a run of terms, so that additions need not wait for each other.
struct load_diagnostic_terms {
  static constexpr index_t run = 8;

  array<diagnostic_terms, diagnostics::capacity> stats;

  CALIBRANT_HOST_DEVICE summands<2> operator()(index_t entry, index_t item) const {
    const diagnostic_terms& terms = stats[static_cast<int>(entry)];
    summands<2> total;
    for (index_t i = item * run; i < math::min((item + 1) * run, terms.count); ++i) {
      const double* const record = terms.records + i * terms.stride;
      total.merge({record[terms.sum_at], record[terms.count_at]});
    }
    return total;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
