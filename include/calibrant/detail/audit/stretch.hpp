// A run's labelled rollouts, summed over stretches that any two parts of it can be made from.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include <calibrant/core/moments.hpp>
#include <calibrant/detail/audit/table.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Weighted sums of powers of the score f and the label y. `ffy` is that of f² y.
struct power_sums {
  enum { groups, labels, weight, f, y, ff, fy, yy, fff, ffy, fyy, yyy, ffff, fffy, yyyy, count };
  summands<count> sums{};

  double operator[](int which) const { return sums[which]; }

  void add(double w, double score, double label) {
    const double wf = w * score;
    const double wff = wf * score;
    const double wfff = wff * score;
    const double wyy = w * label * label;
    sums.merge({0, 1, w, wf, w * label, wff, wf * label, wyy, wfff, wff * label, wyy * score,
                wyy * label, wfff * score, wfff * label, wyy * label * label});
  }

  [[nodiscard]] power_sums minus(const power_sums& part) const {
    power_sums rest = *this;
    for (int k = 0; k < count; ++k) rest.sums.values[k] -= part[k];
    return rest;
  }
};

/// The means `f` and `y`, and the moments about them.
struct joint_moments {
  double labels, f, y, ff, fy, yy, fff, ffy, fyy, yyy, ffff, fffy, yyyy;

  explicit joint_moments(const power_sums& sums) : labels(sums[power_sums::labels]) {
    using of = power_sums;
    const auto raw = [&, scale = 1 / sums[of::weight]](int which) { return sums[which] * scale; };
    f = raw(of::f);
    y = raw(of::y);
    ff = std::max(raw(of::ff) - f * f, 0.0);
    fy = raw(of::fy) - f * y;
    yy = std::max(raw(of::yy) - y * y, 0.0);
    fff = raw(of::fff) - f * (3 * ff + f * f);
    ffy = raw(of::ffy) - 2 * f * fy - y * (ff + f * f);
    fyy = raw(of::fyy) - 2 * y * fy - f * (yy + y * y);
    yyy = raw(of::yyy) - y * (3 * yy + y * y);
    ffff = raw(of::ffff) - f * (4 * fff + f * (6 * ff + f * f));
    fffy = raw(of::fffy) - 3 * f * (ffy + f * fy) - y * raw(of::fff);
    yyyy = raw(of::yyyy) - y * (4 * yyy + y * (6 * yy + y * y));
  }

  /// The labels over their kurtosis. For labels of 0 and 1 that is about the count of the rarer.
  [[nodiscard]] double rarer_labels() const { return yyyy > 0 ? labels * (yy / yyyy) * yy : 0; }
};

/// Some groups of one step, or all groups of some steps.
struct stretch {
  double first_step = 0;
  double last_step = 0;
  power_sums of{};

  [[nodiscard]] double groups() const { return of[power_sums::groups]; }

 private:
  friend state_access;
  static void each_member(auto& self, auto& visit) {
    visit(self.first_step, self.last_step);
    for (auto& sum : self.of.sums.values) visit(sum);
  }
  void check_loaded() const {
    check_setting("a step", first_step, accepts::finite);
    check_setting("a stretch's last step", last_step, {.lowest = first_step});
    for (const double sum : of.sums.values) check_setting("a sum", sum, accepts::finite);
    check_setting("a stretch's groups", groups(), {.lowest = 1});
    check_setting("a stretch's weight", of[power_sums::weight], accepts::positive);
  }
};

using stretches = std::span<const stretch>;

inline power_sums sum_of(stretches part) {
  power_sums all;
  for (const stretch& each : part) all.sums.merge(each.of.sums);
  return all;
}

inline bool starts_a_step(stretches run, std::size_t k) {
  return k == 0 || k == run.size() || run[k - 1].last_step < run[k].first_step;
}

/// Joins neighbours, so that their number grows with the logarithm of the run's length. Those near
/// either end stay short, so that a part which begins or ends there has enough for a jackknife.
/// The step `kept` goes on starting a stretch.
inline std::vector<stretch> coarsened(stretches run, double kept) {
  const double all = sum_of(run)[power_sums::groups];
  std::vector<stretch> joined;
  double passed = 0;
  for (std::size_t k = 0; k < run.size(); passed += run[k++].groups()) {
    const double room = std::min({passed / 12, (all - passed - run[k].groups()) / 12, all / 48});
    const bool fits = k > 0 && joined.back().groups() + run[k].groups() <= room;
    const auto are_whole_steps = [&] {
      return starts_a_step(joined, joined.size() - 1) && starts_a_step(run, k + 1);
    };
    if (fits && (!starts_a_step(run, k) || (are_whole_steps() && run[k].first_step != kept))) {
      joined.back().of.sums.merge(run[k].of.sums);
      joined.back().last_step = run[k].last_step;
    } else {
      joined.push_back(run[k]);
    }
  }
  return joined;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
