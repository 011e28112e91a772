// Which rows of a batch go through the head, and which of them together.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include <calibrant/core/math.hpp>

namespace calibrant::detail {

/// Numbers of a batch's rows, in row-major order.
using row_list = std::span<const index_t>;

/// As few as fit, and of one size.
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

/// The unmasked rows of the rollouts in which one has an advantage, by row or by rollout.
inline std::vector<index_t> with_advantage(row_list rows, const std::vector<index_t>& offsets,
                                           const std::vector<double>& advantages, bool by_row) {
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

}  // namespace calibrant::detail
