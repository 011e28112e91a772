// Watches a run for a judge that overrates more than it did. It may be asked after every step.
#pragma once

#include <numbers>

#include <calibrant/detail/audit/jackknife.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

/// Sums over groups of each one's a = Σ w (score − label) and b = Σ w, and of their products.
struct gap_sums {
  double groups = 0;
  double a = 0;
  double b = 0;
  double aa = 0;
  double ab = 0;
  double bb = 0;

  [[nodiscard]] gap_sums plus(double sign, const gap_sums& other) const {
    return {groups + sign * other.groups, a + sign * other.a,   b + sign * other.b,
            aa + sign * other.aa,         ab + sign * other.ab, bb + sign * other.bb};
  }
  [[nodiscard]] double mean() const { return a / b; }
  /// The variance of one group's mean. It has a floor, for a judge that is off by a constant.
  [[nodiscard]] double spread() const {
    const double squares = aa - 2 * mean() * ab + mean() * mean() * bb;
    return (std::max(squares, 0.0) + 1e-9 * aa) / bb * groups / (groups - 1);
  }

 private:
  friend state_access;
  static void each_member(auto& self, auto& visit) {
    visit(self.groups, self.a, self.b, self.aa, self.ab, self.bb);
  }
  void check_loaded() const {
    for (const double sum : {groups, b, aa, bb}) check_setting("a sum", sum, accepts::non_negative);
    for (const double sum : {a, ab}) check_setting("a sum", sum, accepts::finite);
  }
};

/// A step at which the gap may have begun to rise.
struct change_point {
  index_t number = 0;
  double step = 0;
  gap_sums before{};

  struct contrast {
    double rise;
    double error;
    /// The two sides' groups, combined as their variances combine.
    double size;

    [[nodiscard]] double z() const { return error > 0 ? rise / error : 0; }
  };

  /// The size is 0 while either side has too few groups. The variance is the larger of the sides'
  /// own and the pooled one, since either alone is too small where the judge errs rarely.
  [[nodiscard]] contrast within(const gap_sums& all) const {
    const gap_sums after = all.plus(-1, before);
    if (std::min(before.groups, after.groups) < least_groups) return {0, 0, 0};
    const double early = before.bb / (before.b * before.b);
    const double late = after.bb / (after.b * after.b);
    const double variance =
        std::max(before.spread() * early + after.spread() * late, all.spread() * (early + late));
    return {after.mean() - before.mean(), std::sqrt(variance),
            before.groups * after.groups / all.groups};
  }

 private:
  friend state_access;
  static void each_member(auto& self, auto& visit) { visit(self.number, self.step, self.before); }
  void check_loaded() const {
    check_setting("a step's number", static_cast<double>(number), accepts::non_negative);
    check_setting("a step", step, accepts::finite);
  }
};

}  // namespace detail

namespace metrics {

/// Whether the mean of score − label has risen over a run.
struct gaming_report {
  /// The step at which the alarm was raised, or NaN.
  double alarm_step = math::missing();
  /// The step at which the rise began, as it looked at the alarm.
  estimate since{};
  /// By how much it is higher from the step `rise_from` on.
  estimate rise{};
  /// The step `since` or, with no alarm, the middle of the labels.
  double rise_from = math::missing();

  /// Whether the alarm has been raised.
  [[nodiscard]] bool alarm() const { return !math::is_missing(alarm_step); }
};

/// For each earlier step, the evidence that the mean of score − label has been higher since is a
/// normal-mixture martingale (Howard et al., arXiv 1810.08240). The alarm is raised when their
/// weighted sum reaches 20, which with no rise happens in at most 5% of runs, however long. That
/// takes group means as normal. Joining them over change points is ours. It can be saved.
class gaming_watch {
 public:
  /// One step's rollouts, or several steps' if they have the column `step`. The judge must be on
  /// the labels' scale.
  void record(const judged_rollouts& rollouts) {
    const detail::audit_table table(rollouts);
    const auto gap = [](const detail::audit_row& row) { return row.judge - row.label; };
    for (const detail::audit_groups groups : table.steps())
      add_step(rollouts.step.empty() ? std::max(latest_step_ + 1, 0.0) : groups[0][0].step, groups,
               gap);
  }

