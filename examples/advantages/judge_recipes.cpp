// The recipes for a judge that gives probabilities.
#include <cmath>

#include <calibrant/advantage/siblings.hpp>
#include <calibrant/advantage/turns.hpp>
#include <calibrant/backend/cpu.hpp>
#include <calibrant/recipes/judged.hpp>
#include <calibrant/tree/parents.hpp>

#include "id_numbers.hpp"
#include "index_groups.hpp"
#include "recipe.hpp"

namespace advantages {
namespace {

using namespace calibrant;

template <class Pipeline, class... Columns>
answer by_rollout(const rollout_file& file, const Pipeline& stages, const Columns&... given) {
  backend::cpu on;
  const auto groups = index_groups(on, file, file.groups());
  std::vector<double> advantages(file.size());
  const diagnostics stats = stages(on, batch(groups, given...), advantages).get();
  return {{{"advantage", std::move(advantages)}}, stats};
}

/// The field `reward` goes into the column `rewards_as`.
template <class Pipeline, class Column>
answer with_judge(const rollout_file& file, const Pipeline& stages, const Column& rewards_as) {
  const std::vector<double> rewards = file.numbers_or_missing("reward");
  const std::vector<double> judged = file.numbers_unless("judge", {});
  return by_rollout(file, stages, rewards_as = rewards, column::judge = judged);
}

answer compute_turns(const job& work) {
  const rollout_file& file = work.file;
  backend::cpu on;
  const group_index groups(on, file.groups(), file.episodes());
  const std::vector<double> rewards = file.numbers_or_missing("reward");
  const lists<double> progress = file.number_lists("progress");
  const lists<double> safe = file.number_lists("safe", "progress");
  const batch data(groups, column::reward = rewards, column::turn_offsets = progress.offsets,
                   column::progress = progress.values, column::safe = safe.values);
  lists<double> advantages = progress;
  const auto run_with = [&](auto gate) {
    return pipeline(advantage::turns{gate})(on, data, advantages.values).get();
  };
  const diagnostics stats = work.choice<bool>("gate_losses")
                                ? run_with(advantage::gate_gains_and_losses{})
                                : run_with(advantage::gate_gains{});
  return {{{"advantage", std::move(advantages)}}, stats};
}

answer compute_tree(const job& work) {
  const rollout_file& file = work.file;
  id_numbers names(file);
  std::vector<index_t> ids(file.size());
  std::vector<index_t> parent_ids(file.size(), -1);
  for (std::size_t row = 0; row < file.size(); ++row) ids[row] = names(row, "id");
  for (const std::size_t row : file.rows_with("parent", {})) parent_ids[row] = names(row, "parent");
  const std::vector<index_t> parents = tree::parent_rows(file.groups(), ids, parent_ids);
  const std::vector<double> values = file.numbers_unless("value", "reward");
  const std::vector<double> rewards = file.numbers_or("reward", std::nan(""));
  const advantage::sibling_settings settings{
      {work.settings.at("own_share"), work.choice<bool>("use_mean")},
      work.settings.at("ancestor_weight"),
      {work.settings.at("lowest"), work.settings.at("highest")}};
  return by_rollout(file, pipeline(advantage::siblings{advantage::grpo{}, settings}),
                    column::parent = parents, column::value = values, column::reward = rewards);
}

}  // namespace

recipe judge_recipe() {
  return {
      "judge",
      "reward + judge_weight * judge, centred in its group and scaled over the batch",
      "`reward`; `judge`, a probability",
      "advantage",
      {{"judge_weight", reward::additive{}.judge_weight, "the weight of the judge's probability"}},
      [](const job& work) {
        return with_judge(work.file, recipes::additive_judge({work.settings.at("judge_weight")}),
                          column::reward);
      }};
}

recipe label_budget_recipe() {
  return {"label_budget",
          "the judge's advantages, with its bias cancelled by two or more random labels a group",
          "`judge`, a probability; `reward` on the labelled lines",
          "advantage",
          {},
          [](const job& work) {
            return with_judge(work.file, recipes::label_budget(), column::label);
          }};
}

recipe turns_recipe() {
  return {
      "turns",
      "each turn's share of judged progress, under a cumulative safety gate",
      "`reward`; lists `progress` and `safe`; optional `episode`, an id that joins lines",
      "advantage, a list by turn",
      {{"gate_losses", 0, "true scales losses by the gate too, as published", {"false", "true"}}},
      compute_turns,
      {},
      {"turn_mask"}};
}

recipe tree_recipe() {
  const advantage::sibling_settings defaults;
  return {
      "tree",
      "GRPO among the siblings of a search tree, on backed-up values",
      "a node a line: `id`, `parent` (null at the top), `value`; `reward` on scored leaves",
      "advantage",
      {{"own_share", defaults.backup.own_share, "of a node's own value, beside its children's"},
       {"use_mean", 0, "true backs up the children's mean, and not their best", {"false", "true"}},
       {"ancestor_weight", defaults.ancestor_weight, "of the top-level ancestor's advantage"},
       {"lowest", 0, "the least possible value"},
       {"highest", 1, "the greatest possible value"}},
      compute_tree};
}

}  // namespace advantages
