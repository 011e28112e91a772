#include <array>
#include <cstring>
#include <vector>

#include <calibrant/core/math.hpp>

#include "rivals.hpp"

namespace bench::plain {

std::uint32_t read(std::span<const std::byte> bytes) {
  std::uint32_t total = 0;
  for (std::size_t i = 0; i + sizeof total <= bytes.size(); i += sizeof total) {
    std::uint32_t word = 0;
    std::memcpy(&word, &bytes[i], sizeof word);
    total ^= word;
  }
  return total;
}

void copy(std::span<const std::byte> bytes, void* target) {
  std::memcpy(target, bytes.data(), bytes.size());
}

void teacher(const trac_group& group) {
  namespace math = calibrant::math;
  const trac_group in = group;
  for (std::size_t i = 0; i < in.rollouts * in.tokens; ++i) {
    const float reward = math::clamp(in.teacher[i] - in.student[i], -5.0F, 5.0F);
    in.advantages[i] =
        math::select(in.mask[i] != 0, reward * calibrant::math::exp_of_minus(in.entropy[i]), 0.0F);
  }
}

void pass(const gae_row& row) {
  const gae_row in = row;
  for (std::size_t t = 0; t < in.tokens; ++t) {
    const float sum = in.rewards[t] + in.values[t] + static_cast<float>(in.mask[t]);
    in.advantages[t] = sum;
    in.returns[t] = sum;
  }
}

void gae(const ppo_buffer& buffer) {
  const ppo_buffer in = buffer;
  const std::vector<float> zeros(in.environments);
  const float* next_values = zeros.data();
  const float* next_advantages = zeros.data();
  for (std::size_t step = in.steps; step-- > 0;) {
    const std::size_t at = step * in.environments;
    for (std::size_t e = 0; e < in.environments; ++e) {
      const float later = next_values[e] + in.lambda * next_advantages[e];
      const float target = in.rewards[at + e] + in.gamma * (1 - in.done[at + e]) * later;
      in.advantages[at + e] = target - in.values[at + e];
      in.returns[at + e] = target;
    }
    next_values = in.values + at;
    next_advantages = in.advantages + at;
  }
}

template <std::size_t Count>
static void add_columns(std::size_t first, std::size_t count, const std::uint8_t* mask,
                        const float* const* inputs, float* __restrict output) {
  for (std::size_t t = first; t < first + count; ++t) {
    float sum = mask[t];
    for (std::size_t k = 0; k != Count; ++k) sum += inputs[k][t];
    output[t] = sum;
  }
}

void pass(std::size_t first, std::size_t count, const std::uint8_t* mask,
          std::span<const float* const> inputs, float* output) {
  constexpr std::array loops{add_columns<0>, add_columns<1>, add_columns<2>,
                             add_columns<3>, add_columns<4>, add_columns<5>};
  loops.at(inputs.size())(first, count, mask, inputs.data(), output);
}

}  // namespace bench::plain
