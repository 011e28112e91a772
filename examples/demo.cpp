// Runs TRAC and RLPR on a file from sample_rollouts.py, and then learns a mix from a few labels.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <calibrant/backend/cpu.hpp>
#include <calibrant/calibrate/per_rollout.hpp>
#include <calibrant/fit/mix.hpp>
#include <calibrant/metrics/audit.hpp>
#include <calibrant/recipes/trac.hpp>
#include <calibrant/reward/reference_probability.hpp>

#include "json_lines.hpp"

namespace {

using namespace calibrant;
using numbers = std::vector<double>;
using named_scores = std::vector<std::pair<std::string, numbers>>;

/// Keeps a model's line breaks, and any other control character, out of the terminal.
std::string printable(const std::string& text) {
  const std::string quoted = nlohmann::json(text).dump(-1, ' ', true);
  return quoted.substr(1, quoted.size() - 2);
}

/// The file's fields, as the columns of a batch.
struct sample {
  json_lines file;
  std::vector<index_t> prompts = file.groups();
  std::vector<index_t> offsets = file.offsets("logprobs");
  std::vector<index_t> reference_offsets = file.offsets("reference_logprobs");
  numbers verifier = file.numbers("reward");
  numbers pass_rates = file.numbers("teacher_pass_rate");
  numbers format_ok = file.numbers("format_ok");
  numbers student = file.numbers("logprobs");
  numbers teacher = file.numbers("teacher_logprobs");
  numbers entropy = file.numbers("teacher_entropy");
  numbers reference = file.numbers("reference_logprobs");
  numbers baseline = file.numbers("baseline_logprobs");

