// Token statistics: inputs that trip other implementations, shards, and bad data.
#include "logits.hpp"

namespace conformance::logits_edges_cases {
namespace {

template <class T>
array_of<T> one_row(test_rig& rig, const numbers& values) {
  return rig.put<T>(values, {1, values.size()});
}

}  // namespace

CASE("logits of -inf are probability 0, with finite gradients") {
  for (const std::size_t leading : {0U, 4096U, 70000U}) {
    numbers row(leading, -inf);
    row.insert(row.end(), {0, 0, -inf});
    const auto logits = one_row<float>(rig, row);
    const statistics got = forward(rig, logits, {static_cast<double>(leading)});
    expect_near({got.logprobs[0], got.entropy[0]}, {-0.693147, 0.693147});
    numbers wanted(leading);
    wanted.insert(wanted.end(), {0.5, -0.5, 0});
    expect_near(backward(rig, {}, logits, got, 1, 1), wanted);
  }
}

CASE("an impossible token has log-prob -inf, and finite gradients") {
  const auto logits = one_row<float>(rig, {0, 0, -inf});
  const statistics got = forward(rig, logits, {2});
  expect_equal(got.logprobs, {-inf});
  expect_near(backward(rig, {}, logits, got, 1, 1), {-0.5, -0.5, 1});
}

CASE("the largest logits and the coldest temperature do not overflow") {
  expect_equal(forward(rig, one_row<float16>(rig, {65504, -65504}), {1}).logprobs, {-131008});
  expect_equal(forward(rig, one_row<float16>(rig, {65504, -65504}), {0}).entropy, {0});
  const double most = std::numeric_limits<float>::max();
  for (const double temperature : {1e-9, 0.7, 1e9}) {
    expect_near(forward(rig, one_row<float>(rig, {most, -most, most}), {0}, temperature).entropy,
                {0.693147});
    expect_near(forward(rig, one_row<float>(rig, {-most, -inf, -most}), {0}, temperature).logprobs,
                {-0.693147});
  }
}

CASE("bfloat16 logits are widened before any arithmetic") {
  expect_near(forward(rig, one_row<bfloat16>(rig, numbers(151936)), {7}).logprobs, {-11.931215});
  expect_near(forward(rig, one_row<bfloat16>(rig, {30, 29.5}), {1}, 0.7).logprobs, {-1.112754});
}

CASE("a masked row is not read, and gets zeros") {
  const auto logits = rig.put<float>({nan, inf, 0, 0}, {2, 2});
  const statistics got = forward(rig, logits, {-100, 0}, 1, {0, 1});
  expect_near(got.logprobs, {0, -0.693147});
  expect_near(got.entropy, {0, 0.693147});
  expect_near(backward(rig, {}, logits, got, 1, 0), {0, 0, 0.5, -0.5});
}

CASE("no rows are no error") {
  expect_equal(forward(rig, rig.blank<float>({0, 5}), {}).logprobs, {});
}

CASE("shards merge, even with one all -inf and one empty") {
  const auto tokens = rig.put<std::int64_t>({0});
  const auto left = one_row<float>(rig, {0, std::log(3)});
  const auto right = one_row<float>(rig, {-inf});
  const token_stats of_left{.vocabulary = 3, .first_token = 0};
  const token_stats of_right{.vocabulary = 3, .first_token = 2};
  const auto total = rig.blank<softmax_state>({1});
  const auto part = rig.blank<softmax_state>({1});
  const auto logprobs = rig.blank<double>({1});
  const auto entropy = rig.blank<double>({1});
  const auto finish = [&] {
    of_left.finish(rig.on, total, output::logprobs = logprobs, output::entropy = entropy).get();
  };

  of_right.partial(rig.on, right, tokens, total).get();
  expect_error("states, row 0: does not cover the vocabulary exactly once", finish);
  of_right.partial(rig.on, right.slice(1, 0, 0), tokens, part).get();
  token_stats::merge(rig.on, total, part).get();
  of_left.partial(rig.on, left, tokens, part).get();
  token_stats::merge(rig.on, total, part).get();
  finish();
  expect_near({rig.get(logprobs)[0], rig.get(entropy)[0]}, {-1.386294, 0.562335});

  const statistics saved{{}, {}, tokens, total};
  expect_near(backward(rig, of_left, left, saved, 1, 0), {0.75, -0.75});
  expect_near(backward(rig, of_left, left, saved, 0, 1), {0.205990, -0.205990});
  expect_equal(backward(rig, of_right, right, saved, 1, 1), {0});

  token_stats::merge(rig.on, total, part).get();
  expect_error("states, row 0: does not cover the vocabulary exactly once", finish);
}

CASE("chunks with different peaks give the whole row's result") {
  numbers row;
  for (int v = 0; v < 900; ++v) row.push_back(v % 41 * 0.25 + (v >= 300 && v < 600 ? 3 : 0));
  const auto logits = one_row<bfloat16>(rig, row);
  const statistics whole = forward(rig, logits, {777}, 0.6);
  const numbers whole_gradient = backward(rig, {0.6}, logits, whole, 1, 2);

  const statistics merged{{}, {}, whole.tokens, rig.blank<softmax_state>({1})};
  const auto part = rig.blank<softmax_state>({1});
  for (const index_t first : {600, 300, 0}) {
    token_stats{0.6, 900, first}
        .partial(rig.on, logits.slice(1, first, first + 300), whole.tokens, part)
        .get();
    token_stats::merge(rig.on, merged.states, part).get();
  }
  const auto entropy = rig.blank<float>({1});
  token_stats{.vocabulary = 900}.finish(rig.on, merged.states, output::entropy = entropy).get();
  expect_near(rig.get(entropy), whole.entropy);
  expect_near(backward(rig, {0.6, 900, 600}, logits.slice(1, 600, 900), merged, 1, 2),
              numbers(whole_gradient.begin() + 600, whole_gradient.end()), {1e-7, 0x1p-7});
}

CASE("a bad logit is named wherever it lies") {
  const std::size_t length = 33001;
  for (const std::size_t column : {0U, 1U, 9U, 31U, 2047U, 2048U, 32768U, 33000U}) {
    numbers values(2 * length, column % 2 == 0 ? 1.0 : -HUGE_VAL);
    const std::string where = "logits, row 1, column " + std::to_string(column);
    values[0] = 0;
    values.back() = inf;
    values[length + column] = nan;
    expect_error(where + ": is NaN", [&] {
      forward(rig, rig.put<bfloat16>(values, {2, length}), {0, 0});
    });
    values.back() = 0;
    values[length + column] = nan;
    expect_error(where + ": is NaN", [&] {
      forward(rig, rig.put<float>(values, {2, length}), {0, 0});
    });
    values[length + column] = inf;
    expect_error(where + ": is +inf", [&] {
      forward(rig, rig.put<float16>(values, {2, length}), {0, 0});
    });
  }
}

CASE("impossible rows, unknown tokens and negative masks are named") {
  const auto logits = rig.put<float>({0, 0, -inf, -inf}, {2, 2});
  expect_error("logits, row 1: is all -inf", [&] { forward(rig, logits, {0, 0}); });
  for (const double token : {-100.0, 2.0, 1e15}) {
    expect_error("tokens, row 1: is out of range", [&] { forward(rig, logits, {0, token}); });
  }
  statistics saved = forward(rig, logits, {0, 0}, 1, {1, 0});
  expect_error("mask, row 1: is negative", [&] {
    token_stats{}(rig.on, logits, saved.tokens, column::mask = rig.put<int>({1, -100})).get();
  });
  saved.tokens = rig.put<std::int64_t>({9, 0});
  expect_error("tokens, row 0: is out of range", [&] { backward(rig, {}, logits, saved, 1, 1); });
}

CASE("an upstream gradient that is not finite flows through, so that a scaler can skip the step") {
  const auto flows = [&](const auto& logits) {
    const statistics saved = forward(rig, logits, {0, 0}, 1, {1, 0});
    for (const auto& [g, h] : {std::pair{inf, 0.0}, {-inf, 1.0}, {nan, 0.0}, {0.0, inf}}) {
      const numbers gradient = backward(rig, {}, logits, saved, g, h);
      expect(!std::isfinite(gradient[0]) && !std::isfinite(gradient[1]), "it is finite");
      expect_equal({gradient[2], gradient[3]}, {0, 0});
    }
  };
  flows(rig.put<float>({0, 1, 0, 0}, {2, 2}));
  flows(rig.put<bfloat16>({0, 1, 0, 0}, {2, 2}));
}

CASE("a nearly certain token keeps the digits of its log-prob and its gradient") {
  const auto check = [&]<class T>(T /*type*/, std::size_t length, std::size_t token, double lead,
                                  double temperature) {
    numbers values(length);
    values[token] = lead;
    const double rest = static_cast<double>(length - 1) * std::exp(-lead / temperature);
    const auto logits = rig.put<T>(values, {1, length});
    const statistics got = forward(rig, logits, {static_cast<double>(token)}, temperature);
    const tolerance relative{.relative = 1e-3};
    expect_near(got.logprobs, {-std::log1p(rest)}, relative);
    if constexpr (sizeof(T) == 4) {
      const numbers gradient = backward(rig, {temperature}, logits, got, 1, 0);
      const double own = rest / (1 + rest) / temperature;
      expect_near({gradient[token], gradient[(token + 1) % length]},
                  {own, -own / static_cast<double>(length - 1)}, relative);
    }
  };
  for (const std::size_t length : {2U, 37U, 1000U, 40'001U}) {
    for (const std::size_t token : {std::size_t{0}, length / 2, length - 1}) {
      check(0.0F, length, token, 20, 1);
      check(0.0F, length, token, 30, 0.5);
      check(bfloat16(0.0F), length, token, 24, 1);
      check(float16(0.0F), length, token, 24, 0.7);
    }
  }
}

CASE("shards that do not belong together are refused") {
  const auto finish = [&](const token_stats& second, double token) {
    const token_stats first{.vocabulary = 4};
    const auto total = rig.blank<softmax_state>({1});
    const auto more = rig.blank<softmax_state>({1});
    first.partial(rig.on, rig.put<float>({0, 1}, {1, 2}), rig.put<int>({0}), total).get();
    second.partial(rig.on, rig.put<float>({2, 3}, {1, 2}), rig.put<int>({token}), more).get();
    token_stats::merge(rig.on, total, more).get();
    const auto logprobs = rig.blank<float>({1});
    first.finish(rig.on, total, output::logprobs = logprobs).get();
    return rig.get(logprobs);
  };
  expect_near(finish({1, 4, 2}, 0), {-3.440190});
  expect_error("tokens, row 0: differs between the shards", [&] { finish({1, 4, 2}, 3); });
  expect_error("temperature: differs between the shards", [&] { finish({0.5, 4, 2}, 0); });
  expect_error("states, row 0: does not cover", [&] { finish({1, 4, 1}, 0); });

  const auto logits = rig.put<float>({0, 1}, {1, 2});
  statistics saved = forward(rig, logits, {0});
  expect_error("temperature: differs", [&] { backward(rig, {0.5}, logits, saved, 1, 0); });
  saved.tokens = rig.put<std::int64_t>({1});
  expect_error("tokens, row 0: differs", [&] { backward(rig, {}, logits, saved, 1, 0); });
}

}  // namespace conformance::logits_edges_cases
