// Token statistics and their gradient, at the vocabulary of Qwen's models.
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include <benchmark/benchmark.h>

#include <calibrant/token_stats.hpp>

#include "rivals/rivals.hpp"
#include "table.hpp"

namespace bench {
namespace {

using namespace calibrant;

constexpr index_t rows = 1024;
constexpr index_t vocabulary = 151936;

template <class T>
void measure(const std::string& type, const std::vector<float>& drawn) {
  std::vector<T> logits(drawn.size());
  for (std::size_t i = 0; i < drawn.size(); ++i) logits[i] = static_cast<T>(drawn[i]);
  const std::vector<int> tokens(rows, 7);
  std::vector<float> logprobs(rows);
  std::vector<float> entropy(rows);
  std::vector<softmax_state> states(rows);
  const auto row_of = [&](index_t row) {
    return std::span<const T>(logits.data() + row * vocabulary, vocabulary);
  };

  const auto read = [&](index_t row) {
    benchmark::DoNotOptimize(plain::read(std::as_bytes(row_of(row))));
  };
  const auto forward = [&] {
    token_stats{}(backend(), reshape(logits, {rows, vocabulary}), tokens,
                  output::logprobs = logprobs, output::entropy = entropy, output::states = states)
        .get();
  };
  std::vector<contender> contenders{{"plain read", [&] { for_each_row(rows, read); }},
                                    {"calibrant", forward, &entropy}};
  const auto add_rival = [&](const char* name, auto of_row) {
    const auto one = [&, of_row](index_t row) {
      entropy.data()[row] = of_row(row_of(row)).entropy;
    };
    contenders.push_back({name, [one] { for_each_row(rows, one); }, &entropy});
  };
  if constexpr (std::is_same_v<T, float>) {
    add_rival("Eigen", [](auto row) { return with_eigen::token_stats(row, 7); });
    add_rival("xtensor", [](auto row) { return with_xtensor::token_stats(row, 7); });
  } else if constexpr (std::is_same_v<T, bfloat16>) {
    add_rival("Eigen",
              [](auto row) { return with_eigen::token_stats_bfloat16(row.data(), row.size(), 7); });
    add_rival("xtensor", [](auto row) {
      return with_xtensor::token_stats_bfloat16(row.data(), row.size(), 7);
    });
  }
  compare("Token statistics, 1024 x 151936 " + type, contenders);

  std::vector<T> gradient(logits.size());
  const std::vector<float> upstream(rows, 1);
  const auto copy = [&](index_t row) {
    plain::copy(std::as_bytes(row_of(row)), gradient.data() + row * vocabulary);
  };
  const auto backward = [&] {
    token_stats{}
        .backward(backend(), reshape(logits, {rows, vocabulary}), tokens, states,
                  reshape(gradient, {rows, vocabulary}), column::logprobs_gradient = upstream,
                  column::entropy_gradient = upstream)
        .get();
  };
  compare("Their backward pass, " + type,
          {{"plain copy", [&] { for_each_row(rows, copy); }}, {"calibrant", backward}});
}

void report_scratch(const std::vector<float>& logits) {
  backend::cpu fresh;
  const std::vector<int> tokens(rows);
  std::vector<float> entropy(rows);
  token_stats{}(fresh, reshape(logits, {rows, vocabulary}), tokens, output::entropy = entropy)
      .get();
  remark("Token statistics took " + std::to_string(fresh.scratch_bytes() / 1024) +
         " KiB of scratch memory.");
}

const section logits_section("logits", [] {
  const std::vector<float> drawn = uniform(rows * vocabulary, -12, 12, 1);
  measure<float>("float32", drawn);
  measure<bfloat16>("bfloat16", drawn);
  measure<float16>("float16", drawn);
  report_scratch(drawn);
});

}  // namespace
}  // namespace bench
