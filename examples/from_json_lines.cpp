// GRPO for a file with one rollout a line. Run it in this folder.
#include <cstdio>
#include <vector>

#include <calibrant/advantage/grpo.hpp>
#include <calibrant/backend/cpu.hpp>
#include <calibrant/pipeline.hpp>

#include "json_lines.hpp"

int main() {
  using namespace calibrant;
  const json_lines file = json_lines::read("data/rollouts.jsonl");
  const std::vector<double> rewards = file.numbers("reward");

  backend::cpu on;
  const group_index groups(on, file.groups());
  std::vector<double> advantages(file.size());
  pipeline(advantage::grpo{})(on, batch(groups, column::reward = rewards), advantages).get();
  std::printf("%zu rollouts: %.3f %.3f ...\n", file.size(), advantages[0], advantages[1]);
  // Prints: 128 rollouts: -1.208 0.725 ...
}
