// Random token columns for the benchmarks of pipelines, with so little padding that none is
// skipped.
#pragma once

#include <cstdint>
#include <vector>

#include <calibrant/core/batch.hpp>

#include "jobs.hpp"
#include "rivals/rivals.hpp"

namespace bench {

struct token_batch {
  static constexpr index_t tokens = 4096;
  static constexpr index_t group_size = 8;

  index_t rows = 8192;
  calibrant::group_index<calibrant::backend::cpu> groups{backend(),
                                                         calibrant::fixed_groups{rows, group_size}};
  std::vector<float> rewards = verdicts();
  std::vector<float> pass_rates = uniform(rows, 0.75, 0.75, 0);
  std::vector<std::uint8_t> mask = make_mask();
  /// The first two also serve as token rewards and values.
  std::vector<float> student = zero_under_mask(uniform(rows * tokens, -8, 0, 3));
  std::vector<float> teacher = uniform(rows * tokens, -8, 0, 4);
  std::vector<float> entropy = uniform(rows * tokens, 0, 4, 5);
  std::vector<float> out = student;
  std::vector<float> returns = student;

  [[nodiscard]] auto matrix(auto& values) const {
    return calibrant::reshape(values, {rows, tokens});
  }

  /// A pipeline refuses rewards that it does not read, so each job names its own.
  [[nodiscard]] auto by_rollout() const { return calibrant::column::reward = rewards; }
  [[nodiscard]] auto by_token() const { return calibrant::column::token_rewards = matrix(student); }

  [[nodiscard]] auto columns(auto... read) const {
    namespace column = calibrant::column;
    return calibrant::batch(
        groups, read..., column::advantage = rewards, column::teacher_pass_rate = pass_rates,
        column::mask = matrix(mask), column::logprobs = matrix(student),
        column::old_logprobs = matrix(teacher), column::teacher_logprobs = matrix(teacher),
        column::teacher_entropy = matrix(entropy), column::values = matrix(teacher),
        column::reference_mask = matrix(mask), column::reference_logprobs = matrix(student),
        column::baseline_logprobs = matrix(teacher));
  }

  void run(const auto& stages, calibrant::backend::cpu& on, auto... read) {
    stages(on, columns(read...), matrix(out)).get();
  }

  /// The mask, and so many columns.
  [[nodiscard]] index_t bytes(std::size_t floats) const {
    return rows * tokens * static_cast<index_t>(1 + floats * sizeof(float));
  }

  /// Reads the mask and so many columns, and writes one.
  void plain_pass(std::size_t inputs) {
    const float* const all[] = {student.data(), teacher.data(), entropy.data()};
    for_each_row(rows, [&](index_t row) {
      plain::pass(static_cast<std::size_t>(row * tokens), tokens, mask.data(), {all, inputs},
                  out.data());
    });
  }

  void by_group(void (*rival)(const trac_group&)) {
    for_each_row(rows / group_size, [&](index_t group) {
      const auto row = static_cast<std::size_t>(group * group_size);
      const std::size_t at = row * tokens;
      rival({group_size, tokens, &rewards[row], pass_rates[row], &mask[at], &student[at],
             &teacher[at], &entropy[at], &out[at]});
    });
  }

 private:
  [[nodiscard]] std::vector<float> zero_under_mask(std::vector<float> values) const {
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = mask[i] != 0 ? values[i] : 0;
    return values;
  }

  [[nodiscard]] std::vector<float> verdicts() const {
    std::vector<float> drawn = uniform(rows, 0, 1, 6);
    for (float& reward : drawn) reward = reward < 0.5F ? 0 : 1;
    return drawn;
  }

  [[nodiscard]] std::vector<std::uint8_t> make_mask() const {
    std::vector<std::uint8_t> flags;
    for (const float length : uniform(rows, tokens - 63, tokens, 2)) {
      flags.resize(flags.size() + static_cast<std::size_t>(length), 1);
      flags.resize(flags.size() + tokens - static_cast<std::size_t>(length), 0);
    }
    return flags;
  }
};

}  // namespace bench
