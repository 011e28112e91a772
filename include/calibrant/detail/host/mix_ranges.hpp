// The ranges to which a mix clips its signals and its labels, so that no outlier decides the fit.
#pragma once

#include <calibrant/core/interval.hpp>
#include <calibrant/detail/base/interrupt.hpp>
#include <calibrant/detail/host/mix_data.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// The values that are present, in order, of one of the `width` columns of a table.
inline std::vector<double> sorted_column(const std::vector<double>& table, std::size_t width = 1,
                                         std::size_t column = 0) {
  std::vector<double> sorted;
  for (std::size_t at = column; at < table.size(); at += width) {
    if (!math::is_missing(table[at])) sorted.push_back(table[at]);
  }
  std::sort(sorted.begin(), sorted.end());
  return sorted;
}

/// The middle 90% of some values, and so many of its widths on each side.
inline interval fence_of(const std::vector<double>& sorted, double widths = 1) {
  const double low = sorted[sorted.size() / 20];
  const double high = sorted[sorted.size() - 1 - sorted.size() / 20];
  return {low - widths * (high - low), high + widths * (high - low)};
}

/// Sets each term's range to its signal's fence, and returns the labels, clipped to theirs. But if
/// a signal's outliers hold most of what that would cut off the labels, they are a real tail, and
/// then neither that signal nor the labels are clipped.
inline std::vector<double> find_ranges(mix_model& model, const labelled_signals& known) {
  std::vector<double> clipped = known.labels;
  const interval usual = fence_of(sorted_column(clipped));
  for (double& label : clipped)
    label = usual.width() > 0 ? math::clamp(label, usual.lower, usual.upper) : label;
  bool has_tail = false;
  const std::size_t width = model.terms.size();
  for (std::size_t j = 0; j < width; ++j) {
    allow_interrupt();
    const std::vector<double> sorted = sorted_column(known.values, width, j);
    if (sorted.empty()) continue;
    const interval fence = fence_of(sorted);
    double balance = 0;
    for (std::size_t i = 0; i < known.size(); ++i) {
      const double value = known.values[i * width + j];
      const double cut = std::abs(known.labels[i] - clipped[i]);
      balance += value < fence.lower || value > fence.upper ? cut : -cut;
    }
    has_tail = has_tail || balance > 0;
    const interval range = fence.width() > 0 ? fence_of(sorted, balance > 0 ? 1000 : 1)
                                             : interval{sorted.front(), sorted.back()};
    model.terms[j].lowest = range.lower;
    model.terms[j].highest = range.upper;
  }
  return has_tail ? known.labels : clipped;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
