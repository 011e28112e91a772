// Verdicts on pairs: how near their strengths come to the true advantages.
#include <calibrant/fit/bradley_terry.hpp>
#include <calibrant/judge/pick_pairs.hpp>

#include "study.hpp"

namespace studies {
namespace {

using namespace calibrant;
using pair_rows = std::vector<index_t>;

/// A rollout with no verdict gets the advantage 0.
double cosine_with(const numbers& truth, numbers rewards) {
  for (double& reward : rewards) reward = math::is_missing(reward) ? 0 : reward;
  return cosine(truth, rewards);
}

const study on_llmbar("pairs.llmbar", [] {
  const json_lines file = read_data("llmbar_pairs.jsonl");
  table results("LLMBar", {"One order, b = 0", "One order", "Both orders", "b, from both"});
  for (const std::string judge : {"GPT-4", "LLaMA2", "PaLM2", "ChatGPT", "Falcon"}) {
    json_lines own = file;
    std::erase_if(own.rows, [&](const nlohmann::json& row) { return row.at("judge") != judge; });
    const numbers verdicts = own.numbers("first_wins");
    pair_rows first, second, groups(own.size());
    numbers truth(own.size());
    for (const auto& row : own.rows) {
      const auto group = row.at("group").get<index_t>();
      const auto shown = row.at("first").get<index_t>();
      first.push_back(2 * group + shown - 1);
      second.push_back(2 * group + 2 - shown);
      groups.at(static_cast<std::size_t>(first.back())) = group;
      truth.at(static_cast<std::size_t>(first.back())) = row.at("better") == shown ? 1 : -1;
    }
    const fit::strengths both = fit::bradley_terry{}(first, second, verdicts, groups);
    dice luck(0);
    for (int trial = 0; trial < 200; ++trial) {
      numbers one = verdicts;  // a pair's two orders are adjacent
      for (std::size_t k = 0; k < one.size(); k += 2)
        one[luck.uniform() < 0.5 ? k : k + 1] = math::missing();
      const auto by = [&](const fit::bradley_terry& model) {
        return cosine_with(truth, model(first, second, one, groups).reward);
      };
      results.add(
          judge, {by({.first_bias = 0}), by({}), cosine_with(truth, both.reward), both.first_bias});
    }
  }
  results.print();
  claim(results.mean("Falcon", 1) > results.mean("Falcon") + 0.02, "b helps the most biased judge");
  for (const std::string& judge : results.rows())
    claim(results.mean(judge, 2) > results.mean(judge, 1), "both orders beat one for " + judge);
});

const study on_simulated_pairs("pairs.simulated", [] {
  constexpr std::size_t size = 8, rollouts = 128 * size;
  pair_rows groups(rollouts);
  judge::pairs every;
  for (std::size_t i = 0; i < rollouts; ++i) {
    groups[i] = static_cast<index_t>(i / size);
    for (std::size_t j = i + 1; j % size != 0; ++j) {
      every.first.push_back(static_cast<index_t>(i));
      every.second.push_back(static_cast<index_t>(j));
    }
  }
  table results("Simulated", {"Cosine", "With b = 0", "Fitted b", "Coverage"});
  dice luck(0);
  const auto measure = [&](const std::string& name, const judge::pairs& asked, double spread,
                           bool gives_probability) {
    numbers truth(rollouts), means(rollouts / size), verdicts(asked.first.size());
    for (std::size_t i = 0; i < rollouts; ++i) {
      truth[i] = spread * luck.normal();
      means[i / size] += truth[i] / size;
    }
    for (std::size_t i = 0; i < rollouts; ++i) truth[i] -= means[i / size];
    for (std::size_t k = 0; k < verdicts.size(); ++k) {
      const double chance = math::sigmoid(truth[static_cast<std::size_t>(asked.first[k])] -
                                          truth[static_cast<std::size_t>(asked.second[k])] + 1);
      verdicts[k] = gives_probability ? chance : luck.uniform() < chance ? 1 : 0;
    }
    const auto found = fit::bradley_terry{}(asked.first, asked.second, verdicts, groups);
    const auto blind =
        fit::bradley_terry{.first_bias = 0}(asked.first, asked.second, verdicts, groups);
    numbers covered(rollouts);
    for (std::size_t i = 0; i < rollouts; ++i)
      covered[i] = found.lower[i] <= truth[i] && truth[i] <= found.upper[i] ? 1 : 0;
    results.add(name, {cosine(truth, found.reward), cosine(truth, blind.reward), found.first_bias,
                       mean(covered)});
  };
  for (int trial = 0; trial < 20; ++trial) {
    measure("A ring, probabilities", judge::pick_pairs(groups), 1, true);
    measure("A ring, wins", judge::pick_pairs(groups), 1, false);
    measure("A ring, wins, std 4", judge::pick_pairs(groups), 4, false);
    measure("All 28 pairs, the earlier first, wins", every, 1, false);
  }
  results.print();
  claim(results.mean("A ring, wins", 3) > 0.95, "a ring's intervals cover");
  const std::string& unbalanced = results.rows().back();
  claim(results.mean(unbalanced) > results.mean(unbalanced, 1) + 0.05, "b helps a one-sided plan");
});

}  // namespace
}  // namespace studies
