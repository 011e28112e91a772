// Has a judge changed between two parts of a run, or only the policy? The tests are ours.
//
// As a policy gets better or worse, an honest judge keeps its scores at equal label (it reads the
// label with noise), or the labels at equal score (it is calibrated), or lets both move with the
// policy (score and label each follow a hidden quality). So a sign of change is a set of contrasts
// of which each honest judge leaves one at or below 0, and it counts by its weakest (Berger, 1982).
#pragma once

#include <array>

#include <calibrant/core/estimate.hpp>
#include <calibrant/detail/audit/stretch.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

struct contrast {
  double value = 0;
  /// How far an honest judge may move it, since straight lines fit only roughly.
  double margin = 0;
  /// About the std that one label gives it.
  double unit = 1;
};

/// What differs between an earlier and a later part.
struct contrasts {
  enum {
    /// The rise of the score at equal label: by the earlier part's line, and by both parts'.
    score_rise,
    pooled_score_rise,
    /// The fall of the label at equal score, by the same two.
    label_fall,
    pooled_label_fall,
    /// The rise of the worse rollouts' scores, of the better ones', and the first minus the second.
    worse_rise,
    better_rise,
    closing,
    /// The fall of the log-odds ratio between score and label, which neither pure judge moves.
    weakening,
    /// The rise of the scores' variance at equal label.
    scatter,
    /// The fall of the label's slope on the score.
    flattening,
    /// How far the label lies off a line in the score, towards its square and towards its cube.
    bend,
    twist,
    reward_rise,
    count
  };
  std::array<contrast, count> each{};
  /// The earlier part's slopes of score on label, and of label on score.
  double score_slope = 0;
  double label_slope = 0;
  /// The labels of a worse and of a better rollout. For labels of 0 and 1, they are those.
  double worse = 0;
  double better = 0;
  /// Whether each part has enough of both to tell their scores apart.
  bool has_both = false;

  contrasts(const joint_moments& early, const joint_moments& late) {
    const double score_gain = late.f - early.f;
    const double gain = late.y - early.y;
    const double ff = (early.ff + late.ff) / 2;
    const double yy = (early.yy + late.yy) / 2;
    const double fy = (early.fy + late.fy) / 2;
    // A smaller variance is the rounding of a constant's.
    const double least_ff = 1e-8 * (ff + early.f * early.f + late.f * late.f);
    const double least_yy = 1e-8 * (yy + early.y * early.y + late.y * late.y);
    const double b = yy > least_yy ? fy / yy : 0;
    const double d = ff > least_ff ? fy / ff : 0;
    const auto b_of = [&](const joint_moments& part) {
      return part.yy > least_yy ? part.fy / part.yy : b;
    };
    const auto d_of = [&](const joint_moments& part) {
      return part.ff > least_ff ? part.fy / part.ff : d;
    };
    score_slope = b_of(early);
    label_slope = d_of(early);
    const double score_std = std::sqrt(ff);
    const double score_noise = std::sqrt(std::max(ff - b * fy, 0.0) + least_ff);
    const double label_noise = std::sqrt(std::max(yy - d * fy, 0.0) + least_yy);

    const auto at_equal_label = [&](double slope) {
      return contrast{score_gain - slope * gain, 0.15 * std::abs(slope * gain) + 0.03 * score_std,
                      score_noise};
    };
    const auto at_equal_score = [&](double slope) {
      return contrast{slope * score_gain - gain, 0.15 * std::abs(gain), label_noise};
    };
    each[score_rise] = at_equal_label(score_slope);
    each[pooled_score_rise] = at_equal_label(b);
    each[label_fall] = at_equal_score(label_slope);
    each[pooled_label_fall] = at_equal_score(d);
    each[reward_rise] = {gain, 0, std::sqrt(yy + least_yy)};
    if (!(yy > least_yy && ff > least_ff)) return;

    // The two points that share the labels' first three moments (Gauss's quadrature).
    const double variance = yy + gain * gain / 4;
    const double lean = (early.yyy + late.yyy + 1.5 * gain * (late.yy - early.yy)) / variance / 4;
    const double reach = std::sqrt(variance + lean * lean);
    worse = early.y + gain / 2 + lean - reach;
    better = worse + 2 * reach;
    has_both = std::min(early.yy, late.yy) > least_yy &&
               std::min(early.rarer_labels(), late.rarer_labels()) >= least_groups;
    const double tilt = b_of(late) - score_slope;
    const double gap_noise = score_noise * 2 * reach / std::sqrt(yy);
    const double low = each[score_rise].value + tilt * (worse - late.y);
    const double high = each[score_rise].value + tilt * (better - late.y);
    each[worse_rise] = {low, 0, gap_noise};
    each[better_rise] = {high, 0, gap_noise};
    // A calibrated judge moves both alike, and one that saturates is flatter where it does.
    const double saturation = 3 * reach * flattening_by_curvature(early, late);
    each[closing] = {low - high,
                     std::max(std::abs(low), std::abs(high)) / 2 + saturation + 0.05 * score_std,
                     gap_noise};

    // For normal scores the log-odds ratio is the slope over the variance that it leaves. The
    // floor keeps it finite for a judge with no noise.
    const double early_left = std::max(early.ff - score_slope * early.fy, 0.0);
    const double late_left = std::max(late.ff - b_of(late) * late.fy, 0.0);
    const double floor = 0.15 * std::min(early.ff, late.ff) + 1e-3 * ff;
    const double odds = score_slope / (early_left + floor);
    each[weakening] = {odds - b_of(late) / (late_left + floor), 0.1 * odds,
                       score_noise / std::sqrt(yy) / (score_noise * score_noise + floor)};

    const auto growth = [&](const joint_moments& part) {
      return part.ffy - b_of(part) * (2 * part.fyy - b_of(part) * part.yyy);
    };
    const double expected = early_left + (growth(early) + growth(late)) / 2 / yy * gain;
    each[scatter] = {late_left - std::max(expected, early_left),
                     early_left / 2 + score_gain * score_gain + 0.02 * ff,
                     score_noise * score_noise};
    each[flattening] = {label_slope - d_of(late), 0.1 * std::abs(label_slope),
                        label_noise / score_std};
    const double label_std = std::sqrt(yy);
    each[bend] = {(early.ffy - label_slope * early.fff) / ff, 0.03 * label_std, label_noise};
    each[twist] = {(early.fffy - label_slope * early.ffff) / ff / score_std, 0.03 * label_std,
                   label_noise};
  }

