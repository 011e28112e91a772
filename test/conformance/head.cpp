// The output head against plain loops, and its gradients against their finite differences.
#include <algorithm>

#include <calibrant/head.hpp>
#include <calibrant/objective/gspo.hpp>

#include "distribution_reference.hpp"
#include "harness.hpp"
#include "plain_product.hpp"

namespace conformance::head_cases {
namespace {

constexpr std::size_t size = 4;
constexpr std::size_t vocabulary = 21;
constexpr logit_settings shaping{.temperature = 0.5, .softcap = 3, .scale = 0.75};

/// Three rollouts of three tokens, of which token 1 is masked.
struct plain_head {
  numbers hidden = reference::drawn(1, 9 * size, 0.125);
  numbers weight = reference::drawn(2, vocabulary* size, 0.125);
  numbers bias = reference::drawn(3, vocabulary, 0.125);

  [[nodiscard]] numbers probabilities(std::size_t row) const {
    numbers logits = bias;
    for (std::size_t i = 0; i < weight.size(); ++i)
      logits[i / size] += weight[i] * hidden[row * size + i % size];
    return reference::probabilities(logits, shaping);
  }
  [[nodiscard]] double logprob(std::size_t row) const {
    return std::log(probabilities(row)[2 * row]);
  }
};

template <class T>
struct placed : plain_head {
  test_rig& rig;
  array_of<std::uint8_t> mask = rig.put<std::uint8_t>({1, 0, 1, 1, 1, 1, 1, 1, 1}, {3, 3});
  array_of<std::int64_t> tokens = rig.put<std::int64_t>({0, -100, 4, 6, 8, 10, 12, 14, 16}, {3, 3});
  array_of<T> of_hidden = rig.blank<T>({3, 3, size});
  array_of<float> of_weight = rig.blank<float>({vocabulary, size});
  array_of<float> of_bias = rig.blank<float>({vocabulary});

  explicit placed(test_rig& in) : rig(in) {}

  template <class Product = plain_product>
  auto make(index_t chunk_rows, const Product& product = {}) {
    numbers poisoned = hidden;
    poisoned[size] = nan;
    return head(product, rig.put<T>(poisoned, {3, 3, size}), rig.put<T>(weight, {vocabulary, size}),
                rig.put<T>(bias),
                {.temperature = shaping.temperature,
                 .softcap = shaping.softcap,
                 .scale = shaping.scale,
                 .chunk_rows = chunk_rows});
  }

