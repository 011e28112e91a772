// Token statistics against a plain loop in double, for each type, size, stride and alignment.
#include <random>

#include "logits.hpp"
#include "reference.hpp"

namespace conformance::logits_accuracy_cases {
namespace {

/// Half a unit in the last place of the gradient's type, on top of the arithmetic's own error.
template <class T>
constexpr tolerance gradient_tolerance{2e-6, std::is_same_v<T, float>     ? 2e-5
                                             : std::is_same_v<T, float16> ? 0x1p-11 + 2e-5
                                                                          : 0x1p-8 + 2e-5};

enum class shape_of_row { flat, wide, peaked, rising, falling, offset, sparse, steep, count };

numbers make_row(shape_of_row kind, std::size_t length, std::mt19937& engine) {
  numbers row(length);
  for (std::size_t v = 0; v < length; ++v) {
    const double noise = static_cast<double>(engine() % 4096) / 2048 - 1;
    const double ramp = 40 * static_cast<double>(v) / static_cast<double>(length);
    const double by_kind[] = {noise,
                              20 * noise,
                              v == length / 3 ? 14 : noise,
                              ramp + noise,
                              noise - ramp,
                              8 * noise - 30000,
                              v % 97 == length % 97 / 2 ? 3 * noise : -inf,
                              3.5 * (noise - ramp)};
    row[v] = by_kind[static_cast<int>(kind)];
  }
  return row;
}

template <class T>
void check_rows(test_rig& rig, std::size_t length, double temperature) {
  std::mt19937 engine(static_cast<unsigned>(length));
  numbers values;
  numbers tokens;
  for (int kind = 0; kind < static_cast<int>(shape_of_row::count); ++kind) {
    const numbers row = make_row(static_cast<shape_of_row>(kind), length, engine);
    values.insert(values.end(), row.begin(), row.end());
    tokens.push_back(static_cast<double>(kind == 2 ? length / 3 : engine() % length));
  }
  const auto logits = rig.put<T>(values, {tokens.size(), length});
  const numbers rounded = rig.get(logits);
  const statistics got = forward(rig, logits, tokens, temperature);

  statistics wanted;
  numbers wanted_gradient;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    const numbers row(rounded.data() + i * length, rounded.data() + (i + 1) * length);
    const auto exact = reference::softmax(row, static_cast<std::size_t>(tokens[i]), temperature);
    wanted.logprobs.push_back(exact.logprob);
    wanted.entropy.push_back(exact.entropy);
    for (std::size_t v = 0; v < length; ++v) {
      wanted_gradient.push_back(0.75 * exact.logprob_gradient[v] - 0.5 * exact.entropy_gradient[v]);
    }
  }
  expect_near(got.logprobs, wanted.logprobs, promised);
  expect_near(got.entropy, wanted.entropy, promised);
  expect_near(backward(rig, {temperature}, logits, got, 0.75, -0.5), wanted_gradient,
              gradient_tolerance<T>);
  expect_equal(rig.get(logits), rounded);
}

/// Odd lengths put each row at another alignment. The rest straddle a vector, block or slice.
template <class T>
void check_sizes(test_rig& rig) {
  for (const std::size_t length : {1U, 2U, 7U, 63U, 64U, 65U, 1031U, 2048U, 2113U}) {
    check_rows<T>(rig, length, length % 2 == 0 ? 1 : 0.7);
  }
  check_rows<T>(rig, 300, 50);
  check_rows<T>(rig, 33001, 0.7);
}

/// The same values through other strides: [2, 3, V] out of [2, 4, V + 3], and transposed.
template <class T>
void check_strides(test_rig& rig) {
  const index_t length = 2501;
  std::mt19937 engine(length);
  const numbers values = make_row(shape_of_row::wide, 6 * length, engine);
  const numbers tokens{0, 2500, 17, 2048, 5, 1};
  const auto plain = rig.put<T>(values, {2, 3, length});
  const statistics wanted = forward(rig, plain, tokens);
  const numbers wanted_gradient = backward(rig, {}, plain, wanted, 1, 1);

  for (const dimensions& strides :
       {dimensions{4 * (length + 3), length + 3, 1}, {1, 2, 7}, {3, 1, -9}}) {
    const index_t start = strides[2] < 0 ? 9 * length : 1;
    const auto scattered = [&](const numbers& flat, double elsewhere) {
      numbers memory(10 * length, elsewhere);
      for (index_t i = 0; i < 6 * length; ++i) {
        const index_t at =
            i / length / 3 * strides[0] + i / length % 3 * strides[1] + i % length * strides[2];
        memory[static_cast<std::size_t>(start + at)] = flat[static_cast<std::size_t>(i)];
      }
      return memory;
    };
    const array_of<T> logits(rig.put<T>(scattered(values, nan)).data() + start, plain.shape(),
                             strides);
    const statistics got = forward(rig, logits, tokens);
    expect_near(got.logprobs, wanted.logprobs, promised);
    expect_near(got.entropy, wanted.entropy, promised);

    expect_near(backward(rig, {}, logits, wanted, 1, 1), wanted_gradient, {});
    const auto memory = rig.blank<T>({10 * length});
    backward(rig, {}, plain, wanted, 1, 1,
             array_of<T>(memory.data() + start, plain.shape(), strides));
    expect_equal(rig.get(memory), scattered(wanted_gradient, test_rig::untouched));
  }
}

}  // namespace