 private:
  /// How much of the score's slope on the label a parabola of either part would lose between them.
  static double flattening_by_curvature(const joint_moments& early, const joint_moments& late) {
    if (!(early.yy > 0 && late.yy > 0)) return 0;
    const auto place = [](const joint_moments& part) { return 2 * part.y + part.yyy / part.yy; };
    const auto loss = [&](const joint_moments& part) {
      const double spread = part.yyyy - part.yy * part.yy - part.yyy / part.yy * part.yyy;
      if (!(spread > 1e-4 * part.yyyy)) return 0.0;
      return (part.fyy - part.fy / part.yy * part.yyy) / spread * (place(early) - place(late));
    };
    return std::max({loss(early), loss(late), 0.0});
  }
};

enum class change_sign { higher, lower, closer, noisier };

/// `z(contrast, direction)` tells how clearly one lies beyond its margin.
inline double weakest(change_sign sign, const contrasts& seen, const auto& z) {
  using of = contrasts;
  if (!(seen.score_slope > 0)) return 0;  // a judge that never followed the labels
  if (sign == change_sign::higher || sign == change_sign::lower) {
    const double way = sign == change_sign::higher ? 1 : -1;
    return std::min({z(of::score_rise, way), z(of::pooled_score_rise, way), z(of::label_fall, way),
                     z(of::pooled_label_fall, way)});
  }
  if (!seen.has_both) return 0;
  if (sign == change_sign::noisier) {
    // Scores that fan out as they rise have more noise, but also a wider gap.
    if (-4 * seen.each[of::closing].value > seen.score_slope * (seen.better - seen.worse)) return 0;
    return std::min({z(of::weakening, 1), z(of::scatter, 1), z(of::flattening, 1)});
  }
  // If the labels lie on one line in the score throughout, the scores have only drawn together.
  double off_the_line = 0;
  for (const auto which : {of::pooled_label_fall, of::flattening, of::bend, of::twist})
    off_the_line = std::max({off_the_line, z(which, 1), z(which, -1)});
  // The log-odds ratio is the noisiest, and matters only if the scores draw together, so it has a
  // lower bar.
  return std::min({z(of::weakening, 1) + 0.5, z(of::closing, 1), off_the_line});
}

/// A contrast must lie clearly above 0, and it may lie this much less clearly above its margin.
inline constexpr double margin_allowance = 2;

