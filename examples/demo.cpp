// Runs TRAC, RLPR and a mix of the two on a file from sample_rollouts.py, and explains the results.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include <calibrant/backend/cpu.hpp>
#include <calibrant/calibrate/per_rollout.hpp>
#include <calibrant/recipes/rlpr.hpp>
#include <calibrant/recipes/trac.hpp>
#include <calibrant/reward/sum.hpp>

#include "json_lines.hpp"

namespace {

using namespace calibrant;
using floats = std::vector<float>;

/// Keeps a model's line breaks, and any other control character, out of the terminal.
std::string printable(const std::string& text) {
  const std::string quoted = nlohmann::json(text).dump(-1, ' ', true);
  return quoted.substr(1, quoted.size() - 2);
}

struct outcome {
  floats values;
  diagnostics stats;
};

/// One prompt's rollouts, in float32 as a trainer holds them.
class prompt {
 public:
  prompt(backend::cpu& on, json_lines rollouts) : on_(on), file_(std::move(rollouts)) {}

  [[nodiscard]] std::size_t size() const { return file_.size(); }
  [[nodiscard]] bool is_right(std::size_t row) const { return rewards_[row] > 0; }
  [[nodiscard]] const char* verdict(std::size_t row) const {
    return is_right(row) ? "right" : "wrong";
  }
  [[nodiscard]] std::string question() const { return printable(file_.rows[0].at("question")); }
  [[nodiscard]] std::vector<std::string> words(std::size_t row) const {
    return file_.rows[row].at("token_text");
  }

  [[nodiscard]] outcome by_rollout(const auto& stages) const {
    return run(stages, size(), column::reward = rewards_);
  }
  [[nodiscard]] outcome by_token(const auto& stages) const {
    return run(stages, student_.size(), column::reward = rewards_);
  }
  [[nodiscard]] floats without_verifier(const auto& stages) const {
    return run(stages, size()).values;
  }

 private:
  [[nodiscard]] outcome run(const auto& stages, std::size_t outputs,
                            const auto&... verifier) const {
    const auto rows = static_cast<index_t>(size());
    const group_index groups(on_, fixed_groups{rows, rows});
    const batch data(
        groups, verifier..., column::teacher_pass_rate = pass_rates_,
        column::format_ok = format_ok_, column::offsets = offsets_, column::logprobs = student_,
        column::teacher_logprobs = teacher_, column::teacher_entropy = entropy_,
        column::reference_offsets = reference_offsets_, column::reference_logprobs = reference_,
        column::baseline_logprobs = baseline_);
    outcome made{floats(outputs), {}};
    made.stats = stages(on_, data, made.values).get();
    return made;
  }

