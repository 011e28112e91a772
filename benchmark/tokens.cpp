// Token-level pipelines on padded rows, with so little padding that none of it is skipped.
#include <cstdint>
#include <vector>

#include <calibrant/advantage/gae.hpp>
#include <calibrant/recipes/trac.hpp>

#include "rivals/rivals.hpp"
#include "table.hpp"

namespace bench {
namespace {

using namespace calibrant;

constexpr index_t rows = 8192;
constexpr index_t tokens = 4096;
constexpr index_t group_size = 8;

auto matrix(auto& values) {
  return reshape(values, {rows, tokens});
}

std::vector<std::uint8_t> make_mask() {
  std::vector<std::uint8_t> mask;
  for (const float length : uniform(rows, tokens - 63, tokens, 2)) {
    mask.resize(mask.size() + static_cast<std::size_t>(length), 1);
    mask.resize(mask.size() + tokens - static_cast<std::size_t>(length), 0);
  }
  return mask;
}

void measure_trac() {
  const std::vector<std::uint8_t> mask = make_mask();
  const std::vector<float> student = uniform(rows * tokens, -8, 0, 3);
  const std::vector<float> teacher = uniform(rows * tokens, -8, 0, 4);
  const std::vector<float> entropy = uniform(rows * tokens, 0, 4, 5);
  const std::vector<float> pass_rates(rows, 0.75F);
  std::vector<float> rewards = uniform(rows, 0, 1, 6);
  for (float& reward : rewards) reward = reward < 0.5F ? 0 : 1;
  std::vector<float> advantages(student.size());

  const group_index groups(backend(), fixed_groups{rows, group_size});
  const batch data(groups, column::reward = rewards, column::teacher_pass_rate = pass_rates,
                   column::mask = matrix(mask), column::logprobs = matrix(student),
                   column::teacher_logprobs = matrix(teacher),
                   column::teacher_entropy = matrix(entropy));
  const auto by_group = [&](void (*rival)(const trac_group&)) {
    return [&, rival] {
      for_each_row(rows / group_size, [&](index_t group) {
        const auto row = static_cast<std::size_t>(group * group_size);
        const std::size_t at = row * tokens;
        rival({group_size, tokens, &rewards[row], pass_rates[row], &mask[at], &student[at],
               &teacher[at], &entropy[at], &advantages[at]});
      });
    };
  };
  compare("TRAC, 8192 x 4096",
          {{"plain pass", by_group(plain::pass)},
           {"calibrant", [&] { recipes::trac()(backend(), data, matrix(advantages)).get(); },
            &advantages},
           {"Eigen", by_group(with_eigen::trac), &advantages},
           {"xtensor", by_group(with_xtensor::trac), &advantages}});
}

void measure_gae() {
  const std::vector<std::uint8_t> mask = make_mask();
  const std::vector<float> rewards = uniform(rows * tokens, -1, 1, 3);
  const std::vector<float> values = uniform(rows * tokens, -1, 1, 4);
  std::vector<float> advantages(values.size());
  std::vector<float> returns(values.size());

  const batch data(column::mask = matrix(mask), column::token_rewards = matrix(rewards),
                   column::values = matrix(values));
  const pipeline gae(advantage::gae{.gamma = 0.99, .lambda = 0.95});
  const auto ours = [&] {
    gae(backend(), data, matrix(advantages), output::returns = matrix(returns)).get();
  };
  const auto by_row = [&](void (*rival)(const gae_row&)) {
    return [&, rival] {
      for_each_row(rows, [&](index_t row) {
        const auto at = static_cast<std::size_t>(row * tokens);
        rival({tokens, 0.99F, 0.95F, &mask[at], &rewards[at], &values[at], &advantages[at],
               &returns[at]});
      });
    };
  };
  compare("GAE with returns, 8192 x 4096", {{"plain pass", by_row(plain::pass)},
                                            {"calibrant", ours, &returns},
                                            {"Eigen", by_row(with_eigen::gae), &returns},
                                            {"xtensor", by_row(with_xtensor::gae), &returns}});
}

const section trac_section("trac", measure_trac);
const section gae_section("gae", measure_gae);

}  // namespace
}  // namespace bench
