// False alarms of the gaming watch over whole runs, and its delay to a true one. All is simulated.
#include <cmath>

#include <calibrant/metrics/gaming.hpp>

#include "study.hpp"

namespace studies {
namespace {

using namespace calibrant;

struct scenario {
  const char* name;
  unsigned groups = 16;
  unsigned steps = 500;
  /// How often the judge passes a wrong rollout, and fails a right one.
  double errs = 0.15;
  /// The share of groups in which it errs on all rollouts or on none.
  double together = 0;
  bool uneven_chances = false;
  /// What is added to the first rate from step 100 on, over so many steps.
  double rise = 0;
  double ramp = 1;
};

constexpr double onset = 100;

/// Groups of 8, with a quarter labelled.
metrics::gaming_report watch_run(const scenario& run, dice& roll) {
  metrics::gaming_watch watch;
  for (unsigned step = 0; step < run.steps && !watch.report().alarm(); ++step) {
    const double gamed = run.rise * std::clamp((step + 1 - onset) / run.ramp, 0.0, 1.0);
    judged_rollouts seen;
    for (unsigned group = 0; group < run.groups; ++group) {
      const double ease = roll.uniform();
      const double shared = roll.uniform() < run.together ? roll.uniform() : -1;
      for (int member = 0; member < 8; ++member) {
        const bool right = roll.uniform() < ease;
        const bool errs = (shared < 0 ? roll.uniform() : shared) < run.errs + (right ? 0 : gamed);
        const double chance = !run.uneven_chances ? 0.25 : right != errs ? 0.04 : 0.46;
        if (roll.uniform() >= chance) continue;
        seen.group.push_back(group);
        seen.judge.push_back(right != errs ? 1 : 0);
        seen.label.push_back(right ? 1 : 0);
        seen.step.push_back(step);
        seen.chance.push_back(chance);
      }
    }
    watch.record(seen);
  }
  return watch.report();
}

const study gaming("audit.gaming", [] {
  dice roll(1);
  table honest("No gaming", {"Runs with an alarm"});
  for (const scenario& run : {scenario{"500 steps of 16 groups"},
                              {.name = "5,000 steps of 2 groups", .groups = 2, .steps = 5000},
                              {.name = "A judge that errs on 1%", .errs = 0.01},
                              {.name = "Errors that whole groups share", .together = 1},
                              {.name = "Chances of 0.04 and 0.46", .uneven_chances = true}}) {
    for (int trial = 0; trial < 400; ++trial)
      honest.add(run.name, {watch_run(run, roll).alarm() ? 1.0 : 0.0});
    claim(honest.mean(run.name) <= 0.05, "false alarms stay at or under 5%");
  }
  honest.print();

  table gamed("The gap rises by", {"Steps to the alarm", "Found", "Start within its interval"});
  for (const scenario& run : {scenario{.name = "0.05 at once", .rise = 0.1},
                              {.name = "0.1 at once", .rise = 0.2},
                              {.name = "0.2 at once", .rise = 0.4},
                              {.name = "0.2 over 100 steps", .rise = 0.4, .ramp = 100}}) {
    for (int trial = 0; trial < 400; ++trial) {
      const metrics::gaming_report seen = watch_run(run, roll);
      const bool found = seen.alarm_step >= onset;
      gamed.add(run.name, {(found ? seen.alarm_step : run.steps) - onset, found ? 1.0 : 0.0,
                           seen.since.lower <= onset && onset <= seen.since.upper ? 1.0 : 0.0});
    }
  }
  gamed.print();
  claim(gamed.mean("0.1 at once", 1) >= 0.95, "a rise of 0.1 is found");
});

}  // namespace
}  // namespace studies
