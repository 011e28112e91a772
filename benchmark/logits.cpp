// Token statistics and their gradient, on random logits at the vocabulary of Qwen's models, and on
// real ones.
#include <cstdlib>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include <benchmark/benchmark.h>

#include <calibrant/token_stats.hpp>

#include "../examples/advantages/logits_tensor.hpp"
#include "../examples/advantages/mapped_file.hpp"
#include "rivals/rivals.hpp"
#include "table.hpp"

namespace bench {
namespace {

using namespace calibrant;

/// Rivals are slow, and so run on the random logits alone.
template <class T>
void measure(const std::string& type, const std::vector<float>& drawn, index_t vocabulary,
             bool with_rivals) {
  const index_t rows = static_cast<index_t>(drawn.size()) / vocabulary;
  const auto count = static_cast<std::size_t>(rows);
  std::vector<T> logits(drawn.size());
  for (std::size_t i = 0; i < drawn.size(); ++i) logits[i] = static_cast<T>(drawn[i]);
  const std::vector<int> tokens(count, 7);
  std::vector<float> logprobs(count);
  std::vector<float> entropy(count);
  std::vector<softmax_state> states(count);
  const auto row_of = [&](index_t row) {
    return std::span<const T>(logits.data() + row * vocabulary,
                              static_cast<std::size_t>(vocabulary));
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
    if (with_rivals)
      contenders.push_back({name, [one, rows] { for_each_row(rows, one); }, &entropy});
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
  compare(
      "Token statistics, " + std::to_string(rows) + " x " + std::to_string(vocabulary) + " " + type,
      contenders);

  std::vector<T> gradient(logits.size());
  const std::vector<float> upstream(count, 1);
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

constexpr index_t qwen_rows = 1024;
constexpr index_t qwen_vocabulary = 151936;

void report_scratch(const std::vector<float>& logits) {
  backend::cpu fresh;
  const std::vector<int> tokens(qwen_rows);
  std::vector<float> entropy(qwen_rows);
  token_stats{}(fresh, reshape(logits, {qwen_rows, qwen_vocabulary}), tokens,
                output::entropy = entropy)
      .get();
  remark("Token statistics took " + std::to_string(fresh.scratch_bytes() / 1024) +
         " KiB of scratch memory.");
}

void measure_each_type(const std::vector<float>& drawn, index_t vocabulary, bool with_rivals) {
  measure<float>("float32", drawn, vocabulary, with_rivals);
  measure<bfloat16>("bfloat16", drawn, vocabulary, with_rivals);
  measure<float16>("float16", drawn, vocabulary, with_rivals);
}

const section logits_section("logits", [] {
  const std::vector<float> drawn = uniform(qwen_rows * qwen_vocabulary, -12, 12, 1);
  measure_each_type(drawn, qwen_vocabulary, true);
  report_scratch(drawn);
});

/// A model's rows, repeated to as many bytes.
const section real_section("real_logits", [] {
  const char* const path = std::getenv("LOGITS");  // NOLINT(concurrency-mt-unsafe): nothing sets it
  if (path == nullptr) return remark("real_logits was skipped: set LOGITS to a safetensors file.");
  const advantages::mapped_file file(path);
  const advantages::logits_tensor tensor(path, file.bytes());
  std::visit(
      [](const auto& given) {
        const index_t vocabulary = given.shape()[1];
        const index_t size = given.size();
        if (size == 0) throw std::runtime_error("LOGITS has no rows");
        std::vector<float> drawn;
        for (index_t i = 0; i < qwen_rows * qwen_vocabulary / vocabulary * vocabulary; ++i)
          drawn.push_back(static_cast<float>(given.data()[i % size]));
        measure_each_type(drawn, vocabulary, false);
      },
      tensor.logits());
});

}  // namespace
}  // namespace bench
