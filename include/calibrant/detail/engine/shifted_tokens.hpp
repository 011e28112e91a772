// Refuses two columns of log-probs that are one token out of line. The test is ours.
//
// Its trials are the dips of the first column: tokens that are clearly less likely than both their
// neighbours. At each it asks whether the second column, one token earlier or later, repeats the
// dip's value, and whether it has a dip there. Even for a second column that has nothing to do with
// the first, those have a chance of at most 4/27 and 1/3, whatever its distribution. For one that
// is in line they are rarer. Chernoff's bound then keeps false alarms under 1e-9 a call.
//
// Rollouts that dip at the same places count once. Where a template makes all do so, a copy still
// shows in the dips' values, of which each counts once.
// It takes about 50 tokens to be sure of a shifted copy, and several hundred for unlike models.
#pragma once

#include <calibrant/core/moments.hpp>
#include <calibrant/detail/base/random.hpp>
#include <calibrant/detail/engine/context.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

struct dip_counts {
  double dips = 0;
  /// Where the second column has a dip of its own: a token earlier, in line, and a token later.
  summands<3> matched{};
  /// Where it has the dip's value at only one of those three.
  summands<3> copied{};
  /// A hash of where the dips lie.
  std::uint64_t pattern = 0;
  /// A bit for each dip's value, by its hash, and those of them that were ever not copied closely.
  std::uint64_t values = 0;
  std::uint64_t not_earlier = 0;
  std::uint64_t not_later = 0;

  CALIBRANT_HOST_DEVICE void merge(const dip_counts& other) {
    dips += other.dips;
    matched.merge(other.matched);
    copied.merge(other.copied);
    pattern += other.pattern;
    merge_values(other);
  }

  CALIBRANT_HOST_DEVICE void merge_values(const dip_counts& other) {
    values |= other.values;
    not_earlier |= other.not_earlier;
    not_later |= other.not_later;
  }

  /// Six bounds of e^-23 each add up to 6e-10. The chances are raised a little, since neighbouring
  /// trials share a token.
  [[nodiscard]] CALIBRANT_HOST_DEVICE bool show_a_shift() const {
    const summands<3> repeated{{bits(values & ~not_earlier), 0, bits(values & ~not_later)}};
    return surprise(copied, dips, 0.16) > 23 || surprise(matched, dips, 0.4) > 23 ||
           surprise(repeated, bits(values), 0.16) > 23;
  }

  /// Most batches are sound, and a part of the sample shows that: the columns fit best in line, or
  /// each shift fits under half of the dips, by two standard errors.
  [[nodiscard]] CALIBRANT_HOST_DEVICE bool rule_out_a_shift() const {
    const double shifted = math::max(matched[0], matched[2]);
    return dips >= 16 && (matched[1] > 1.5 * shifted || shifted < dips / 2 - math::sqrt(dips));
  }

 private:
  CALIBRANT_HOST_DEVICE static double bits(std::uint64_t set) {
    double count = 0;
    for (; set != 0; set &= set - 1) ++count;
    return count;
  }

  /// Minus the log of Chernoff's bound on the better shift's successes. Text that repeats itself
  /// every other token fits both shifts alike, and counts for neither.
  CALIBRANT_HOST_DEVICE static double surprise(const summands<3>& found, double trials,
                                               double chance) {
    const double most = math::max(found[0], found[2]);
    const double rival = math::max(found[1], math::min(found[0], found[2]));
    if (most <= chance * trials || most <= 1.25 * rival) return 0;
    const double rest = trials - most;
    return most * math::log(most / trials / chance) +
           (rest > 0 ? rest * math::log(rest / trials / (1 - chance)) : 0);
  }
};

/// A shift moves every token, so a sample shows it, and the cost does not grow with the batch.
struct shift_sample {
  static constexpr index_t most_rows = 64;
  static constexpr index_t stretch = 64;
  static constexpr index_t most_stretches = 128;

  token_layout layout;
  index_t rows = math::min(layout.rows, most_rows);
  index_t per_row = most_stretches / math::max<index_t>(rows, 1);

  [[nodiscard]] CALIBRANT_HOST_DEVICE segment row(index_t k) const {
    return layout.whole_row(k * layout.rows / rows);
  }
  [[nodiscard]] CALIBRANT_HOST_DEVICE index_t stretches_in(const segment& row) const {
    return math::min(divide_up(row.end, stretch), per_row);
  }
};

/// Counts the dips in one stretch of the sample, which is empty if its row is too short to have it.
template <class Real, class Mask>
struct count_dips {
  /// Smaller dips may be rounding, or the same few tokens in a loop.
  static constexpr double least_depth = 0.1;

  shift_sample sample;
  token_stream<const Mask> mask;
  token_stream<const Real> first;
  token_stream<const Real> second;

