// A user of release 0.2: audits, active labels, the adaptive level, and the state that it saved.
#include <fstream>
#include <iterator>

#include <calibrant/backend/cpu.hpp>
#include <calibrant/calibrate/active_labels.hpp>
#include <calibrant/calibrate/adaptive_level.hpp>
#include <calibrant/core/estimate.hpp>
#include <calibrant/core/judged_rollouts.hpp>
#include <calibrant/judge/budget.hpp>
#include <calibrant/metrics/audit.hpp>
#include <calibrant/metrics/gaming.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/saved_state.hpp>

#include "../0.1/near.hpp"

using namespace calibrant;

namespace {

numbers as_numbers(auto... values) {
  return {static_cast<double>(values)...};
}

/// 40 pairs of a wrong and a right rollout, all labelled.
judged_rollouts scored(double wrong, double right) {
  judged_rollouts all{
      .group = {}, .judge = {}, .label = {}, .step = {}, .length = {}, .chance = {}};
  for (index_t i = 0; i < 80; ++i) {
    all.group.push_back(i / 2);
    all.judge.push_back(i % 2 == 0 ? wrong : right);
    all.label.push_back(i % 2 == 0 ? 0 : 1);
  }
  return all;
}

void use_audit() {
  const metrics::audit_report found =
      metrics::audit{.precision = 0.02, .same_scale = true}(scored(0.45, 0.75));
  near(as_numbers(found.rollouts, found.groups, found.labels, found.labelled_groups, found.unjudged,
                  found.enough_labels, found.same_scale),
       {80, 40, 80, 40, 0, 1, 1});
  near({found.true_reward.value, found.labels_alone.value, found.judge_mean.value,
        found.judge_error.value, found.label_skew.value, found.group_auroc.value, found.auroc.value,
        found.ece.value, found.brier.value},
       {0.5, 0.5, 0.6, 0.1, 0, 1, 1, 0.35, 0.1325});
  const metrics::audit_part& bin = found.bins.at(0);
  near({bin.start, bin.end, bin.share, bin.judge_mean, bin.true_reward.value},
       {0.4, 0.5, 0.5, 0.45, 0});
  near(as_numbers(found.length_slope.known(), found.length_spread > 0,
                  found.length_slope_at_equal_label.known(), found.gaming.alarm(),
                  found.rise_at_equal_label.known(), found.spans.size(),
                  found.worth_in_labels.upper < 0, found.labels_needed.upper < 0),
       numbers(8));
  const estimate lead = metrics::ranking_lead(scored(0.45, 0.75), scored(0.5, 0.5));
  near(as_numbers(lead.value, lead.lower <= 0.5, lead.upper >= 0.5), {0.5, 1, 1});
}

void use_budget(backend::cpu& on) {
  const numbers scores{0.2, 0.8};
  judge::budget budget(judge::budget_settings{.share = 0.5, .seed = 1, .fade = 0.95});
  budget.pick(on, scores);
  const judge::picked_labels picked = budget.pick(scores);
  near(picked.chance, {0.5, 0.5});
  numbers labels, wanted, got(2);
  for (const bool asked : picked.asked) {
    labels.push_back(asked ? 1 : math::missing());
    wanted.push_back(asked ? 2 : 0);
  }
  const batch data(column::reward = scores, column::label = labels, column::chance = picked.chance);
  const pipeline stages(calibrate::active_labels(on, budget));
  near({stages(on, data, got).get()["labelled_rollouts"]}, {0.5});
  near(got, wanted);
  near(budget.correct(on, scores, labels), wanted);
}

template <class State>
State saved(const std::string& kind) {
  std::ifstream file("state/" + kind + ".state", std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  near(as_numbers(saved_kind(bytes) == kind), {1});
  return load<State>(save(load<State>(bytes)));
}

void use_state() {
  // Every label so far was 0.25, and a pick among these scores awaits its labels.
  auto budget = saved<judge::budget>("budget");
  near(as_numbers(budget.settings().share, budget.settings().seed, budget.settings().fade),
       {0.5, 7, 0.9});
  near(budget.last_pick().chance, {0.5, 0.5});
  near(budget.correct(numbers{0.25, 0.75}, numbers(2, math::missing())), {0.25, 0.25});

  // Of two labels one was missed, which moved the level by 0.05 · 2 · (0.2 − 0.5).
  auto level = saved<calibrate::adaptive_level>("adaptive_level");
  near({level.target(), level.rate(), level.alpha(), level.coverage()}, {0.2, 0.05, 0.17, 0.5});
  diagnostics covered;
  covered.push_back({.name = "coverage", .value = 1, .count = 2});
  level.record(covered);
  near({level.alpha(), calibrate::adaptive_level(0.3, 0.02).alpha()}, {0.19, 0.3});

  // The judge was exact at step 0, and overrated by 0.25 at step 1.
  auto watch = saved<metrics::gaming_watch>("gaming_watch");
  watch.record(scored(0.5, 1));
  const metrics::gaming_report seen = watch.report();
  near({seen.alarm_step, seen.since.value, seen.rise.value, seen.rise_from}, {1, 1, 0.25, 1});
}

}  // namespace

int main() {
  backend::cpu on;
  use_audit();
  use_budget(on);
  use_state();
}