CASE("float32 logits match float64 arithmetic") {
  check_sizes<float>(rig);
  check_rows<float>(rig, 151936, 1);
}

CASE("float16 logits match float64 arithmetic") {
  check_sizes<float16>(rig);
}

CASE("bfloat16 logits match float64 arithmetic") {
  check_sizes<bfloat16>(rig);
}

CASE("strided logits and gradients need no copy") {
  check_strides<float>(rig);
  check_strides<float16>(rig);
  check_strides<bfloat16>(rig);
}

CASE("the gradient of the logits matches finite differences") {
  const numbers row{0.5, -1, 2, 0, 1.25};
  numbers slopes;
  for (std::size_t v = 0; v < row.size(); ++v) {
    const auto objective = [&](double step) {
      numbers moved = row;
      moved[v] += step;
      const auto exact = reference::softmax(moved, 3, 0.8);
      return 2 * exact.logprob + 3 * exact.entropy;
    };
    slopes.push_back((objective(1e-6) - objective(-1e-6)) / 2e-6);
  }
  const auto logits = rig.put<float>(row, {1, 5});
  expect_near(backward(rig, {0.8}, logits, forward(rig, logits, {3}, 0.8), 2, 3), slopes);
}

CASE("a row gives the same bits alone as in a batch") {
  std::mt19937 engine(1);
  const auto logits = rig.put<float>(make_row(shape_of_row::wide, 120000, engine), {3, 40000});
  const statistics all = forward(rig, logits, {1, 2, 3});
  const statistics last = forward(rig, logits.slice(0, 2, 3), {3});
  expect_equal({last.logprobs[0], last.entropy[0]}, {all.logprobs[2], all.entropy[2]});
}

LARGE_CASE("the last of 14,136 x 151,936 logits is right") {
  const index_t rows = 14136;
  const index_t length = 151936;
  const auto row_bytes = static_cast<std::size_t>(length) * sizeof(bfloat16);
  const auto memory = detail::access::runtime(rig.on).make_buffer(rows * row_bytes);
  const array_of<bfloat16> logits(reinterpret_cast<bfloat16*>(memory.data()), {rows, length});
  std::vector<bfloat16> row(length, bfloat16(0.0F));
  for (index_t i = 0; i < rows; ++i) {
    if (i == rows - 1) row.back() = bfloat16(12.0F);
    copy_bytes(rig.on, logits.data() + i * length, row.data(), row_bytes);
  }
  numbers wanted(rows, -std::log(151936));
  wanted.back() = 12 - std::log(151935 + std::exp(12));
  expect_near(forward(rig, logits, numbers(rows, length - 1)).logprobs, wanted, promised);
}

}  // namespace conformance::logits_accuracy_cases
