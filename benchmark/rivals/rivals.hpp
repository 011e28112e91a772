// What the library is measured against, a row or a group at a time: a plain pass over the same
// bytes, which is the memory's limit, and the code that one would write with Eigen or xtensor.
// None of them checks its input or reports diagnostics.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace bench {

/// Rows of one group, side by side.
struct trac_group {
  std::size_t rollouts;
  std::size_t tokens;
  const float* rewards;
  float pass_rate;
  const std::uint8_t* mask;
  const float* student;
  const float* teacher;
  const float* entropy;
  float* advantages;
};

struct gae_row {
  std::size_t tokens;
  float gamma;
  float lambda;
  const std::uint8_t* mask;
  const float* rewards;
  const float* values;
  float* advantages;
  float* returns;
};

/// Each array is [steps, environments].
struct ppo_buffer {
  std::size_t steps;
  std::size_t environments;
  float gamma;
  float lambda;
  const float* rewards;
  const float* values;
  const float* done;
  float* advantages;
  float* returns;
};

struct logprob_and_entropy {
  float logprob;
  float entropy;
};

namespace plain {
std::uint32_t read(std::span<const std::byte> bytes);
void copy(std::span<const std::byte> bytes, void* target);
/// The teacher's clipped reward times its confidence, with the library's own exponential.
void teacher(const trac_group& group);
void pass(const gae_row& row);
/// In float, on one thread.
void gae(const ppo_buffer& buffer);
/// Over `count` tokens from `first`, with the mask and up to five inputs.
void pass(std::size_t first, std::size_t count, const std::uint8_t* mask,
          std::span<const float* const> inputs, float* output);
}  // namespace plain

namespace with_eigen {
logprob_and_entropy token_stats(std::span<const float> logits, std::size_t token);
logprob_and_entropy token_stats_bfloat16(const void* logits, std::size_t count, std::size_t token);
void trac(const trac_group& group);
void gae(const gae_row& row);
}  // namespace with_eigen

namespace with_xtensor {
logprob_and_entropy token_stats(std::span<const float> logits, std::size_t token);
logprob_and_entropy token_stats_bfloat16(const void* logits, std::size_t count, std::size_t token);
void trac(const trac_group& group);
void gae(const gae_row& row);
}  // namespace with_xtensor

/// The parts that neither array library has a word for.
inline float discrimination(const trac_group& group, const float* scores) {
  float pairs = 0;
  float agreement = 0;
  for (std::size_t i = 0; i < group.rollouts; ++i) {
    for (std::size_t j = 0; j < group.rollouts; ++j) {
      if (group.rewards[i] <= group.rewards[j]) continue;
      pairs += 1;
      agreement += scores[i] > scores[j] ? 1.0F : -1.0F;
    }
  }
  return pairs == 0 ? 1 : agreement > 0 ? agreement / pairs : 0;
}

inline void gae_recurrence(const gae_row& row) {
  float next_value = 0;
  float next_advantage = 0;
  for (std::size_t t = row.tokens; t-- > 0;) {
    if (row.mask[t] != 0) {
      next_advantage = row.rewards[t] + row.gamma * next_value - row.values[t] +
                       row.gamma * row.lambda * next_advantage;
      next_value = row.values[t];
    }
    row.advantages[t] = row.mask[t] != 0 ? next_advantage : 0;
  }
}

}  // namespace bench