  /// A pipeline sees the verifier's reward only if it is among the `further` columns.
  [[nodiscard]] numbers run(const auto& stages, std::size_t outputs, const auto&... further) const {
    backend::cpu on;
    const group_index groups(on, prompts);
    const batch data(
        groups, further..., column::teacher_pass_rate = pass_rates, column::format_ok = format_ok,
        column::offsets = offsets, column::logprobs = student, column::teacher_logprobs = teacher,
        column::teacher_entropy = entropy, column::reference_offsets = reference_offsets,
        column::reference_logprobs = reference, column::baseline_logprobs = baseline);
    numbers values(outputs);
    stages(on, data, values).get();
    return values;
  }
};

/// Among prompts with right and wrong rollouts, the row of the token that the teacher raised most.
std::size_t most_praised(const sample& data, const numbers& grpo, const numbers& trac) {
  std::pair<double, std::size_t> best{0, 0};
  for (std::size_t row = 0; row < grpo.size(); ++row) {
    if (grpo[row] == 0) continue;
    for (index_t token = data.offsets[row]; token < data.offsets[row + 1]; ++token)
      best = std::max(best, {trac[static_cast<std::size_t>(token)] - grpo[row], row});
  }
  return best.second;
}

void show_one_prompt(const sample& data, const numbers& rlpr) {
  constexpr double worth_showing = 0.01;
  const auto verified = column::reward = data.verifier;
  const numbers grpo = data.run(pipeline(advantage::grpo{}), data.file.size(), verified);
  const numbers trac = data.run(recipes::trac(), data.student.size(), verified);
  const std::size_t shown = most_praised(data, grpo, trac);
  std::printf(
      "\nTRAC gives each token its rollout's GRPO advantage, plus a teacher's opinion of the\n"
      "token, as far as the teacher is trusted. That term is in brackets where it reaches %g.\n"
      "RLPR needs no verifier. Its reward is how much the reasoning raises the probability of\n"
      "the reference answer, plus a little for the format.\n\n  %s\n\n  verifier  RLPR   GRPO\n",
      worth_showing, printable(data.file.rows[shown].at("question")).c_str());
  for (std::size_t row = 0; row < data.file.size(); ++row) {
    if (data.prompts[row] != data.prompts[shown]) continue;
    std::printf("  %8g  %.2f  %+.2f ", data.verifier[row], rlpr[row], grpo[row]);
    auto token = static_cast<std::size_t>(data.offsets[row]);
    for (const auto& word : data.file.rows[row].at("token_text")) {
      const double credit = trac.at(token++) - grpo[row];
      std::printf("%s", printable(word).c_str());
      if (std::abs(credit) >= worth_showing) std::printf("[%+.2f]", credit);
    }
    std::puts("");
  }
}

/// The verifier's reward for the first two rollouts of each prompt, and NaN for the others.
numbers few_labels(const sample& data) {
  numbers labels = data.verifier;
  std::map<index_t, int> seen;
  for (std::size_t row = 0; row < labels.size(); ++row) {
    if (++seen[data.prompts[row]] > 2) labels[row] = math::missing();
  }
  return labels;
}

/// What one would do without labels: divide each signal by its std, and add them up.
numbers equal_sum(const named_scores& signals) {
  numbers sum(signals[0].second.size());
  for (const auto& [name, values] : signals) {
    moments all;
    for (const double value : values) all.add(value);
    const double spread = std::sqrt(all.population_variance());
    for (std::size_t row = 0; row < sum.size(); ++row)
      sum[row] += spread > 0 ? values[row] / spread : 0;
  }
  return sum;
}

/// The rollouts that had no label, with their scores and the verifier's reward.
judged_rollouts held_out(const sample& data, const numbers& labels, const numbers& scores) {
  judged_rollouts rest;
  for (std::size_t row = 0; row < labels.size(); ++row) {
    if (!math::is_missing(labels[row])) continue;
    rest.judge.push_back(scores[row]);
    rest.label.push_back(data.verifier[row]);
    rest.group.push_back(data.prompts[row]);
  }
  return rest;
}

void print(const estimate& found) {
  std::printf("   %5.2f (%5.2f to %5.2f)", found.value, found.lower, found.upper);
}

void show_mix(const sample& data, named_scores signals) {
  const numbers labels = few_labels(data);
  fit::signals known;
  for (const auto& [name, values] : signals) known.add(name, values);
  const fit::mix mix(known, labels, data.prompts);
  std::printf(
      "\nNow suppose that the verifier is costly, and labels only each prompt's first two\n"
      "rollouts. From those %zu labels, of which %td say \"right\", a mix learns what three cheap\n"
      "signals are worth: the teacher's mean reward, RLPR's, and a check of the format.\n\n"
      "  %-11s    weight (95%% interval)\n",
      mix.labels(), std::ranges::count(labels, 1.0), "");
  for (const fit::signal_report& signal : mix.report()) {
    std::printf("  %-11s", signal.name.c_str());
    print(signal.weight);
    std::puts("");
  }

  const auto mixed = held_out(data, labels, mix.predictions(known, data.prompts));
  const metrics::audit_report audit = metrics::audit{}(mixed);
  if (!audit.group_auroc.known())
    throw std::runtime_error("a comparison needs 10 prompts with right and wrong rollouts left");
  std::printf(
      "\nThe mix saw no label of the other %zu rollouts. Among those, how often does a right\n"
      "rollout score above a wrong one of the same prompt? Chance gives 0.5.\n\n"
      "  %-11s    how often                the mix's lead\n",
      mixed.judge.size(), "");
  signals.emplace_back("equal sum", equal_sum(signals));
  for (const auto& [name, values] : signals) {
    const auto rival = held_out(data, labels, values);
    std::printf("  %-11s", name.c_str());
    print(metrics::audit{}(rival).group_auroc);
    print(metrics::ranking_lead(mixed, rival));
    std::puts("");
  }
  std::printf("  %-11s", "the mix");
  print(audit.group_auroc);
  std::puts(
      "\n\nWhere a lead's interval holds 0, this sample is too small to say which is better.\n"
      "docs/judge-results.md has such comparisons on larger data sets.");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: demo ROLLOUTS.jsonl");
  const sample data{json_lines::read(argv[1])};
  const std::size_t rollouts = data.file.size();
  std::printf("%zu rollouts of a student model, scored by a verifier and by a teacher model.\n",
              rollouts);
  const numbers rlpr = data.run(pipeline(reward::reference_probability{}), rollouts);
  show_one_prompt(data, rlpr);
  const numbers teacher =
      data.run(pipeline(reward::teacher_logprob{}, calibrate::token_mean{}), rollouts);
  show_mix(data, {{"teacher", teacher}, {"RLPR", rlpr}, {"format", data.format_ok}});
  return 0;
} catch (const std::exception& failure) {
  static_cast<void>(std::fprintf(stderr, "demo: %s\n", printable(failure.what()).c_str()));
  return 1;
}
