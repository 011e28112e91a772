// GRPO advantages for two prompts with three rollouts each.
#include <cstdio>
#include <vector>

#include <calibrant/advantage/grpo.hpp>
#include <calibrant/backend/cpu.hpp>
#include <calibrant/pipeline.hpp>

int main() {
  using namespace calibrant;
  const std::vector<int> prompts{7, 7, 7, 9, 9, 9};
  const std::vector<float> rewards{1, 0, 0, 1, 1, 1};
  std::vector<float> advantages(6);

  backend::cpu on;
  const group_index groups(on, prompts);
  const pipeline grpo(advantage::grpo{});
  const diagnostics stats = grpo(on, batch(groups, column::reward = rewards), advantages).get();

  for (const float value : advantages) std::printf("%.2f ", value);
  std::printf("flat groups: %.1f\n", stats["flat_groups"]);
}
// Prints: 1.15 -0.58 -0.58 0.00 0.00 0.00 flat groups: 0.5
