// Do the audit's intervals cover, and does it refuse the labels that cannot support them?
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <functional>

#include <calibrant/metrics/audit.hpp>

#include "study.hpp"

namespace studies {
namespace {

using namespace calibrant;
using metrics::audit_report;

constexpr unsigned audit_trials = 1000;

/// The groups are drawn again too, so that the whole file is the population.
judged_rollouts with_few_labels(const judged_rollouts& all, double share, dice& roll) {
  std::vector<std::vector<std::size_t>> members(all.group.size());
  for (std::size_t row = 0; row < all.group.size(); ++row)
    members[static_cast<std::size_t>(all.group[row])].push_back(row);
  std::erase_if(members, [](const auto& rows) { return rows.empty(); });
  judged_rollouts drawn;
  for (std::size_t k = 0; k < members.size(); ++k) {
    const auto any = static_cast<std::size_t>(roll.uniform() * static_cast<double>(members.size()));
    for (const std::size_t row : members[any]) {
      drawn.group.push_back(static_cast<index_t>(k));
      drawn.judge.push_back(all.judge[row]);
      drawn.label.push_back(roll.uniform() < share ? all.label[row] : math::missing());
      if (!all.length.empty()) drawn.length.push_back(all.length[row]);
    }
  }
  return drawn;
}

/// Each answer's coverage, in the trials that give it. The first row is the share that give any.
void add_coverage(table& results, const audit_report& got, const audit_report& truth) {
  using of = audit_report;
  results.add("given", {got.enough_labels ? 1.0 : 0.0});
  for (const auto& [name, member] : {std::pair{"true_reward", &of::true_reward},
                                     {"labels_alone", &of::labels_alone},
                                     {"judge_error", &of::judge_error},
                                     {"group_auroc", &of::group_auroc},
                                     {"auroc", &of::auroc},
                                     {"ece", &of::ece},
                                     {"brier", &of::brier},
                                     {"false_passes", &of::false_passes},
                                     {"false_failures", &of::false_failures},
                                     {"length_slope", &of::length_slope}}) {
    const auto [value, lower, upper] = got.*member;
    const double wanted = (truth.*member).value;
    if (!math::is_missing(value + wanted))
      results.add(name, {lower <= wanted && wanted <= upper ? 1.0 : 0.0});
  }
}

/// Prints a row of the table, against the audit of a population with all its labels.
void cover(const std::string& name, const judged_rollouts& population,
           const std::function<judged_rollouts()>& sample) {
  const audit_report truth = metrics::audit{}(population);
  table results(name, {"Covers"});
  moments width;
  for (unsigned trial = 0; trial < audit_trials; ++trial) {
    const audit_report got = metrics::audit{}(sample());
    add_coverage(results, got, truth);
    if (got.enough_labels) width.add(got.true_reward.upper - got.true_reward.lower);
  }
  std::string least = "true_reward";
  for (const std::string& answer : results.rows()) {
    if (answer != "given" && results.mean(answer) < results.mean(least)) least = answer;
  }
  std::printf("| %s | %.3f | %.3f | %.3f | %.3f, `%s` |\n", name.c_str(), 1 - results.mean("given"),
              width.mean, results.mean("true_reward"), results.mean(least), least.c_str());
  claim(results.mean(least) >= 0.93, name + ": every interval covers");
  claim(results.mean("given") >= 0.98, name + ": random labels are seldom refused");
}

void hide_labels(const std::string& name, const judged_rollouts& all) {
  dice roll(1);
  cover(name, all, [&] { return with_few_labels(all, 0.25, roll); });
}

struct design {
  const char* name;
  /// The label of a rollout, from a normal number that its group shares and one of its own.
  std::function<double(double, double)> label = [](double ease, double luck) {
    return ease + luck > 0 ? 1 : 0;
  };
  /// Its score, from its label and a normal number of which its group shares half the variance.
  std::function<double(double, double)> score = [](double truth, double noise) {
    return std::clamp(0.25 + 0.5 * truth + 0.2 * noise, 0.0, 1.0);
  };
  unsigned groups = 100, size = 8;
  std::function<double(double)> chance = [](double) { return 0.25; };
  bool whole_groups = false;
  bool tells_chances = true;

