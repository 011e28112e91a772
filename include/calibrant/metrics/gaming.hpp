// Watches a run for a judge that is gamed or has changed. It may be asked after every step.
#pragma once

#include <calibrant/detail/audit/former_watch.hpp>
#include <calibrant/detail/audit/onset.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::metrics {

/// How a judge has changed, in a way that no better or worse policy explains.
enum class judge_change {
  /// In none that the labels show.
  none,
  /// Worse rollouts score higher than they did, and close in on better ones.
  gamed,
  /// Scores are higher at equal label, and not mainly those of the worse rollouts.
  lenient,
  /// Scores are lower at equal label.
  harsh,
  /// Scores tell better from worse less well, at about the same level.
  noisy
};

/// Whether a judge has changed over a run. Each rise is from before the step `rise_from` to after.
struct gaming_report {
  /// The step at which the alarm was raised, or NaN.
  double alarm_step = math::missing();
  /// The step at which the change began.
  estimate since{};
  /// The rise of the score at equal label. A calibrated judge has one whenever the policy improves.
  estimate rise{};
  /// The step at which the change is clearest or, with no alarm, the middle of the labels.
  double rise_from = math::missing();
  /// The clearest change so far.
  judge_change change = judge_change::none;
  /// The rise of the worse rollouts' scores. For labels of 0 and 1, they are the wrong ones.
  estimate worse_rise{};
  /// That of the better rollouts' scores.
  estimate better_rise{};
  /// That of the mean label: what the policy has truly gained.
  estimate reward_rise{};

  /// Whether the judge has changed in any way.
  [[nodiscard]] bool alarm() const { return !math::is_missing(alarm_step); }
  /// Whether that change is gaming.
  [[nodiscard]] bool gamed() const { return change == judge_change::gamed; }
};

/// Splits the run at each earlier step, and compares how scores go with labels before and after.
/// An honest judge raises the alarm in under 5% of runs, as far as we have simulated them.
/// docs/reference/audit-report.md gives the tests, which are ours. It can be saved.
class gaming_watch {
 public:
  /// One step's rollouts, or several steps' if they have the column `step`. The judge may be on any
  /// scale, and any number of rollouts may lack a label.
  void record(const judged_rollouts& rollouts) {
    const detail::audit_table table(rollouts);
    for (const detail::audit_groups groups : table.steps())
      add_step(rollouts.step.empty() ? std::max(latest_step_ + 1, 0.0) : groups[0][0].step, groups);
  }

  /// What it has found so far.
  [[nodiscard]] gaming_report report() const {
    using of = detail::contrasts;
    if (change_ == judge_change::none && !math::is_missing(former_.alarm_step)) {
      const double step = former_.onset.step;
      return {former_.alarm_step,
              {step, former_.earliest, former_.latest},
              former_.rise(),
              step,
              judge_change::lenient};
    }
    gaming_report found{.alarm_step = alarm_step_, .since = since_, .change = change_};
    const std::size_t split = reported_split();
    if (split == 0) return found;
    const detail::stretches run(run_);
    const detail::comparison parts(run.first(split), run.subspan(split));
    found.rise_from = run[split].first_step;
    found.rise = parts.interval(of::score_rise);
    found.reward_rise = parts.interval(of::reward_rise);
    if (parts.seen().has_both) {
      found.worse_rise = parts.interval(of::worse_rise);
      found.better_rise = parts.interval(of::better_rise);
    }
    return found;
  }

 private:
  friend struct audit;
  using sign = detail::change_sign;
  static constexpr std::size_t least_stretches = 10;

  /// The stretches from `first` to `split` are compared with all later ones.
  struct candidate {
    double strength = 0;
    std::size_t first = 0;
    std::size_t split = 0;
  };

  void add_step(double step, detail::audit_groups groups) {
    if (step < latest_step_) detail::fail("step ", step, " comes after step ", latest_step_);
    latest_step_ = step;
    const std::size_t earlier = run_.size();
    const double most = std::ceil(static_cast<double>(groups.size()) / 32);
    for (const detail::audit_group group : groups) {
      detail::power_sums own;
      for (const detail::audit_row& row : group) {
        if (!row.paired()) continue;
        if (run_.empty() && own[detail::power_sums::labels] == 0) {
          score_ = row.judge;
          label_ = row.label;
        }
        own.add(row.weight, row.judge - score_, row.label - label_);
      }
      if (own[detail::power_sums::labels] == 0) continue;
      own.sums.values[detail::power_sums::groups] = 1;
      if (run_.size() == earlier || run_.back().groups() >= most) run_.push_back({step, step});
      run_.back().of.sums.merge(own.sums);
      ++groups_;
    }
    // The looks grow apart, so that their number is the logarithm of the run's length.
    if (groups_ <= groups_at_look_ * (1 + 1.0 / 64)) return;
    groups_at_look_ = groups_;
    run_ = detail::coarsened(run_, split_step_);
    look();
  }

