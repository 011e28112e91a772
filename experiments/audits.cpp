// Do the audit's intervals cover, on real judges with three quarters of the labels hidden?
#include <cmath>

#include <calibrant/metrics/audit.hpp>

#include "study.hpp"

namespace studies {
namespace {

using namespace calibrant;
using metrics::audit_report;

constexpr unsigned hidings = 400;

/// With `new_prompts` the groups are drawn again too, so that the whole file is the population.
judged_rollouts with_few_labels(const judged_rollouts& all, bool new_prompts, double share,
                                dice& roll) {
  std::vector<std::vector<std::size_t>> members(all.group.size());
  for (std::size_t row = 0; row < all.group.size(); ++row)
    members[static_cast<std::size_t>(all.group[row])].push_back(row);
  std::erase_if(members, [](const auto& rows) { return rows.empty(); });
  judged_rollouts drawn;
  for (std::size_t k = 0; k < members.size(); ++k) {
    const auto any = static_cast<std::size_t>(roll.uniform() * static_cast<double>(members.size()));
    for (const std::size_t row : members[new_prompts ? any : k]) {
      drawn.group.push_back(static_cast<index_t>(k));
      drawn.judge.push_back(all.judge[row]);
      drawn.label.push_back(roll.uniform() < share ? all.label[row] : math::missing());
      if (!all.length.empty()) drawn.length.push_back(all.length[row]);
    }
  }
  return drawn;
}

void hide_labels(const std::string& name, const judged_rollouts& all) {
  const audit_report truth = metrics::audit{}(all);
  const std::vector<std::pair<std::string, estimate audit_report::*>> answers{
      {"True reward", &audit_report::true_reward},
      {"By the labels alone", &audit_report::labels_alone},
      {"The judge's error", &audit_report::judge_error},
      {"AUROC within groups", &audit_report::group_auroc},
      {"AUROC", &audit_report::auroc},
      {"ECE", &audit_report::ece},
      {"Slope on length", &audit_report::length_slope}};
  table results(name, {"Covers, new prompts", "Covers, these prompts", "Width", "Mean error"});
  dice roll(1);
  for (unsigned trial = 0; trial < hidings; ++trial) {
    const audit_report anew = metrics::audit{}(with_few_labels(all, true, 0.25, roll));
    const audit_report same = metrics::audit{}(with_few_labels(all, false, 0.25, roll));
    for (const auto& [answer, member] : answers) {
      if (!(anew.*member).known() || !(same.*member).known()) continue;
      const double wanted = (truth.*member).value;
      const auto covers = [&](const estimate& got) {
        return got.lower <= wanted && wanted <= got.upper ? 1.0 : 0.0;
      };
      const estimate& own = same.*member;
      const double unit = member == &audit_report::length_slope ? truth.length_spread : 1;
      results.add(answer, {covers(anew.*member), covers(own), (own.upper - own.lower) * unit,
                           std::abs(own.value - wanted) * unit});
    }
  }
  results.print();
  for (const std::string& answer : results.rows()) {
    // Three standard errors of so many trials below 0.95.
    claim(std::min(results.mean(answer, 0), results.mean(answer, 1)) >= 0.917,
          answer + " is covered");
  }
  claim(results.mean("True reward", 2) < results.mean("By the labels alone", 2),
        "the judge narrows the interval");
}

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