  /// The gradients must be those of the sum of `term` over the unmasked rows.
  void expect_gradients(const std::function<double(std::size_t)>& term, tolerance within,
                        place where = {}) {
    const auto slopes = [&](numbers& values) {
      numbers all;
      for (double& value : values) {
        all.push_back(reference::slope(value, [&] {
          double sum = term(0);
          for (std::size_t row = 2; row < 9; ++row) sum += term(row);
          return sum;
        }));
      }
      return all;
    };
    expect_near(rig.get(of_hidden), slopes(hidden), within, where);
    expect_near(rig.get(of_weight), slopes(weight), within, where);
    expect_near(rig.get(of_bias), slopes(bias), within, where);
  }
};

}  // namespace

CASE("a float16 head gives log-probs, and keeps gradients that float16 logits would lose") {
  placed<float16> given(rig);
  const auto logprobs = rig.blank<float>({3, 3});
  given.make(3).stats(rig.on, given.tokens, column::mask = given.mask, output::logprobs = logprobs,
                      column::entropy_gradient = rig.put<float>(numbers(9, 0x1p-30), {3, 3}),
                      output::weight_gradient = given.of_weight);
  numbers wanted;
  for (std::size_t row = 0; row < 9; ++row) wanted.push_back(row == 1 ? 0 : given.logprob(row));
  // Rounding a logit of up to 4 to float16 moves its z by up to 1.5 · 2^-10.
  expect_near(rig.get(logprobs), wanted, {3e-3});
  const double slope = reference::slope(given.weight[0], [&] {
    double sum = 0;
    for (std::size_t row = 0; row < 9; ++row)
      sum += row == 1 ? 0 : reference::entropy(given.probabilities(row));
    return sum;
  });
  expect_near({0x1p30 * rig.get(given.of_weight)[0]}, {slope}, {0, 1e-2});
}

CASE("a head's loss skips an idle rollout, and couples a rollout's tokens across chunks") {
  placed<float> given(rig);
  const numbers advantages{1, 0, -2};
  const numbers lengths{2, 3, 3};
  numbers ratios(3, 1);
  for (std::size_t row = 0; row < 9; ++row) {
    if (row != 1) ratios[row / 3] *= std::exp((given.logprob(row) + 3) / lengths[row / 3]);
  }
  for (const index_t chunk_rows : {0, 2}) {
    const auto run = [&] {
      return given.make(chunk_rows)
          .loss(rig.on, given.tokens, objective::aggregated{objective::gspo{1, 99}},
                column::mask = given.mask, column::advantage = rig.put<float>(advantages),
                column::old_logprobs = rig.put<float>(numbers(9, -3), {3, 3}),
                output::hidden_gradient = given.of_hidden,
                output::weight_gradient = given.of_weight, output::bias_gradient = given.of_bias);
    };
    const diagnostics stats = run();
    expect_near({stats["loss"], stats["skipped_tokens"]},
                {(2 * ratios[2] - ratios[0]) / 3, 3.0 / 8});
    expect(!stats.contains("entropy") && !stats.contains("clipped_tokens"),
           "a figure of the other rollouts has the whole batch's name");
    double entropy = 0;
    for (const std::size_t row : {0U, 2U, 6U, 7U, 8U})
      entropy += reference::entropy(given.probabilities(row)) / 5;
    expect_near({stats["active_entropy"], stats.at("active_clipped_tokens").count}, {entropy, 5});
    given.expect_gradients(
        [&](std::size_t row) {
          return -ratios[row / 3] * advantages[row / 3] * given.logprob(row) / lengths[row / 3] / 3;
        },
        six_decimals);

    const double kept = std::exchange(given.hidden[7 * size], nan);
    expect_error("logits, row 7", run);
    given.hidden[7 * size] = kept;
  }
}

CASE("a row with no slope stays out of a head's backward products") {
  placed<float> given(rig);
  index_t rows = 0;
  const auto counting = [&](auto& on, const auto& a, const auto& b, const auto& c, float scale,
                            bool add) {
    rows += a.shape()[1] == index_t{vocabulary} ? a.shape()[0] : 0;
    plain_product{}(on, a, b, c, scale, add);
  };
  // The first chunk is all dead, and in the second a live row comes after dead ones.
  const numbers slopes{0, 9, 0, 0, 0, 0, 2, 0, -1};
  given.make(4, counting)
      .stats(rig.on, given.tokens, column::mask = given.mask,
             column::logprobs_gradient = rig.put<float>(slopes, {3, 3}),
             output::hidden_gradient = given.of_hidden, output::weight_gradient = given.of_weight,
             output::bias_gradient = given.of_bias);
  expect(rows == 1 + 2, "the hidden states' product has dead rows");
  given.expect_gradients([&](std::size_t row) { return slopes[row] * given.logprob(row); },
                         six_decimals);
}

CASE("a head's chunk stays with the back end, for the next call") {
  placed<float> given(rig);
  std::vector<const void*> chunks;
  const auto noting = [&](auto& on, const auto& a, const auto& b, const auto& c, float scale,
                          bool add) {
    chunks.push_back(c.data());
    plain_product{}(on, a, b, c, scale, add);
  };
  const auto model = given.make(0, noting);
  const auto logprobs = rig.blank<float>({3, 3});
  rig.on.release_scratch();
  for (int call = 0; call < 2; ++call)
    model.stats(rig.on, given.tokens, column::mask = given.mask, output::logprobs = logprobs);
  expect(chunks.size() == 2 && chunks[0] == chunks[1], "the second call has another chunk");
  const auto& kept = detail::access::runtime(rig.on).for_head();
  expect(kept.capacity() >= 8 * vocabulary * sizeof(float), "the chunk was freed");
  rig.on.release_scratch();
  expect(kept.capacity() == 0, "the chunk cannot be released");
}

CASE("a head's divergence from a padded head of another size, with its temperatures by rollout") {
  placed<float> given(rig);
  const numbers taught = reference::drawn(4, vocabulary, 0.25);
  numbers padded = taught;
  padded.push_back(-99);
  const head teacher(plain_product{}, rig.put<float>(numbers(9, 1), {3, 3, 1}),
                     rig.put<float>(padded, {vocabulary + 1, 1}));
  const numbers temperatures{2, 0.5, 0.75};
  const auto values = rig.blank<float>({3, 3});
  given.make(3).divergence(
      rig.on, {divergence_kind::jsd, 0.25}, teacher, values, column::mask = given.mask,
      column::teacher_temperature = rig.put<float>(temperatures),
      column::divergence_gradient = rig.put<float>(numbers(9, 1), {3, 3}),
      output::hidden_gradient = given.of_hidden, output::weight_gradient = given.of_weight,
      output::bias_gradient = given.of_bias);
  const auto wanted = [&](std::size_t row) {
    return reference::divergence(given.probabilities(row),
                                 reference::probabilities(taught, {temperatures[row / 3]}), 0.25);
  };
  const numbers got = rig.get(values);
  expect_near({got[0], got[1], got[8]}, {wanted(0), 0, wanted(8)});
  given.expect_gradients(wanted, six_decimals);
}

CASE("a head's loss takes a temperature for each token") {
  const auto of_weight = rig.blank<float>({2, 1});
  const head model(plain_product{}, rig.put<float>({1, 1}, {1, 2, 1}),
                   rig.put<float>({0, std::log(3)}, {2, 1}), {.chunk_rows = 1});
  const auto logprobs = rig.blank<float>({1, 2});
  model.loss(rig.on, rig.put<std::int64_t>({0, 0}, {1, 2}),
             objective::aggregated{objective::gspo{1, 99}}, column::advantage = rig.put<float>({1}),
             column::temperature = rig.put<double>({1, 0.5}, {1, 2}), output::logprobs = logprobs,
             output::weight_gradient = of_weight);
  expect_near(rig.get(logprobs), {std::log(0.25), std::log(0.1)});
  expect_near(rig.get(of_weight), {-(0.75 + 0.9 / 0.5) / 2, (0.75 + 0.9 / 0.5) / 2});
}

}  // namespace conformance::head_cases
