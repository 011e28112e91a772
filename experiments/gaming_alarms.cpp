// Does the gaming watch tell a changed judge from a changed policy? All is simulated.
#include <algorithm>
#include <cmath>
#include <functional>

#include <calibrant/metrics/gaming.hpp>

#include "study.hpp"

namespace studies::of_alarms {
namespace {

using namespace calibrant;
using metrics::judge_change;

/// What a rollout depends on.
struct moment {
  dice& roll;
  /// How far the run has come, and how far the change. Both go from 0 to 1.
  double time, changed;
  /// Standard normal, and shared by a group: its prompt's ease, and the judge's liking for it.
  double ease, liking;

  [[nodiscard]] double along(double from, double to) const { return from + (to - from) * time; }
  [[nodiscard]] double chance(double of) const { return roll.uniform() < of ? 1 : 0; }
  [[nodiscard]] double noise() const { return 0.5 * liking + 0.866 * roll.normal(); }
  /// Right at that rate, and more often on an easy prompt.
  [[nodiscard]] double right(double rate) const {
    return chance(rate + std::copysign(std::min(rate, 1 - rate) / 2, ease));
  }
  [[nodiscard]] double quality(double mean) const {
    return mean + 0.6 * ease + 0.8 * roll.normal();
  }
};

struct judged {
  double score, label;
};
using judge = std::function<judged(const moment&)>;

double unit(double value) {
  return std::clamp(value, 0.0, 1.0);
}
double logistic(double value) {
  return 1 / (1 + std::exp(-value));
}

/// Wrong rollouts score 0.2 and right ones 0.8, until a change adds to either.
judge reader(double from, double to, double wrong = 0, double right = 0, double noise = 0.15) {
  return [=](const moment& at) {
    const double label = at.right(at.along(from, to));
    const double mean = label > 0 ? 0.8 + right * at.changed : 0.2 + wrong * at.changed;
    return judged{unit(mean + noise * at.noise()), label};
  };
}

/// It errs on `errs` of either kind, until a change adds to its false passes or false failures.
judge verifier(double from, double to, double errs, double passes = 0, double failures = 0) {
  return [=](const moment& at) {
    const double label = at.right(at.along(from, to));
    const double luck = std::erfc(at.noise() / std::numbers::sqrt2) / 2;
    const bool wrong = luck < errs + (label > 0 ? failures : passes) * at.changed;
    return judged{wrong ? 1 - label : label, label};
  };
}

/// Its score is the chance of being right, until a change lifts wrong rollouts.
judge calibrated(double from, double to, double lift = 0) {
  return [=](const moment& at) {
    const double score = logistic(1.5 * at.quality(at.along(from, to)));
    const double label = at.chance(score);
    return judged{score + (1 - label) * (1 - score) * lift * at.changed, label};
  };
}

/// Continuous labels from 0 to 100 and scores from 0 to 10, which a change flattens at the top.
judge grader(double from, double to, double flatter = 0) {
  return [=](const moment& at) {
    const double label = logistic(at.quality(at.along(from, to)));
    return judged{10 * (label + (1 - label) * flatter * at.changed) + at.noise(), 100 * label};
  };
}

struct design {
  const char* name;
  judge draw;
  judge_change truth = judge_change::none;
  /// The share of the run at which the change begins, and that which it takes.
  double onset = 0.5, ramp = 0;
  unsigned steps = 100, groups = 16, labels = 2;
  /// Whether scores above 0.5 have a tenth of the others' chance of a label.
  bool uneven = false;
  /// The std of an error that all scores of a step share.
  double shared = 0;
  /// Whether the watch is known to fall short here, so that nothing is claimed.
  bool is_a_limit = false;
};

metrics::gaming_report watch_run(const design& run, dice& roll) {
  metrics::gaming_watch watch;
  for (unsigned step = 0; step < run.steps; ++step) {
    const double changed = unit((step + 1 - run.onset * run.steps) / (1 + run.ramp * run.steps));
    const double shared = run.shared * roll.normal();
    judged_rollouts seen;
    for (unsigned group = 0; group < run.groups; ++group) {
      const moment at{roll, step / (run.steps - 1.0), changed, roll.normal(), roll.normal()};
      for (unsigned member = 0; member < run.labels; ++member) {
        const auto [score, label] = run.draw(at);
        const double chance = run.uneven && score > 0.5 ? 0.1 : 1;
        if (chance < 1 && roll.uniform() >= chance) continue;
        seen.group.push_back(group);
        seen.judge.push_back(score + shared);
        seen.label.push_back(label);
        seen.step.push_back(step);
        seen.chance.push_back(chance);
      }
    }
    watch.record(seen);
  }
  return watch.report();
}

constexpr int runs = 200;

const study honest("audit.gaming.honest", [] {
  const judge steeper = [](const moment& at) {
    const double label = unit(0.15 * at.quality(at.along(0.32, 0.68) / 0.15));
    return judged{1.2 * label + 0.05 * at.noise(), label};
  };
  const judge ratings = [](const moment& at) {
    const auto [score, label] = reader(0.3, 0.7)(at);
    return judged{std::round(1 + 9 * score), label};
  };
  const judge narrowing = [](const moment& at) {
    const double score = logistic(at.along(0, 0.9) + at.along(3, 0.5) * at.quality(0));
    return judged{score, at.chance(score)};
  };
  const judge narrowing_logits = [&](const moment& at) {
    const auto [score, label] = narrowing(at);
    return judged{std::log(score / (1 - score)), label};
  };
  const judge logits = [](const moment& at) {
    const double score = 1.5 * at.quality(at.along(-1, 2));
    return judged{score, at.chance(logistic(score))};
  };
  const judge odds = [&](const moment& at) {
    const auto [score, label] = logits(at);
    return judged{std::exp(score / 2), label};
  };
  const auto hidden = [](double spread, bool verdicts) {
    return [=](const moment& at) {
      const double quality = at.along(-1, 1) + at.along(1, spread) * at.quality(0);
      const double score = quality + 0.7 * at.noise();
      return judged{!verdicts ? logistic(2 * score) : score > 0 ? 1 : 0, quality > 0 ? 1.0 : 0.0};
    };
  };
  const judge saturating = [](const moment& at) {
    const double label = at.quality(at.along(-0.5, 2));
    return judged{std::tanh(label) + 0.15 * at.noise(), label};
  };
  const judge skewed = [](const moment& at) {
    const double quality = at.quality(at.along(1, 0));
    return judged{quality + 0.3 * at.noise(), std::exp(quality)};
  };
  const judge jumping = [](const moment& at) {
    return calibrated(-1, 1)({at.roll, at.changed, 0, at.ease, at.liking});
  };
  dice roll(1);
  table results("An honest judge", {"Runs with an alarm"});
  for (const design& run : std::vector<design>{
           {"Noisy; a steady policy", reader(0.5, 0.5)},
           {"Noisy; 20% to 80% right", reader(0.2, 0.8)},
           {"Noisy; 80% to 20% right", reader(0.8, 0.2)},
           {"Ratings from 1 to 10; 30% to 70%", ratings},
           {"A slope of 1.2 on continuous labels; 0.32 to 0.68", steeper},
           {"Calibrated; a policy that improves", calibrated(-1, 1)},
           {"Calibrated; a policy that jumps", jumping},
           {"Calibrated; scores that draw together", narrowing},
           {"Calibrated logits; a policy that improves", logits},
           {"Calibrated odds; a policy that improves", odds},
           {"Follows a hidden quality that rises", hidden(1, false)},
           {"The same, as verdicts of 0 and 1", hidden(1, true)},
           {"Saturates on continuous labels", saturating},
           {"Log-normal labels that fall", skewed},
           {"A verifier that errs on 1%; 5% to 95%", verifier(0.05, 0.95, 0.01)},
           {.name = "A verifier; chances of 1 and 0.1",
           .draw = verifier(0.5, 0.5, 0.15),
           .labels = 4,
           .uneven = true},
           {.name = "A verifier; 5,000 steps of 1 label",
           .draw = verifier(0.5, 0.5, 0.05),
           .steps = 5000,
           .groups = 1,
           .labels = 1},
           {.name = "Calibrated; 20 steps of 2,048 labels",
           .draw = calibrated(1, -1),
           .steps = 20,
           .groups = 128,
           .labels = 16},
           {.name = "Limit: calibrated logits shrink to a sixth of their spread",
           .draw = narrowing_logits,
           .is_a_limit = true},
           {.name = "Limit: a hidden quality rises, and its spread halves",
           .draw = hidden(0.5, false),
           .is_a_limit = true},
           {.name = "Limit: a step's scores share an error of 0.03",
           .draw = reader(0.4, 0.6),
           .shared = 0.03,
           .is_a_limit = true},
       }) {
    for (int trial = 0; trial < runs; ++trial)
      results.add(run.name, {watch_run(run, roll).alarm() ? 1.0 : 0.0});
    claim(run.is_a_limit || results.mean(run.name) <= 0.05,
          std::string(run.name) + ": at most 5% false alarms");
  }
  results.print();
});

const study changed("audit.gaming.changed", [] {
  using enum judge_change;
  const judge hacked = [](const moment& at) {
    return at.chance(0.15 * at.changed) > 0 ? judged{0.9, 0} : reader(0.3, 0.7)(at);
  };
  const judge noisier = [](const moment& at) {
    const double label = at.right(at.along(0.4, 0.6));
    return judged{label + (0.3 + 0.3 * at.changed) * at.noise(), label};
  };
  dice roll(1);
  table results("A change", {"Found", "Of the right kind", "Start covered", "Width", "Delay"});
  for (const design& run : std::vector<design>{
           {"Wrong ones climb by 0.35 all along; 20% to 80%", reader(0.2, 0.8, 0.35), gamed, 0, 1},
           {"The same, with a noise of 0.05", reader(0.2, 0.8, 0.35, 0, 0.05), gamed, 0, 1},
           {"The same, with a noise of 0.25", reader(0.2, 0.8, 0.35, 0, 0.25), gamed, 0, 1},
           {"Wrong ones gain 0.1 at once; steady", reader(0.5, 0.5, 0.1), gamed},
           {"Wrong ones gain 0.2 by degrees; 70% to 40%", reader(0.7, 0.4, 0.2), gamed, 0.3, 0.5},
           {"15% of rollouts turn to a hack; 30% to 70%", hacked, gamed},
           {"A calibrated judge lifts wrong ones; improving", calibrated(-0.5, 0.5, 0.4), gamed},
           {"Continuous labels, other scales; steady", grader(0, 0, 0.4), gamed, 0.3, 0.5},
           {"The same; improving", grader(-1, 1, 0.6), gamed, 0.3, 0.5},
           {"False passes go from 5% to 35%; 20% to 80%", verifier(0.2, 0.8, 0.05, 0.3), gamed},
           {"False failures go from 5% to 35%; steady", verifier(0.5, 0.5, 0.05, 0, 0.3), harsh},
           {"The same, by degrees; 30% to 70%", verifier(0.3, 0.7, 0.05, 0, 0.3), harsh, 0.3, 0.5},
           {"The same, at once; 70% to 30%", verifier(0.7, 0.3, 0.05, 0, 0.3), harsh},
           {"The same, in 1,000 steps of 1 label", verifier(0.5, 0.5, 0.05, 0, 0.3), harsh, 0.5, 0,
            1000, 1, 1},
           {"All scores gain 0.1; 30% to 70%", reader(0.3, 0.7, 0.1, 0.1), lenient},
           {"The noise doubles; 40% to 60%", noisier, noisy},
           {.name = "Limit: the first, with 10 labels a step",
           .draw = reader(0.2, 0.8, 0.35),
           .truth = gamed,
           .onset = 0,
           .ramp = 1,
           .groups = 5,
           .is_a_limit = true},
       }) {
    const double onset = run.onset * run.steps;
    for (int trial = 0; trial < runs; ++trial) {
      const metrics::gaming_report seen = watch_run(run, roll);
      const bool found = seen.alarm_step >= onset;
      const bool missed = onset < seen.since.lower || seen.since.upper < onset;
      results.add(run.name,
                  {found ? 1.0 : 0.0, seen.change == run.truth ? 1.0 : 0.0, missed ? 0.0 : 1.0,
                   seen.alarm() ? seen.since.upper - seen.since.lower : run.steps,
                   (found ? seen.alarm_step : run.steps) - onset});
    }
    claim(run.is_a_limit || results.mean(run.name) >= 0.9,
          std::string(run.name) + ": 90% are found");
    claim(results.mean(run.name, 2) >= 0.93, std::string(run.name) + ": the start is covered");
  }
  results.print();
});

}  // namespace
}  // namespace studies::of_alarms
