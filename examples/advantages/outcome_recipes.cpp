// The recipes that need only each rollout's reward.
#include <calibrant/advantage/dr_grpo.hpp>
#include <calibrant/advantage/grpo.hpp>
#include <calibrant/advantage/rloo.hpp>
#include <calibrant/backend/cpu.hpp>
#include <calibrant/pipeline.hpp>

#include "index_groups.hpp"
#include "recipe.hpp"

namespace advantages {
namespace {

using namespace calibrant;

template <class Estimator>
answer estimate(const rollout_file& file, const Estimator& estimator) {
  backend::cpu on;
  const auto groups = index_groups(on, file, file.groups());
  const std::vector<double> rewards = file.numbers_or_missing("reward");
  std::vector<double> advantages(file.size());
  const diagnostics stats =
      pipeline(estimator)(on, batch(groups, column::reward = rewards), advantages).get();
  return {{{"advantage", std::move(advantages)}}, stats};
}

}  // namespace

recipe grpo_recipe() {
  return {"grpo",
          "(reward - group mean) / (group std + epsilon)",
          "`reward`",
          "advantage",
          {{"epsilon", advantage::grpo{}.epsilon, "added to the std"}},
          [](const job& work) {
            return estimate(work.file, advantage::grpo{.epsilon = work.settings.at("epsilon")});
          }};
}

recipe dr_grpo_recipe() {
  return {"dr_grpo",  "reward - group mean",
          "`reward`", "advantage",
          {},         [](const job& work) { return estimate(work.file, advantage::dr_grpo{}); }};
}

recipe rloo_recipe() {
  return {"rloo",     "reward - mean of the others in the group",
          "`reward`", "advantage",
          {},         [](const job& work) { return estimate(work.file, advantage::rloo{}); }};
}

}  // namespace advantages