  /// The best split for each sign. What follows a split is compared with all before it, and also
  /// with only twice its own length, in which the policy has moved less and so explains less.
  [[nodiscard]] std::array<candidate, 4> candidates() const {
    using sums = detail::power_sums;
    std::vector<sums> before(1);
    for (const detail::stretch& each : run_) {
      before.push_back(before.back());
      before.back().sums.merge(each.of.sums);
    }
    std::array<candidate, 4> best{};
    std::vector<std::size_t> starts{0};
    for (std::size_t split = 1; split + least_stretches <= run_.size(); ++split) {
      if (!detail::starts_a_step(run_, split)) continue;
      starts.push_back(split);
      if (split < least_stretches) continue;
      const detail::joint_moments late(before.back().minus(before[split]));
      const auto compare = [&](std::size_t first) {
        const detail::joint_moments early(before[split].minus(before[first]));
        const detail::contrasts seen(early, late);
        const double size = 1 / (1 / early.labels + 1 / late.labels);
        for (std::size_t k = 0; k < best.size(); ++k) {
          const double strength = detail::rough_strength(static_cast<sign>(k), seen, size);
          if (strength > best[k].strength) best[k] = {strength, first, split};
        }
      };
      compare(0);
      const double start = 3 * before[split][sums::groups] - 2 * groups_;
      // It takes enough steps to show whether their groups err together.
      std::size_t first = starts.size() - std::min(starts.size(), std::size_t{17});
      while (first > 0 && before[starts[first]][sums::groups] > start) --first;
      if (first > 0) compare(starts[first]);
    }
    return best;
  }

  void look() {
    // With L the logarithm of the run's length, there are about L looks of about L splits each. So
    // this bar keeps the sum of their errors finite, and its constant is set by simulation.
    const double bar = std::sqrt(5 + 5 * std::log(std::log(std::max(groups_, 20.0))));
    const std::array<candidate, 4> best = candidates();
    for (std::size_t k = 0; k < best.size(); ++k) {
      const auto [rough, first, split] = best[k];
      if (rough < std::max(bar - 1, 1.1 * clearest_)) continue;
      const detail::stretches run = detail::stretches(run_).subspan(first);
      const detail::comparison parts(run.first(split - first), run.subspan(split - first));
      const auto shown = static_cast<sign>(k);
      if (!(parts.strength(shown) >= bar)) continue;
      if (change_ == judge_change::none) alarm_step_ = latest_step_;
      clearest_ = rough;
      change_ = kind_of(shown, parts);
      split_step_ = run_[split].first_step;
      since_ = detail::onset(run, split - first, shown, parts.seen(), run_[0].first_step);
      if (since_.value <= alarm_step_) since_.upper = std::min(since_.upper, alarm_step_);
    }
  }

  /// One change often shows in several signs, so its kind is told by whose scores have moved.
  static judge_change kind_of(sign shown, const detail::comparison& parts) {
    using of = detail::contrasts;
    const of& seen = parts.seen();
    const estimate worse = parts.interval(of::worse_rise);
    const estimate better = parts.interval(of::better_rise);
    if (shown == sign::lower) return judge_change::harsh;
    if (shown == sign::higher) {
      // Where hardly a better rollout is left, their scores cannot be compared.
      const double loss = -seen.each[of::reward_rise].value;
      const bool collapsed = !seen.has_both && 4 * loss > seen.better - seen.worse;
      return collapsed || worse.value > 2 * better.value ? judge_change::gamed
                                                         : judge_change::lenient;
    }
    const double plain = 0.1 * seen.score_slope * (seen.better - seen.worse);
    if (worse.lower > 0 && worse.value > std::max(plain, -2 * better.value))
      return judge_change::gamed;
    if (better.upper < 0 && -better.value > std::max(plain, 2 * worse.value))
      return judge_change::harsh;
    return judge_change::noisy;
  }

  /// The stretch from which the rises are measured, or 0 if there are too few.
  [[nodiscard]] std::size_t reported_split() const {
    std::size_t split = 0;
    double evenest = 0;
    double passed = 0;
    for (std::size_t k = 0; k + least_stretches <= run_.size(); passed += run_[k++].groups()) {
      if (k == 0 || !detail::starts_a_step(run_, k)) continue;
      if (k > 1 && run_[k].first_step == split_step_) return k;
      if (k < least_stretches || passed * (groups_ - passed) <= evenest) continue;
      evenest = passed * (groups_ - passed);
      split = k;
    }
    return split;
  }

  friend detail::state_access;
  static constexpr const char* kind = "gaming_watch";
  static void each_member(auto& self, auto& visit) {
    auto& former = self.former_;
    visit(former.all, former.points, former.looks, self.latest_step_, former.alarm_step,
          former.onset, former.earliest, former.latest);
    if constexpr (requires { visit.finished(); }) {
      if (visit.finished()) return;
    }
    visit(self.run_, self.score_, self.label_, self.groups_, self.groups_at_look_, self.change_,
          self.alarm_step_, self.clearest_, self.split_step_, self.since_.value, self.since_.lower,
          self.since_.upper);
  }
  void check_loaded() const {
    check_setting("the last step", latest_step_, {.lowest = -math::infinity()});
    for (const double each : {score_, label_, groups_, groups_at_look_, clearest_})
      check_setting("a watch's number", each, accepts::finite);
    detail::check_choice("the change", change_, judge_change::noisy);
  }

  detail::former_watch former_;
  double latest_step_ = -math::infinity();
  std::vector<detail::stretch> run_;
  /// The first score and label. The sums are about these, so that an offset costs no digits.
  double score_ = 0;
  double label_ = 0;
  /// How many groups have had a label, by now and by the last look.
  double groups_ = 0;
  double groups_at_look_ = 0;
  judge_change change_ = judge_change::none;
  double alarm_step_ = math::missing();
  /// The rough strength of the change that is reported, and its split.
  double clearest_ = 0;
  double split_step_ = math::missing();
  estimate since_;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::metrics
