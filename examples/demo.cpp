// Runs TRAC and RLPR on a file from sample_rollouts.py, and explains the results.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <string>
#include <vector>

#include "advantages/input_error.hpp"
#include "advantages/printable.hpp"
#include "advantages/recipe.hpp"

namespace {

using namespace advantages;

answer run_recipe(const char* name, const rollout_file& file) {
  const recipe& chosen = find_recipe(name);
  return run(make_job(chosen, file, {}));
}

template <class Values = std::vector<double>>
Values field_of(const answer& computed, std::size_t position) {
  return std::get<Values>(computed.fields[position].second);
}

std::vector<rollout_file> split_by_group(const rollout_file& file) {
  const std::vector<std::int64_t> ids = file.groups();
  std::vector<std::vector<std::size_t>> rows(static_cast<std::size_t>(std::ranges::max(ids)) + 1);
  for (std::size_t row = 0; row < ids.size(); ++row)
    rows[static_cast<std::size_t>(ids[row])].push_back(row);
  std::vector<rollout_file> groups;
  groups.reserve(rows.size());
  for (const auto& members : rows) groups.push_back(file.select(members));
  return groups;
}

const std::vector<std::string>& words_of(const rollout_file& file, std::size_t row) {
  return file.get(row, "token_text", field::kind::list).texts;
}

std::string question_of(const rollout_file& group) {
  return printable(group.get(0, "question", field::kind::text).text);
}

const char* verdict_of(const rollout_file& file, std::size_t row) {
  return file.numbers("reward")[row] > 0 ? "right" : "wrong";
}

/// Prints the table, and returns the most trusted group that has right and wrong rollouts.
const rollout_file& show_trust(const std::vector<rollout_file>& groups) {
  std::puts("\nTRAC: how far the teacher was trusted on each prompt\n");
  std::puts("  prompt  student right  expertise x discrimination x mean confidence = trust");
  const rollout_file* best = groups.data();
  double best_trust = -1;
  for (const rollout_file& group : groups) {
    const calibrant::diagnostics stats = run_recipe("trac", group).stats;
    const double trust = stats["expertise"] * stats["discrimination"] * stats["confidence"];
    const std::vector<double> rewards = group.numbers("reward");
    std::printf("  %6td  %8.0f of %zu  %9.2f   %14.2f   %15.2f   %5.2f\n", &group - groups.data(),
                std::accumulate(rewards.begin(), rewards.end(), 0.0), group.size(),
                stats["expertise"], stats["discrimination"], stats["confidence"], trust);
    if (stats["flat_groups"] == 0 && trust > best_trust) {
      best = &group;
      best_trust = trust;
    }
  }
  return *best;
}

void show_credit(const rollout_file& group) {
  constexpr double worth_showing = 0.01;
  std::printf(
      "\nTRAC: which tokens got credit. Each gets its rollout's GRPO advantage, plus the\n"
      "teacher's term, shown in brackets where it reaches %g.\n\n  %s\n\n",
      worth_showing, question_of(group).c_str());
  const std::vector<double> grpo = field_of(run_recipe("grpo", group), 0);
  const auto trac = field_of<lists<double>>(run_recipe("trac", group), 0);
  for (std::size_t row = 0; row < group.size(); ++row) {
    std::printf("  %s %+.2f ", verdict_of(group, row), grpo[row]);
    auto token = static_cast<std::size_t>(trac.offsets[row]);
    for (const std::string& word : words_of(group, row)) {
      const double credit = trac.values.at(token++) - grpo[row];
      std::printf("%s", printable(word).c_str());
      if (std::abs(credit) >= worth_showing) std::printf("[%+.2f]", credit);
    }
    std::puts("");
  }
}

void show_reference_rewards(const rollout_file& group) {
  std::puts(
      "\nRLPR: the same rollouts without the verifier. The reward is how much the reasoning\n"
      "raises the probability of the reference answer, plus a little for the format.\n");
  std::puts("        reward  advantage");
  const answer rlpr = run_recipe("rlpr", group);
  for (std::size_t row = 0; row < group.size(); ++row) {
    const std::vector<std::string>& words = words_of(group, row);
    std::printf("  %s %6.2f  %+9.2f  %s\n", verdict_of(group, row), field_of(rlpr, 0)[row],
                field_of(rlpr, 1)[row],
                printable(std::accumulate(words.begin(), words.end(), std::string())).c_str());
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) refuse("usage: demo ROLLOUTS.jsonl");
  const rollout_file file = rollout_file::read(argv[1]);
  const std::vector<rollout_file> groups = split_by_group(file);
  std::printf("%zu rollouts of a student model on %zu prompts, scored by a teacher model.\n",
              file.size(), groups.size());
  const rollout_file& shown = show_trust(groups);
  show_credit(shown);
  show_reference_rewards(shown);
  return 0;
} catch (const std::exception& failure) {
  static_cast<void>(std::fprintf(stderr, "demo: %s\n", printable(failure.what()).c_str()));
  return 1;
}
