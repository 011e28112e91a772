// What 150 labels buy on real judges: a mix, against each signal alone and their equal sum.
#include <calibrant/advantage/dr_grpo.hpp>
#include <calibrant/fit/mix.hpp>
#include <calibrant/fit/split.hpp>
#include <calibrant/pipeline.hpp>

#include "study.hpp"

namespace studies::mixes {
namespace {

using namespace calibrant;
using ids = std::vector<std::int64_t>;

struct data_set {
  const char* title;
  const char* file;
  const char* label;
  /// Rollouts that share this field stay on one side of a split.
  const char* unit;
  std::vector<const char*> signals;
};

/// 150 of the training labels, at random or a group at a time.
numbers few_labels(const numbers& truth, const ids& groups, const std::vector<bool>& training,
                   bool whole_groups, unsigned seed) {
  std::vector<std::pair<std::uint64_t, std::size_t>> order;
  for (std::size_t row = 0; row < truth.size(); ++row) {
    const index_t key = whole_groups ? groups[row] : static_cast<index_t>(row);
    if (training[row] && !math::is_missing(truth[row]))
      order.emplace_back(detail::draw(~std::uint64_t{seed}, key), row);
  }
  std::sort(order.begin(), order.end());
  numbers labels(truth.size(), math::missing());
  for (std::size_t k = 0; k < 150; ++k) labels[order.at(k).second] = truth[order[k].second];
  return labels;
}

/// Each signal is standardised, and one that failed adds nothing.
numbers equal_sum(const std::vector<numbers>& signals) {
  numbers sum(signals[0].size());
  for (const numbers& signal : signals) {
    moments all;
    for (const double value : signal) {
      if (!math::is_missing(value)) all.add(value);
    }
    for (std::size_t row = 0; row < sum.size(); ++row)
      sum[row] += math::value_or(signal[row] - all.mean, 0) / std::sqrt(all.sample_variance());
  }
  return sum;
}

void measure(const data_set& data) {
  const json_lines file = read_data(data.file);
  const numbers truth = file.numbers(data.label);
  const numbers unit_numbers = file.numbers(data.unit);
  const ids units(unit_numbers.begin(), unit_numbers.end());
  const ids groups = file.groups();
  const group_index index(on(), groups);
  fit::signals signals;
  std::vector<numbers> columns;
  for (const char* name : data.signals) signals.add(name, columns.emplace_back(file.numbers(name)));

  table results(data.title, {"Cosine"});
  for (unsigned split = 0; split < 40; ++split) {
    const std::vector<bool> training = fit::split_by_prompt(units, 0.5, split);
    const auto held_out_advantages = [&](numbers rewards) {
      for (std::size_t row = 0; row < rewards.size(); ++row) {
        if (training[row] || math::is_missing(truth[row])) rewards[row] = math::missing();
      }
      numbers advantages(rewards.size());
      pipeline(advantage::dr_grpo{})(on(), batch(index, column::reward = rewards), advantages)
          .get();
      return advantages;
    };
    const numbers wanted = held_out_advantages(truth);
    const auto add = [&](const char* name, const numbers& rewards) {
      results.add(name, {cosine(held_out_advantages(rewards), wanted)});
    };
    for (std::size_t j = 0; j < columns.size(); ++j) add(data.signals[j], columns[j]);
    add("Equal sum", equal_sum(columns));
    for (const bool whole : {false, true}) {
      const fit::mix mix(signals, few_labels(truth, groups, training, whole, split), groups);
      add(whole ? "Mix, whole groups" : "Mix, scattered", mix.predictions(signals, groups));
    }
  }
  results.print();
  const double worse = std::min(results.mean("Mix, whole groups"), results.mean("Mix, scattered"));
  for (const std::string& row : results.rows())
    claim(row.starts_with("Mix") || worse > results.mean(row) - 0.01,
          "the mix is level with " + row);
}

const study of_mixes("mix", [] {
  measure({"GSM8K", "gsm8k_judge.jsonl", "reward", "group", {"judge", "first_verdict", "length"}});
  measure({"HumanEval",
           "humaneval_judge.jsonl",
           "reward",
           "task",
           {"rating", "rating_with_reference", "similarity"}});
  measure({"TriviaQA",
           "trivia_verifiers.jsonl",
           "reward",
           "group",
           {"exact", "contains", "recall", "length"}});
  measure({"Arena", "arena_judge.jsonl", "oracle", "group", {"judge"}});
});

}  // namespace
}  // namespace studies::mixes