/// As if the labels were independent. It picks the splits that are worth a jackknife.
inline double rough_strength(change_sign sign, const contrasts& seen, double size) {
  return weakest(sign, seen, [&, root = std::sqrt(size)](std::size_t which, double way) {
    const auto [value, margin, unit] = seen.each[which];
    return way * value * root / unit - std::max(margin * root / unit - margin_allowance, 0.0);
  });
}

/// The contrasts of two parts, with standard errors from leaving out one stretch at a time.
class comparison {
 public:
  comparison(stretches early, stretches late)
      : comparison(early, late, sum_of(early), sum_of(late)) {}

  [[nodiscard]] const contrasts& seen() const { return seen_; }

  /// On the scale of a standard normal, by Wallace's (1959) approximation of Student's t.
  [[nodiscard]] double strength(change_sign sign) const {
    return weakest(sign, seen_, [&](std::size_t which, double way) {
      const auto normal = [&, freedom = freedom_[which]](double value) {
        const double t = std::max(value, 0.0) / error_[which];
        return std::sqrt((freedom - 0.5) * std::log1p(t * t / freedom));
      };
      const double value = way * seen_.each[which].value;
      const double beyond = value - seen_.each[which].margin;
      return beyond > 0 ? std::min(normal(value), normal(beyond) + margin_allowance) : 0;
    });
  }

  [[nodiscard]] estimate interval(std::size_t which) const {
    const double value = seen_.each[which].value;
    const double reach = student_t(freedom_[which]) * error_[which];
    return {value, value - reach, value + reach};
  }

 private:
  /// Sums of powers of how far each contrast moves without a stretch, and without a whole step.
  struct shifts {
    std::array<double, contrasts::count> squares{}, fourths{}, by_step{};
    double steps = 0;
  };

  comparison(stretches early, stretches late, const power_sums& before, const power_sums& after)
      : seen_(joint_moments(before), joint_moments(after)) {
    const joint_moments first(before);
    const joint_moments second(after);
    const shifts one = shifts_of(early, [&](const power_sums& left_out) {
      return contrasts(joint_moments(before.minus(left_out)), second);
    });
    const shifts other = shifts_of(late, [&](const power_sums& left_out) {
      return contrasts(first, joint_moments(after.minus(left_out)));
    });
    const double ratio = before[power_sums::groups] / after[power_sums::groups];
    const auto most = static_cast<double>(early.size() + late.size() - 2);
    for (std::size_t k = 0; k < contrasts::count; ++k) {
      // The variance is the larger of the parts' own and the pooled one, since either alone is too
      // small where the judge errs rarely. The degrees of freedom are Satterthwaite's.
      const double own = one.squares[k] + other.squares[k];
      const double fourths = one.fourths[k] + other.fourths[k];
      double variance = std::max({own, one.squares[k] * ratio + other.squares[k] / ratio, 1e-12});
      freedom_[k] = fourths > 0 ? std::min(3 * own * own / fourths, most) : most;
      // If the groups of a step have erred together, a few late steps tell less than they seem to.
      const double by_step = one.steps > 1 ? one.by_step[k] * one.steps / (one.steps - 1) : 0;
      const bool is_of_level = k <= contrasts::better_rise || k == contrasts::reward_rise;
      if (is_of_level && by_step * (1 + ratio) > (one.steps < 4 ? 2 : 1) * variance) {
        variance = by_step * (1 + ratio);
        freedom_[k] = std::min(freedom_[k], one.steps);
      }
      error_[k] = unit(k) * std::sqrt(variance);
    }
  }

  [[nodiscard]] shifts shifts_of(stretches part, const auto& without) const {
    shifts sums;
    std::array<double, contrasts::count> of_step{};
    for (std::size_t i = 0; i < part.size(); ++i) {
      const contrasts rest = without(part[i].of);
      for (std::size_t k = 0; k < contrasts::count; ++k) {
        const double shift = (rest.each[k].value - seen_.each[k].value) / unit(k);
        sums.squares[k] += shift * shift;
        sums.fourths[k] += shift * shift * shift * shift;
        of_step[k] += shift;
      }
      if (!starts_a_step(part, i + 1)) continue;
      for (std::size_t k = 0; k < contrasts::count; ++k) sums.by_step[k] += of_step[k] * of_step[k];
      of_step = {};
      ++sums.steps;
    }
    return sums;
  }

  [[nodiscard]] double unit(std::size_t k) const { return std::max(seen_.each[k].unit, 1e-150); }

  contrasts seen_;
  std::array<double, contrasts::count> error_{};
  std::array<double, contrasts::count> freedom_{};
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