  template <class Team>
  CALIBRANT_HOST_DEVICE dip_counts operator()(Team team, index_t stretch) const {
    const segment row = sample.row(stretch / sample.per_row);
    const index_t i = stretch % sample.per_row;
    const index_t stretches = sample.stretches_in(row);
    if (i >= stretches) return {};
    const index_t begin = math::max(i * shift_sample::stretch, i * row.end / stretches);
    return team.template merge_range<dip_counts>(begin,
                                                 math::min(begin + shift_sample::stretch, row.end),
                                                 [&](index_t t) { return trial(row, t); });
  }

  /// NaN, which is never a dip or beside one, where the row has no such token.
  [[nodiscard]] CALIBRANT_INLINE double at(token_stream<const Real> column, const segment& row,
                                           index_t t) const {
    const bool has = t >= 0 && t < row.end && (mask.data == nullptr || mask.at(row, t) != 0);
    return has ? column.at(row, t) : math::missing();
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE dip_counts trial(const segment& row, index_t t) const {
    const double dip = at(first, row, t);
    const double fall = at(first, row, t - 1) - dip;
    const double rise = at(first, row, t + 1) - dip;
    if (!(fall > least_depth && rise > least_depth)) return {};
    double near[5];
    for (int i = 0; i < 5; ++i) near[i] = at(second, row, t + i - 2);
    if (math::is_missing(near[1] + near[2] + near[3])) return {};

    dip_counts one{1, {}, {}, draw(0, t)};
    const double depth = math::min(fall, rise);
    bool close[3];
    double copies = 0;
    for (int i = 0; i < 3; ++i) {
      one.matched.values[i] = near[i + 1] < near[i] && near[i + 1] < near[i + 2] ? 1 : 0;
      one.copied.values[i] = math::abs(near[i + 1] - dip) < depth / 8 ? 1 : 0;
      close[i] = math::abs(near[i + 1] - dip) < depth / 64;
      copies += one.copied[i];
    }
    if (copies > 1) one.copied = {};
    // Values that differ only by an engine's noise mostly share a bit.
    const auto rounded = static_cast<index_t>(32 * math::min(math::abs(dip), 1e6));
    one.values = std::uint64_t{1} << draw(1, rounded) % 64;
    one.not_earlier = close[0] && !close[1] && !close[2] ? 0 : one.values;
    one.not_later = close[2] && !close[1] && !close[0] ? 0 : one.values;
    return one;
  }
};

template <class Count>
struct store_dips {
  Count count;
  dip_counts* counted;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t stretch) const {
    const dip_counts found = count(team, stretch);
    team.once([&] { counted[stretch] = found; });
  }
};

struct stored_dips {
  const dip_counts* counted;

  template <class Team>
  CALIBRANT_HOST_DEVICE dip_counts operator()(Team /*team*/, index_t stretch) const {
    return counted[stretch];
  }
};

/// Adds up the stretches in their order, and stops as soon as they rule out a shift.
template <class Count>
struct judge_shift {
  shift_sample sample;
  Count count;
  check in_line;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t /*only*/) const {
    std::uint64_t patterns[shift_sample::most_rows];
    dip_counts seen;
    for (index_t k = 0; k < sample.rows; ++k) {
      const index_t stretches = sample.stretches_in(sample.row(k));
      dip_counts own;
      for (index_t i = 0; i < stretches; ++i) {
        own.merge(count(team, k * sample.per_row + i));
        if (own.rule_out_a_shift()) return;
      }
      // Rollouts with the same text are one piece of evidence.
      patterns[k] = own.pattern;
      index_t earliest = 0;
      while (patterns[earliest] != own.pattern) ++earliest;
      if (earliest == k) seen.merge(own);
      seen.merge_values(own);
      if (seen.rule_out_a_shift()) return;
    }
    if (seen.show_a_shift()) team.once([&] { in_line.report(0); });
  }
};

/// A GPU counts all stretches at once, with a warp for each. A CPU counts only those that it needs.
template <class Context, class Count>
auto dips_for(Context& work, const Count& count) {
  if constexpr (std::is_same_v<typename Context::space, device_memory>) {
    const index_t stretches = count.sample.rows * count.sample.per_row;
    auto* const counted = work.template scratch<dip_counts>(stretches);
    work.for_each_team(stretches, store_dips<Count>{count, counted}, shift_sample::stretch);
    return stored_dips{counted};
  } else {
    return count;
  }
}

template <class First, class Second, class Context>
void refuse_shift(Context& work, list<First, Second> /*columns*/) {
  static const std::string words =
      message("fits `", First::text,
              "` far better when moved by one token; the logits at position t predict token t + 1");
  const shift_sample sample{work.template layout<typename First::extent>()};
  const auto mask = work.template mask<typename First::extent>();
  auto count = dips_for(
      work, count_dips<typename Context::real, pointee<decltype(mask.data)>>{
                sample, mask, work.template stream<First>(), work.template stream<Second>()});
  const check in_line = work.add_check({Second::text, words.c_str(), nullptr});
  work.for_each_team(1, judge_shift<decltype(count)>{sample, count, in_line}, 1);
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
