#include "workload.hpp"

#include <cmath>

#include <calibrant/recipes/trac.hpp>
#include <calibrant/token_stats.hpp>

using namespace calibrant;

namespace {

constexpr index_t rows = 24;
constexpr index_t width = 9000;
constexpr index_t tokens = rows * width;

}  // namespace

workload::workload() : outputs_(tokens + rows + diagnostics::capacity) {
  for (int row = 0; row < rows; ++row) {
    groups_.push_back(row % 5);
    rewards_.push_back(static_cast<float>(row % 3) / 2);
  }
  for (int i = 0; i < tokens; ++i) {
    logprobs_.push_back(3 * std::sin(static_cast<float>(i)) - 3);
    teacher_.push_back(std::cos(static_cast<float>(i) / 3) - 1);
    entropy_.push_back(std::cos(static_cast<float>(i) / 7) + 1);
  }
}

const std::vector<float>& workload::run(backend::cpu& on, group_index<backend::cpu>& groups) {
  const auto all = as_view(outputs_);
  const auto logprobs = reshape(logprobs_, {rows, width});
  const auto entropy = reshape(entropy_, {rows, width});
  groups.assign(on, groups_);
  const batch data(groups, column::reward = rewards_, column::teacher_pass_rate = rewards_,
                   column::logprobs = logprobs,
                   column::teacher_logprobs = reshape(teacher_, {rows, width}),
                   column::teacher_entropy = entropy);
  std::size_t next = tokens + rows;
  for (const diagnostic& entry :
       recipes::trac()(on, data, reshape(all.slice(0, 0, tokens), {rows, width})).get()) {
    outputs_[next++] = static_cast<float>(entry.value);
  }
  token_stats{}(on, logprobs, groups_, output::entropy = all.slice(0, tokens, tokens + rows)).get();
  return outputs_;
}

std::vector<float> workload::run(backend::cpu& on) {
  group_index groups(on, groups_);
  return run(on, groups);
}
