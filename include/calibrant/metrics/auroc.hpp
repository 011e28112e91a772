// How well predictions rank right rollouts above wrong ones.
#pragma once

#include <cstdint>

#include <calibrant/detail/engine/measure.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

/// Sorted, each group is three runs: its wrong rollouts, its right ones, and those left out.
struct ranked_rollout {
  index_t run;
  /// An integer that orders as the prediction does, so that even unwritten memory sorts safely.
  std::int64_t rank;
};

struct rank_order {
  CALIBRANT_HOST_DEVICE bool operator()(const ranked_rollout& a, const ranked_rollout& b) const {
    return a.run != b.run ? a.run < b.run : a.rank < b.rank;
  }
};

struct rank_rollout {
  labelled_predictions data;
  /// Null puts all in one group.
  const index_t* group_of;
  ranked_rollout* ranked;
  check binary;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const double label = data.labels[row];
    if (label != 0 && label != 1 && !math::is_missing(label)) binary.report(row);
    const auto size = bit_cast<std::int64_t>(math::abs(data.predictions[row]));
    const index_t run = !data.counts(row) ? 2 : label == 0 ? 0 : 1;
    ranked[row] = {3 * (group_of == nullptr ? 0 : group_of[row]) + run,
                   data.predictions[row] < 0 ? -size : size};
  }
};

/// Each right rollout adds its share of its group's area.
struct add_area {
  const ranked_rollout* ranked;
  index_t count;
  mean_terms area;

  [[nodiscard]] CALIBRANT_HOST_DEVICE index_t before(index_t run,
                                                     std::int64_t rank = INT64_MIN) const {
    return math::first_where(0, count, [&](index_t i) {
      return !rank_order{}(ranked[i], {run, rank});
    });
  }

  CALIBRANT_HOST_DEVICE void operator()(index_t i) const {
    const ranked_rollout own = ranked[i];
    area.set(i, 0, false);
    if (own.run % 3 != 1) return;
    const index_t wrong = before(own.run - 1);
    const index_t right = before(own.run);
    if (wrong == right) return;
    const index_t twice_beaten =
        before(own.run - 1, own.rank) + before(own.run - 1, own.rank + 1) - 2 * wrong;
    const double pairs =
        static_cast<double>(right - wrong) * static_cast<double>(before(own.run + 1) - right);
    area.set_sum(i, static_cast<double>(twice_beaten) / (2 * pairs), i == right ? 1 : 0);
  }
};

void add_auroc(auto& work, const char* name, labelled_predictions data, const index_t* group_of) {
  if (work.spans_ranks()) fail("AUROC cannot be taken across ranks; gather its columns first");
  const index_t count = work.rollouts();
  auto* const ranked = work.template scratch<ranked_rollout>(count);
  work.for_each(count, rank_rollout{data, group_of, ranked,
                                    work.add_check({"label", "is not 0, 1 or missing"})});
  work.sort(ranked, count, rank_order{});
  work.for_each(count, add_area{ranked, count, work.add_mean(name, count)}, 64);
}

}  // namespace detail

namespace metrics {

/// Reports `auroc` of `column::prediction` for 0/1 `column::label`, with ties as ½. If the batch
/// has groups, also `group_auroc`: the plain mean over the groups that have both labels.
struct auroc {
  /// The measures are the result's diagnostics.
  template <back_end Backend, class Batch>
  result<Backend> operator()(Backend& on, const Batch& data) const {
    return detail::measure<detail::labelled_predictions::reads>(on, data, [](auto& work) {
      const auto loaded = detail::labelled_predictions::load(work);
      detail::add_auroc(work, "auroc", loaded, nullptr);
      if (work.has_groups())
        detail::add_auroc(work, "group_auroc", loaded, work.groups().group_start);
    });
  }
};

}  // namespace metrics
}  // namespace calibrant::inline CALIBRANT_RELEASE
