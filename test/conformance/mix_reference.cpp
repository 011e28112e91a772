#include "mix_reference.hpp"

#include <algorithm>
#include <cmath>

namespace conformance::reference {

const rollouts& calibration_rows() {
  static const rollouts rows = make_sample(9, 120, 2);
  return rows;
}

numbers each_row(const rollouts& rows, const std::function<double(std::size_t)>& formula) {
  numbers values(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) values[i] = formula(i);
  return values;
}

table each_place(const rollouts& rows,
                 const std::function<double(std::size_t, std::size_t)>& formula) {
  return each_token(rows, [&](const rollout& row, std::size_t t) {
    return formula(static_cast<std::size_t>(&row - rows.data()), t);
  });
}

numbers row_sums(const rollouts& rows, const table& values, rollout::list rollout::*mask,
                 bool skips) {
  return each_row(rows, [&](std::size_t i) {
    long double sum = NAN;
    for (std::size_t t = 0; t < values[i].size(); ++t) {
      if ((rows[i].*mask)[t] == 0 || (skips && std::isnan(values[i][t]))) continue;
      if (std::isnan(values[i][t])) return values[i][t];
      sum = (std::isnan(sum) ? 0 : sum) + values[i][t];
    }
    return static_cast<double>(sum);
  });
}

numbers row_means(const rollouts& rows, const table& values, rollout::list rollout::*mask) {
  table ones = values;
  for (numbers& row : ones) {
    for (double& value : row) value = 0 * value + 1;
  }
  const numbers sums = row_sums(rows, values, mask, true);
  const numbers counts = row_sums(rows, ones, mask, true);
  return each_row(rows, [&](std::size_t i) { return sums[i] / counts[i]; });
}

table paid(const rollouts& rows, const numbers& rewards) {
  table values = each_place(rows, [&](std::size_t i, std::size_t) { return 0 * rewards[i]; });
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::size_t end = rows[i].mask.size();
    while (end > 0 && rows[i].mask[end - 1] == 0) --end;
    if (end > 0) values[i][end - 1] = rewards[i];
  }
  return values;
}

table only_rows(const rollouts& rows, const table& values, const numbers& marks) {
  return each_place(
      rows, [&](std::size_t i, std::size_t t) { return std::isnan(marks[i]) ? 0 : values[i][t]; });
}

table returns_of(const rollouts& rows, const numbers& rewards, double gamma) {
  return only_rows(rows, discounted(rows, paid(rows, rewards), gamma), rewards);
}

numbers agreement(const rollouts& rows, const numbers& signal, const numbers& verdicts) {
  return each_row(rows, [&](std::size_t own) {
    double pairs = 0;
    double right = 0;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      for (std::size_t j = 0; j < rows.size() && rows[i].group == rows[own].group; ++j) {
        if (rows[j].group != rows[own].group || !(verdicts[i] > verdicts[j]) ||
            std::isnan(signal[i] + signal[j]))
          continue;
        pairs += 1;
        right += signal[i] == signal[j] ? 0 : std::copysign(1.0, signal[i] - signal[j]);
      }
    }
    return pairs == 0 ? 1 : std::max(right / pairs, 0.0);
  });
}

numbers trust(const rollouts& rows, const numbers& signal) {
  const numbers ranks = agreement(rows, signal, rewards(rows));
  return each_row(rows, [&](std::size_t i) { return rows[i].pass_rate * ranks[i]; });
}

numbers trusted(const rollouts& rows, const numbers& rewards) {
  const numbers t = trust(rows, rewards);
  return each_row(rows, [&](std::size_t i) { return t[i] * rewards[i]; });
}

bounds trusted(const rollouts& rows, const bounds& intervals) {
  const numbers t = trust(rows, midpoints(intervals));
  return {each_row(rows, [&](std::size_t i) { return t[i] * intervals.lower[i]; }),
          each_row(rows, [&](std::size_t i) { return t[i] * intervals.upper[i] + (1 - t[i]); })};
}

bounds judged_bounds(const rollouts& rows) {
  return {column_of(rows, &rollout::lower), column_of(rows, &rollout::upper)};
}

bounds points(const numbers& values) {
  return {values, values};
}

bounds around(const rollouts& rows, const numbers& rewards, double alpha) {
  const numbers within =
      each_row(rows, [&](std::size_t i) { return std::clamp(rewards[i], 0.0, 1.0); });
  return conformal(rows, within, calibration_rows(), alpha, HUGE_VAL);
}

bounds widened(const rollouts& rows, const bounds& intervals, double alpha) {
  numbers scores;
  for (const rollout& row : calibration_rows()) {
    if (!std::isnan(row.lower + row.label))
      scores.push_back(std::max(row.lower - row.label, row.label - row.upper));
  }
  std::ranges::sort(scores);
  bounds made = intervals;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (std::isnan(made.lower[i])) continue;
    // Each score weighs 1, and the query's weight lies at infinity.
    const auto rank = static_cast<std::size_t>(
        std::ceil((1 - alpha) * (static_cast<double>(scores.size()) + rows[i].weight)));
    const double cutoff = rank <= scores.size() ? scores[rank - 1] : HUGE_VAL;
    made.lower[i] = std::max(made.lower[i] - cutoff, 0.0);
    made.upper[i] = std::min(made.upper[i] + cutoff, 1.0);
    if (made.lower[i] > made.upper[i])
      made.lower[i] = made.upper[i] = (intervals.lower[i] + intervals.upper[i]) / 2;
  }
  return with_labels(rows, made);
}

}  // namespace conformance::reference