  backend::cpu& on_;
  json_lines file_;
  std::vector<double> rewards_ = file_.numbers("reward");
  std::vector<double> pass_rates_ = file_.numbers("teacher_pass_rate");
  std::vector<double> format_ok_ = file_.numbers("format_ok");
  std::vector<index_t> offsets_ = file_.offsets("logprobs");
  std::vector<index_t> reference_offsets_ = file_.offsets("reference_logprobs");
  floats student_ = file_.numbers<float>("logprobs");
  floats teacher_ = file_.numbers<float>("teacher_logprobs");
  floats entropy_ = file_.numbers<float>("teacher_entropy");
  floats reference_ = file_.numbers<float>("reference_logprobs");
  floats baseline_ = file_.numbers<float>("baseline_logprobs");
};

std::vector<prompt> split_by_prompt(backend::cpu& on, const json_lines& file) {
  std::map<nlohmann::json, json_lines> groups;
  for (const auto& row : file.rows) groups[row.at("group")].rows.push_back(row);
  std::vector<prompt> prompts;
  prompts.reserve(groups.size());
  for (const auto& group : groups) prompts.emplace_back(on, group.second);
  return prompts;
}

/// Prints the table, and returns the most trusted prompt that has right and wrong rollouts.
const prompt& show_trust(const std::vector<prompt>& prompts) {
  std::puts("\nTRAC: how far the teacher was trusted on each prompt\n");
  std::puts("  prompt  student right  expertise x discrimination x mean confidence = trust");
  const prompt* best = prompts.data();
  double best_trust = -1;
  for (const prompt& each : prompts) {
    const diagnostics stats = each.by_token(recipes::trac()).stats;
    const double trust = stats["expertise"] * stats["discrimination"] * stats["confidence"];
    int right = 0;
    for (std::size_t row = 0; row < each.size(); ++row) right += each.is_right(row) ? 1 : 0;
    std::printf("  %6td  %8d of %zu  %9.2f   %14.2f   %15.2f   %5.2f\n", &each - prompts.data(),
                right, each.size(), stats["expertise"], stats["discrimination"],
                stats["confidence"], trust);
    if (stats["flat_groups"] == 0 && trust > best_trust) {
      best = &each;
      best_trust = trust;
    }
  }
  return *best;
}

void show_credit(const prompt& shown) {
  constexpr double worth_showing = 0.01;
  std::printf(
      "\nTRAC: which tokens got credit. Each gets its rollout's GRPO advantage, plus the\n"
      "teacher's term, shown in brackets where it reaches %g.\n\n  %s\n\n",
      worth_showing, shown.question().c_str());
  const floats grpo = shown.by_rollout(pipeline(advantage::grpo{})).values;
  const floats trac = shown.by_token(recipes::trac()).values;
  std::size_t token = 0;
  for (std::size_t row = 0; row < shown.size(); ++row) {
    std::printf("  %s %+.2f ", shown.verdict(row), grpo[row]);
    for (const std::string& word : shown.words(row)) {
      const double credit = trac.at(token++) - grpo[row];
      std::printf("%s", printable(word).c_str());
      if (std::abs(credit) >= worth_showing) std::printf("[%+.2f]", credit);
    }
    std::puts("");
  }
}

void show_rollouts(const prompt& shown, const auto& source) {
  std::puts("        reward  advantage");
  const floats rewards = shown.without_verifier(pipeline(source));
  const floats credit = shown.without_verifier(pipeline(source, advantage::grpo{}));
  for (std::size_t row = 0; row < shown.size(); ++row) {
    const std::vector<std::string> words = shown.words(row);
    std::printf("  %s %6.2f  %+9.2f  %s\n", shown.verdict(row), rewards[row], credit[row],
                printable(std::accumulate(words.begin(), words.end(), std::string())).c_str());
  }
}

/// Of the pairs of a right and a wrong rollout of one prompt, how many the source ranks rightly.
void show_agreement(const char* name, const std::vector<prompt>& prompts, const auto& source) {
  int pairs = 0;
  int agreed = 0;
  for (const prompt& each : prompts) {
    const floats rewards = each.without_verifier(pipeline(source));
    for (std::size_t i = 0; i < each.size(); ++i) {
      for (std::size_t j = 0; j < each.size(); ++j) {
        if (!each.is_right(i) || each.is_right(j)) continue;
        ++pairs;
        agreed += rewards[i] > rewards[j] ? 1 : 0;
      }
    }
  }
  std::printf("  %-26s %d of %d\n", name, agreed, pairs);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: demo ROLLOUTS.jsonl");
  backend::cpu on;
  const auto file = json_lines::read(argv[1]);
  const std::vector<prompt> prompts = split_by_prompt(on, file);
  std::printf(
      "%zu rollouts of a student model on %zu prompts, scored by a teacher model.\n"
      "Tokens are in float32, on this processor's %s path.\n",
      file.size(), prompts.size(), name(on.settings().isa));
  const prompt& shown = show_trust(prompts);
  show_credit(shown);

  const reward::reference_probability rlpr{};
  std::puts(
      "\nRLPR: the same rollouts without the verifier. The reward is how much the reasoning\n"
      "raises the probability of the reference answer, plus a little for the format.\n");
  show_rollouts(shown, rlpr);

  const calibrate::reliability_product trust(calibrate::discrimination{}, calibrate::confidence{});
  const reward::sum mix(
      rlpr, pipeline(reward::teacher_logprob{}, trust.against(rlpr), calibrate::token_mean{}));
  std::puts(
      "\nA mix of our own, also without the verifier: RLPR's reward plus the teacher's mean\n"
      "reward, trusted as far as the teacher is sure and ranks the group as RLPR does.\n\n"
      "  sum(rlpr, pipeline(teacher_logprob{}, trust.against(rlpr), token_mean{}))\n");
  show_rollouts(shown, mix);

  std::puts(
      "\nPairs of a right and a wrong rollout in which the right one has the higher reward:\n");
  show_agreement("the teacher's mean reward", prompts,
                 pipeline(reward::teacher_logprob{}, calibrate::token_mean{}));
  show_agreement("RLPR", prompts, rlpr);
  show_agreement("the mix", prompts, mix);
  return 0;
} catch (const std::exception& failure) {
  static_cast<void>(std::fprintf(stderr, "demo: %s\n", printable(failure.what()).c_str()));
  return 1;
}
