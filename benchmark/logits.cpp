// Token statistics, divergences and their gradients, on random logits at the vocabulary of Qwen's
// models, and on real ones.
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include <calibrant/divergence.hpp>
#include <calibrant/token_stats.hpp>
#include <nlohmann/json.hpp>

#include "jobs.hpp"
#include "rivals/rivals.hpp"

namespace bench {
namespace {

using namespace calibrant;

constexpr index_t qwen_rows = 1024;
constexpr index_t qwen_vocabulary = 151936;

/// Read once, before any thread starts.
const char* const real_path = std::getenv("LOGITS");  // NOLINT(concurrency-mt-unsafe)

template <class T>
struct logit_rows {
  index_t vocabulary = qwen_vocabulary;
  std::vector<T> values{};

  static logit_rows random() {
    const std::vector<float> drawn = uniform(qwen_rows * qwen_vocabulary, -12, 12, 1);
    return {qwen_vocabulary, {drawn.begin(), drawn.end()}};
  }

  /// A model's rows, repeated to as many bytes.
  static logit_rows real() {
    if (real_path == nullptr) throw std::runtime_error("set LOGITS to a safetensors file");
    // The file is its header's length, the header, and the tensors.
    std::ifstream file(real_path, std::ios::binary);
    file.exceptions(std::ios::failbit);
    std::int64_t length = 0;
    file.read(reinterpret_cast<char*>(&length), sizeof length);
    nlohmann::json header;
    file >> header;
    const nlohmann::json& tensor = header.at("logits");
    const std::array<index_t, 2> shape = tensor.at("shape");
    if (tensor.at("dtype") != "F32" || shape[0] < 1 || shape[1] < 1)
      throw std::runtime_error("LOGITS must hold rows in float32");
    const index_t count = qwen_rows * qwen_vocabulary / shape[1] * shape[1];
    std::vector<float> given(static_cast<std::size_t>(std::min(count, shape[0] * shape[1])));
    file.seekg(8 + length + tensor.at("data_offsets").at(0).get<std::int64_t>());
    file.read(reinterpret_cast<char*>(given.data()), std::ssize(given) * index_t{sizeof(float)});
    logit_rows made{shape[1]};
    for (index_t i = 0; i < count; ++i)
      made.values.emplace_back(given.data()[i % std::ssize(given)]);
    return made;
  }

  [[nodiscard]] index_t rows() const { return std::ssize(values) / vocabulary; }
  [[nodiscard]] index_t bytes() const { return std::ssize(values) * index_t{sizeof(T)}; }
  [[nodiscard]] auto matrix() const { return reshape(values, {rows(), vocabulary}); }
  [[nodiscard]] std::span<const T> row(index_t number) const {
    return {values.data() + number * vocabulary, static_cast<std::size_t>(vocabulary)};
  }
};

/// Rivals are slow, and so run on the random logits alone.
template <class T, bool Real>
void forward(State& state) {
  const auto logits = Real ? logit_rows<T>::real() : logit_rows<T>::random();
  const index_t rows = logits.rows();
  const std::vector<int> tokens(static_cast<std::size_t>(rows), 7);
  std::vector<float> logprobs(tokens.size());
  std::vector<float> entropy(tokens.size());
  std::vector<softmax_state> states(tokens.size());
  backend::cpu on(backend().settings());

  const auto read = [&](index_t row) {
    benchmark::DoNotOptimize(plain::read(std::as_bytes(logits.row(row))));
  };
  const auto ours = [&] {
    token_stats{}(on, logits.matrix(), tokens, output::logprobs = logprobs,
                  output::entropy = entropy, output::states = states)
        .get();
  };
  std::vector<contender> contenders{{"plain read", [&] { for_each_row(rows, read); }},
                                    {"calibrant", ours, &entropy}};
  const auto add_rival = [&](const char* name, auto of_row) {
    const auto one = [&, of_row](index_t row) {
      entropy.data()[row] = of_row(logits.row(row)).entropy;
    };
    if (!Real) contenders.push_back({name, [one, rows] { for_each_row(rows, one); }, &entropy});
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
  compare(state, logits.bytes(), contenders);
  state.counters["scratch_bytes"] = static_cast<double>(on.scratch_bytes());
}

template <class T, bool Real>
void backward(State& state) {
  const auto logits = Real ? logit_rows<T>::real() : logit_rows<T>::random();
  const std::vector<int> tokens(static_cast<std::size_t>(logits.rows()), 7);
  std::vector<softmax_state> states(tokens.size());
  token_stats{}(backend(), logits.matrix(), tokens, output::states = states).get();

  std::vector<T> gradient(logits.values.size());
  const std::vector<float> upstream(tokens.size(), 1);
  const auto copy = [&](index_t row) {
    plain::copy(std::as_bytes(logits.row(row)), gradient.data() + row * logits.vocabulary);
  };
  const auto ours = [&] {
    token_stats{}
        .backward(backend(), logits.matrix(), tokens, states,
                  reshape(gradient, logits.matrix().shape()), column::logprobs_gradient = upstream,
                  column::entropy_gradient = upstream)
        .get();
  };
  compare(state, 2 * logits.bytes(),
          {{"plain copy", [&] { for_each_row(logits.rows(), copy); }}, {"calibrant", ours}});
}

/// Forward and backward. The first half of the rows are the student's, and the rest its teacher's.
template <divergence_kind Kind>
void distil(State& state) {
  const auto logits = logit_rows<float>::random();
  const index_t rows = logits.rows() / 2;
  const auto student = logits.matrix().slice(0, 0, rows);
  const auto teacher = logits.matrix().slice(0, rows, 2 * rows);
  const std::vector<float> upstream(static_cast<std::size_t>(rows), 1);
  std::vector<float> values(upstream.size());
  std::vector<divergence_state> states(upstream.size());
  std::vector<float> gradient(logits.values.size() / 2);

  const auto pass = [&](index_t row) {
    benchmark::DoNotOptimize(plain::read(std::as_bytes(logits.row(rows + row))));
    plain::copy(std::as_bytes(logits.row(row)), gradient.data() + row * logits.vocabulary);
  };
  const auto ours = [&] {
    const divergence how{Kind};
    how(backend(), student, teacher, values, output::states = states).get();
    how.backward(backend(), student, teacher, states, reshape(gradient, student.shape()),
                 column::divergence_gradient = upstream)
        .get();
  };
  compare(state, logits.bytes() / 2 * 3,
          {{"plain pass", [&] { for_each_row(rows, pass); }}, {"calibrant", ours}});
}

template <bool Real>
section each_type(const char* name) noexcept {
  return {name,
          {{"float32", forward<float, Real>},
           {"bfloat16", forward<bfloat16, Real>},
           {"float16", forward<float16, Real>},
           {"backward_float32", backward<float, Real>},
           {"backward_bfloat16", backward<bfloat16, Real>},
           {"backward_float16", backward<float16, Real>}},
          Real && real_path == nullptr};
}

const section logits_section = each_type<false>("logits");
const section real_section = each_type<true>("real_logits");
const section divergence_section{
    "divergences",
    {{"reverse_kl", distil<divergence_kind::reverse_kl>}, {"jsd", distil<divergence_kind::jsd>}}};

}  // namespace
}  // namespace bench