  [[nodiscard]] judged_rollouts draw(dice& roll, bool population = false) const {
    judged_rollouts drawn;
    for (unsigned group = 0; group < (population ? 200'000 / size : groups); ++group) {
      const double ease = roll.normal();
      const double liking = roll.normal();
      const double turn = roll.uniform();
      for (unsigned member = 0; member < size; ++member) {
        const double truth = label(ease, roll.normal());
        const double given = score(truth, (liking + roll.normal()) / std::numbers::sqrt2);
        const double asked = population ? 1 : chance(given);
        drawn.group.push_back(group);
        drawn.judge.push_back(given);
        drawn.label.push_back((whole_groups ? turn : roll.uniform()) < asked ? truth
                                                                             : math::missing());
        if (tells_chances) drawn.chance.push_back(asked);
      }
    }
    return drawn;
  }
};

const study simulated_audits("audit.simulated", [] {
  const auto at = [](double share) { return [=](double) { return share; }; };
  const auto rare = [](double ease, double luck) { return ease > 1.8 && luck > 0 ? 1 : 0; };
  const auto log_normal = [](double ease, double luck) {
    return std::exp(0.5 * ease + 0.866 * luck);
  };
  const auto logarithm = [](double truth, double noise) { return std::log(truth) + noise; };
  const auto verdict = [](double truth, double noise) {
    return noise > (truth > 0 ? -0.84 : 2) ? 1 : 0;
  };
  const auto grade = [](double ease, double luck) {
    return std::clamp(std::round(3 + ease + luck), 0.0, 4.0);
  };
  const auto rating = [](double truth, double noise) { return std::round(2 * truth + 2 * noise); };
  dice roll(1);
  for (const design& run : std::vector<design>{
           {.name = "200 labels on random rows"},
           {.name = "30 whole groups of 5",
           .groups = 300,
           .size = 5,
           .chance = at(0.1),
           .whole_groups = true},
           {.name = "12 groups of 16", .groups = 12, .size = 16, .chance = at(1)},
           {.name = "Successes in 4% of 60 prompts",
           .label = rare,
           .groups = 60,
           .size = 16,
           .chance = at(0.5)},
           {.name = "The same, of 400 prompts", .label = rare, .groups = 400, .chance = at(0.5)},
           {.name = "Chances of 0.3 and 0.01",
           .groups = 400,
           .chance = [](double score) { return score > 0.5 ? 0.3 : 0.01; }},
           {.name = "60 log-normal labels",
           .label = log_normal,
           .score = logarithm,
           .groups = 60,
           .size = 4},
           {.name = "The same, with a σ of 1.5",
           .label = [=](double ease, double luck) { return std::pow(log_normal(ease, luck), 1.5); },
           .score = logarithm,
           .groups = 60,
           .size = 4},
           {.name = "A verifier that errs on few prompts",
           .score = [](double truth, double noise) { return noise > 2 ? 1 - truth : truth; },
           .groups = 40,
           .size = 16,
           .chance = at(1)},
           {.name = "A verifier with 20% false failures", .score = verdict, .chance = at(0.5)},
           {.name = "Grades from 0 to 4, on another scale", .label = grade, .score = rating}}) {
    cover(run.name, run.draw(roll, true), [&] { return run.draw(roll); });
  }

  std::puts("");
  table refused("Labels, with no chances", {"Refused"});
  for (const auto& [name, chance] : std::vector<std::pair<const char*, double (*)(double)>>{
           {"Only where the judge is unsure",
            [](double f) { return std::abs(f - 0.5) < 0.15 ? 0.5 : 0; }},
           {"Only where it is sure", [](double f) { return std::abs(f - 0.5) > 0.25 ? 0.4 : 0; }},
           {"Only on the top scores", [](double f) { return f > 0.8 ? 1.0 : 0; }},
           {"Three times as often where it is unsure",
            [](double f) { return std::abs(f - 0.5) < 0.15 ? 0.45 : 0.15; }}}) {
    const design run{.name = name, .chance = chance, .tells_chances = false};
    for (unsigned trial = 0; trial < audit_trials / 5; ++trial)
      refused.add(name, {metrics::audit{}(run.draw(roll)).enough_labels ? 0.0 : 1.0});
    claim(refused.mean(name) >= 0.9, std::string(name) + ": refused");
  }
  refused.print();
});

const study on_gsm8k("audit.gsm8k", [] {
  const auto file = read_data("gsm8k_judge.jsonl");
  const judged_rollouts all{.group = file.groups(),
                            .judge = file.numbers("judge"),
                            .label = file.numbers("reward"),
                            .length = file.numbers("length")};
  const audit_report whole = metrics::audit{}(all);
  claim(std::abs(whole.group_auroc.value - 0.954069) + std::abs(whole.auroc.value - 0.964516) +
                std::abs(whole.brier.value - 0.112502) <
            2e-6,
        "with all labels, the metrics are those that were computed apart");
  hide_labels("GSM8K", all);
});

const study on_humaneval_judge("audit.humaneval", [] {
  const auto file = read_data("humaneval_judge.jsonl");
  numbers ratings = file.numbers("rating_with_reference");
  for (double& rating : ratings) rating /= 4;
  hide_labels("HumanEval", {file.groups(), ratings, file.numbers("reward")});
});

// Only the rows that have a label, so that the truth is known.
const study on_arena_judge("audit.arena", [] {
  auto file = read_data("arena_judge.jsonl");
  std::erase_if(file.rows, [](const auto& row) { return row.at("oracle").is_null(); });
  hide_labels("Arena", {file.groups(), file.numbers("judge"), file.numbers("oracle")});
});

}  // namespace
}  // namespace studies
