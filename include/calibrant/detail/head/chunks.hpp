// Which rows of a batch go through the head, and which of them together. Python's head follows
// the same plans, in a loop of its own that drives PyTorch's products, streams and collectives.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include <calibrant/core/math.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Numbers of a batch's rows, in row-major order.
using row_list = std::span<const index_t>;

/// The default chunk size. It depends on the whole vocabulary, so that unequal shards agree on it.
///
/// Several chunks may need a sum of their gradients that one does not, which takes the memory of
/// `spared` rows of logits. All `rows` then go in one chunk if that holds no more.
inline index_t rows_per_chunk(bool on_gpu, index_t logit_bytes, index_t vocabulary,
                              index_t rows = 0, index_t spared = 0) {
  const index_t most =
      math::max<index_t>((on_gpu ? 1'280'000'000 : 320'000'000) / logit_bytes / vocabulary, 1);
  return rows > most && rows <= divide_up(rows, divide_up(rows, most)) + spared ? rows : most;
}

/// Cuts the rows into the fewest chunks of at most `most` rows, whose sizes differ by at most 1.
inline std::vector<row_list> even_chunks(row_list rows, index_t most) {
  std::vector<row_list> chunks;
  for (auto left = static_cast<std::size_t>(divide_up(std::ssize(rows), most)); left > 0; --left) {
    chunks.push_back(rows.first((rows.size() + left - 1) / left));
    rows = rows.subspan(chunks.back().size());
  }
  return chunks;
}

/// Runs of whole rollouts. Only a single rollout can be longer than `most`. `offsets` are each
/// rollout's first row, and then the number of rows.
inline std::vector<row_list> whole_rollouts(row_list rows, const std::vector<index_t>& offsets,
                                            index_t most) {
  std::vector<row_list> runs;
  while (!rows.empty()) {
    auto end = rows.end();
    if (std::ssize(rows) > most) {
      const auto after = std::upper_bound(offsets.begin(), offsets.end(), rows.begin()[most]);
      end = std::lower_bound(rows.begin(), rows.end(), after[-1] > rows[0] ? after[-1] : after[0]);
    }
    runs.emplace_back(rows.begin(), end);
    rows = rows.subspan(runs.back().size());
  }
  return runs;
}

/// Runs of chunks, whose slopes depend on no log-prob outside the run. `offsets` are those of the
/// rollouts if a loss couples their tokens, and else empty.
inline std::vector<std::vector<row_list>> plan_runs(row_list rows,
                                                    const std::vector<index_t>& offsets,
                                                    index_t most) {
  std::vector<std::vector<row_list>> runs;
  for (const row_list run :
       offsets.empty() ? even_chunks(rows, most) : whole_rollouts(rows, offsets, most))
    runs.push_back(even_chunks(run, most));
  return runs;
}

/// The unmasked rows of the rollouts in which one has an advantage, by row or by rollout.
inline std::vector<index_t> with_advantage(row_list rows, const std::vector<index_t>& offsets,
                                           std::span<const double> advantages, bool by_row) {
  std::vector<index_t> kept;
  for (std::size_t rollout = 0; rollout + 1 < offsets.size(); ++rollout) {
    const row_list own(rows.begin(),
                       std::lower_bound(rows.begin(), rows.end(), offsets[rollout + 1]));
    const auto counts = [&](index_t row) {
      return advantages[by_row ? static_cast<std::size_t>(row) : rollout] != 0;
    };
    if (std::any_of(own.begin(), own.end(), counts))
      kept.insert(kept.end(), own.begin(), own.end());
    rows = rows.subspan(own.size());
  }
  return kept;
}

/// What the backward products of a chunk need to know of its rows' slopes.
struct backward_plan {
  /// How many rows have a slope. They come first once each of `holes` has taken its `fillers` row.
  index_t live = 0;
  std::vector<index_t> holes;
  std::vector<index_t> fillers;
  /// A power of 2 for the slopes, without which a logit's gradient would underflow float16.
  double loss_scale = 1;
};

/// `sizes` has the sum of the sizes of each row's slopes, and `gain` is the most that a logit moves
/// its row's result.
inline backward_plan plan_backward(std::span<const double> sizes, double gain, bool in_float16) {
  backward_plan plan;
  double largest = 0;
  for (const double size : sizes) {
    plan.live += size != 0 ? 1 : 0;
    largest = math::max(largest, gain * size);
  }
  for (index_t row = 0; row < std::ssize(sizes); ++row) {
    const bool live = sizes[static_cast<std::size_t>(row)] != 0;
    if (live != (row < plan.live)) (live ? plan.fillers : plan.holes).push_back(row);
  }
  if (in_float16 && largest > 0 && math::is_finite(largest))
    plan.loss_scale = std::ldexp(1.0, math::clamp(6 - std::ilogb(largest), -64, 64));
  return plan;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
