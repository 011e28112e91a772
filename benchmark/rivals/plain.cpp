#include <cstring>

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

void pass(const trac_group& group) {
  const trac_group in = group;
  for (std::size_t i = 0; i < in.rollouts * in.tokens; ++i) {
    in.advantages[i] =
        in.student[i] + in.teacher[i] + in.entropy[i] + static_cast<float>(in.mask[i]);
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

void pass(std::size_t first, std::size_t count, const std::uint8_t* mask,
          std::span<const float* const> inputs, float* __restrict output) {
  if (inputs.empty()) {
    for (std::size_t t = first; t < first + count; ++t) output[t] = mask[t];
    return;
  }
  for (std::size_t t = first; t < first + count; ++t) {
    output[t] = inputs[0][t] + inputs[1][t] + inputs[2][t] + inputs[3][t] + inputs[4][t] +
                static_cast<float>(mask[t]);
  }
}

}  // namespace bench::plain
