// Notices two columns of log-probs that are one token out of line. The rule is ours.
#pragma once

#include <calibrant/core/moments.hpp>
#include <calibrant/detail/engine/context.hpp>

namespace calibrant::detail {

/// How well the log-probs of two columns fit each other, under one alignment.
struct alignment_fit {
  double count = 0;
  double gaps = 0;
  /// The sums of x, y, x², y² and xy.
  summands<5> sums{};

  /// Capped, so that no one token decides. The roots tell likely tokens from certain ones.
  CALIBRANT_HOST_DEVICE static alignment_fit of(double one, double other) {
    const double x = math::sqrt(math::sqrt(math::clamp(-one, 0.0, 10.0)));
    const double y = math::sqrt(math::sqrt(math::clamp(-other, 0.0, 10.0)));
    return {1, math::min(math::abs(one - other), 10.0), {{x, y, x * x, y * y, x * y}}};
  }

  CALIBRANT_HOST_DEVICE void merge(const alignment_fit& other) {
    count += other.count;
    gaps += other.gaps;
    sums.merge(other.sums);
  }

  /// 0 if it is negative, or a column hardly varies.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double correlation() const {
    const double of_x = count * sums[2] - sums[0] * sums[0];
    const double of_y = count * sums[3] - sums[1] * sums[1];
    if (math::min(of_x, of_y) <= 1e-6 * count * count) return 0;
    return math::max((count * sums[4] - sums[0] * sums[1]) / math::sqrt(of_x * of_y), 0.0);
  }
};

/// Over pairs of adjacent tokens: the columns as they lie, and moved either way.
struct alignments {
  alignment_fit in_line{};
  alignment_fit early{};
  alignment_fit late{};

  CALIBRANT_HOST_DEVICE void merge(const alignments& other) {
    in_line.merge(other.in_line);
    early.merge(other.early);
    late.merge(other.late);
  }

  /// Even a few pairs show a shifted copy: a shift halves the gap, and more if chance could.
  [[nodiscard]] CALIBRANT_HOST_DEVICE bool shift_closes_the_gap() const {
    return early.count > 2 &&
           4 * math::min(early.gaps, late.gaps) < in_line.gaps * (1 - math::sqrt(2 / early.count));
  }

  /// For unlike models: what a shift adds to the correlation, in standard errors.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double shift_gain() const {
    return (math::max(early.correlation(), late.correlation()) - in_line.correlation()) *
           math::sqrt(early.count);
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE bool show_a_shift() const {
    return shift_closes_the_gap() || shift_gain() > 4.5;
  }

  /// Most batches are sound, and a part of the sample shows that.
  [[nodiscard]] CALIBRANT_HOST_DEVICE bool rule_out_a_shift() const {
    return early.count >= 48 && shift_gain() < 1 && !shift_closes_the_gap();
  }
};

/// A shift moves every token, so a small sample shows it, and the cost does not grow with the
/// batch.
template <class Real, class Mask>
struct sample_shift {
  static constexpr index_t most_rows = 64;
  static constexpr index_t most_pairs = 512;

  token_layout layout;
  token_stream<const Mask> mask;
  token_stream<const Real> first;
  token_stream<const Real> second;
  mean_terms shifted;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t only) const {
    const index_t rows = math::min(layout.rows, most_rows);
    alignments seen;
    for (index_t k = 0; k < rows && !seen.rule_out_a_shift(); ++k) {
      const segment row = layout.whole_row(k * layout.rows / rows);
      const index_t count = math::min(row.end - 1, most_pairs / rows);
      const index_t step = count > 0 ? (row.end - 1) / count : 0;
      seen.merge(team.template merge_range<alignments>(
          0, count, [&](index_t i) { return fits_at(row, i * step); }));
    }
    // The verdict stands for every row, so that an empty rank has no say.
    const auto all = static_cast<double>(layout.rows);
    team.once([&] { shifted.set_sum(only, seen.show_a_shift() ? all : 0, all); });
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE alignments fits_at(const segment& row, index_t t) const {
    if (mask.data != nullptr && (mask.at(row, t) == 0 || mask.at(row, t + 1) == 0)) return {};
    const double a[] = {first.at(row, t), first.at(row, t + 1)};
    const double b[] = {second.at(row, t), second.at(row, t + 1)};
    if (!math::is_finite(a[0] + a[1] + b[0] + b[1])) return {};
    alignment_fit in_line = alignment_fit::of(a[0], b[0]);
    in_line.merge(alignment_fit::of(a[1], b[1]));
    return {in_line, alignment_fit::of(a[1], b[0]), alignment_fit::of(a[0], b[1])};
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
