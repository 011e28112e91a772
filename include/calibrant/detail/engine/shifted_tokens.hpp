// Notices two columns of log-probs that are one token out of line. The rule is ours.
#pragma once

#include <calibrant/detail/engine/context.hpp>

namespace calibrant::detail {

/// Over pairs of adjacent tokens, the gaps between two columns: as they lie, and either way round.
struct shift_gaps {
  double pairs = 0;
  double in_line = 0;
  double early = 0;
  double late = 0;

  CALIBRANT_HOST_DEVICE void merge(const shift_gaps& other) {
    pairs += other.pairs;
    in_line += other.in_line;
    early += other.early;
    late += other.late;
  }

  /// A shift must halve the gap, and do more where few pairs could do that by chance.
  [[nodiscard]] CALIBRANT_HOST_DEVICE bool shift_fits_better() const {
    return pairs > 2 && 2 * math::min(early, late) < in_line * (1 - math::sqrt(2 / pairs));
  }

  /// Most batches are sound, and a quarter of the sample shows that.
  [[nodiscard]] CALIBRANT_HOST_DEVICE bool rules_out_a_shift() const {
    return pairs >= 60 && math::min(early, late) >= 0.8 * in_line;
  }
};

/// A shift moves every token, so a small sample shows it, and the cost does not grow with the
/// batch.
template <class Real, class Mask>
struct sample_shift {
  static constexpr index_t most_rows = 16;
  static constexpr index_t most_pairs = 256;

  token_layout layout;
  token_stream<const Mask> mask;
  token_stream<const Real> first;
  token_stream<const Real> second;
  mean_terms shifted;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t only) const {
    const index_t rows = math::min(layout.rows, most_rows);
    shift_gaps gaps;
    for (index_t k = 0; k < rows && !gaps.rules_out_a_shift(); ++k) {
      const segment row = layout.whole_row(k * layout.rows / rows);
      const index_t count = math::min(row.end - 1, most_pairs / rows);
      const index_t step = count > 0 ? (row.end - 1) / count : 0;
      gaps.merge(team.template merge_range<shift_gaps>(
          0, count, [&](index_t i) { return gaps_at(row, i * step); }));
    }
    // The verdict stands for every row, so that an empty rank has no say.
    const auto all = static_cast<double>(layout.rows);
    team.once([&] { shifted.set_sum(only, gaps.shift_fits_better() ? all : 0, all); });
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE shift_gaps gaps_at(const segment& row, index_t t) const {
    if (mask.data != nullptr && (mask.at(row, t) == 0 || mask.at(row, t + 1) == 0)) return {};
    const double a[] = {first.at(row, t), first.at(row, t + 1)};
    const double b[] = {second.at(row, t), second.at(row, t + 1)};
    if (!math::is_finite(a[0] + a[1] + b[0] + b[1])) return {};
    return {1, (gap(a[0], b[0]) + gap(a[1], b[1])) / 2, gap(a[1], b[0]), gap(a[0], b[1])};
  }

  /// Capped, so that no one token decides.
  CALIBRANT_HOST_DEVICE static double gap(double a, double b) {
    return math::min(math::abs(a - b), 10.0);
  }
};

template <class First, class Second, class Context>
void look_for_shift(Context& work, list<First, Second> /*columns*/) {
  static const std::string words =
      message("`", Second::text, "` fits `", First::text,
              "` far better when moved by one token; logits at position t predict token t + 1");
  const token_layout layout = work.template layout<typename First::extent>();
  const auto mask = work.template mask<typename First::extent>();
  work.for_each_team(
      1,
      sample_shift<typename Context::real, pointee<decltype(mask.data)>>{
          layout, mask, work.template stream<First>(), work.template stream<Second>(),
          work.add_mean("shifted_tokens", 1, {words.c_str()})},
      1);
}

}  // namespace calibrant::detail