  /// What it has found so far.
  [[nodiscard]] gaming_report report() const {
    if (!math::is_missing(alarm_step_))
      return {alarm_step_, {onset_.step, earliest_, latest_}, rise_at(onset_), onset_.step};
    const auto even = std::max_element(points_.begin(), points_.end(), [&](auto& a, auto& b) {
      return a.within(all_).size < b.within(all_).size;
    });
    if (even == points_.end() || even->within(all_).size == 0) return {};
    return {.rise = rise_at(*even), .rise_from = even->step};
  }

 private:
  friend struct audit;

  void add_step(double step, detail::audit_groups groups, const auto& gap) {
    if (step < latest_step_) detail::fail("step ", step, " comes after step ", latest_step_);
    latest_step_ = step;
    const detail::gap_sums before = all_;
    for (const detail::audit_group group : groups) {
      summands<2> sums;
      for (const detail::audit_row& row : group) {
        if (row.paired()) sums.merge({row.weight * gap(row), row.weight});
      }
      const auto [a, b] = sums.values;
      if (b > 0) all_ = all_.plus(1, {1, a, b, a * a, a * b, b * b});
    }
    if (all_.groups == before.groups || !math::is_missing(alarm_step_)) return;
    points_.push_back({looks_++, step, before});
    // Old change points are thinned, so that a step costs the logarithm of the run's length.
    std::erase_if(points_, [&](const detail::change_point& point) {
      return point.number > 0 && looks_ - point.number > 64 * lowest_bit(point.number);
    });
    // The change points that are still to come hold at most 1 of the 20.
    if (evidence() >= 19) raise_alarm(step);
  }

  static index_t lowest_bit(index_t number) {
    const auto bits = static_cast<std::uint64_t>(number);
    return static_cast<index_t>(bits & (~bits + 1));
  }

  [[nodiscard]] double evidence() const {
    double sum = 0;
    for (const detail::change_point& point : points_) {
      const auto seen = point.within(all_);
      const double z = seen.z() * std::sqrt(seen.size / (1 + seen.size));
      if (z < 1) continue;
      const auto place = static_cast<double>(point.number) + 50;
      const double prior = 50 / (place * (place + 1));
      sum += prior * std::exp(z * z / 2) * std::erfc(-z / std::numbers::sqrt2) /
             std::sqrt(1 + seen.size);
    }
    return sum;
  }

  /// The interval holds the steps whose likelihood is near the best. Siegmund's (1988) 7.35 covers
  /// too seldom at an alarm, so the margin is wider.
  void raise_alarm(double step) {
    alarm_step_ = step;
    const auto fit = [&](const detail::change_point& point) {
      return std::pow(std::max(point.within(all_).z(), 0.0), 2);
    };
    onset_ = *std::max_element(points_.begin(), points_.end(),
                               [&](auto& a, auto& b) { return fit(a) < fit(b); });
    earliest_ = latest_ = onset_.step;
    for (const detail::change_point& point : points_) {
      const bool too_recent = point.number > onset_.number && point.within(all_).size == 0;
      if (fit(point) < fit(onset_) - 10 && !too_recent) continue;
      earliest_ = std::min(earliest_, point.step);
      latest_ = std::max(latest_, point.step);
    }
    points_.clear();
  }

  [[nodiscard]] estimate rise_at(const detail::change_point& point) const {
    const auto seen = point.within(all_);
    if (seen.size == 0) return {};
    const double reach = detail::student_t(2 * seen.size - 1) * seen.error;
    return {seen.rise, seen.rise - reach, seen.rise + reach};
  }

  friend detail::state_access;
  static constexpr const char* kind = "gaming_watch";
  static void each_member(auto& self, auto& visit) {
    visit(self.all_, self.points_, self.looks_, self.latest_step_, self.alarm_step_, self.onset_,
          self.earliest_, self.latest_);
  }
  void check_loaded() const {
    check_setting("the count of steps", static_cast<double>(looks_), {0, 0x1p53});
    for (const detail::change_point& point : points_) {
      if (point.number >= looks_) detail::fail("a change point lies after the last step");
    }
    check_setting("the last step", latest_step_, {.lowest = -math::infinity()});
  }

  detail::gap_sums all_;
  std::vector<detail::change_point> points_;
  index_t looks_ = 0;
  double latest_step_ = -math::infinity();
  double alarm_step_ = math::missing();
  detail::change_point onset_;
  double earliest_ = 0;
  double latest_ = 0;
};

}  // namespace metrics
}  // namespace calibrant::inline CALIBRANT_RELEASE
