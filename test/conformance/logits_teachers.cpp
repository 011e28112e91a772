// Softcaps, supports, temperatures by row and divergences, against plain loops.
#include <calibrant/divergence.hpp>

#include "distribution_reference.hpp"
#include "logits.hpp"

namespace conformance::logits_teachers_cases {
namespace {

constexpr std::size_t length = 70'003;
constexpr logit_settings shaping{.temperature = 0.8, .softcap = 6, .scale = 1.25};

/// At both ends, and in between.
numbers listed() {
  return {0, 17, 40'000, length - 1};
}

/// The listed logits hold much of the mass.
numbers peaked(unsigned seed) {
  numbers logits = reference::drawn(seed, length, 0.25);
  for (const double token : listed()) logits[static_cast<std::size_t>(token)] += 5;
  return logits;
}

void expect_slopes(const numbers& got, numbers& logits, const std::function<double()>& value,
                   place where = {}) {
  for (const std::size_t i :
       {std::size_t{0}, std::size_t{5}, std::size_t{17}, length - 2, length - 1})
    expect_near({got[i]}, {reference::slope(logits[i], value)}, {1e-8, 1e-4}, where);
}

template <class Teacher>
void check(test_rig& rig, const Teacher& teacher, const numbers& q, bool in_buckets) {
  numbers logits = peaked(1);
  for (const double beta : {0.0, 0.25, 1.0}) {
    const auto wanted = [&] {
      const numbers p = reference::probabilities(logits, shaping);
      return reference::divergence(in_buckets ? reference::buckets(p, listed()) : p, q, beta);
    };
    const divergence how{divergence_kind::jsd, beta, shaping};
    const auto student = rig.put<float>(logits, {1, length});
    const auto value = rig.blank<float>({1});
    const auto states = rig.blank<divergence_state>({1});
    how(rig.on, student, teacher, value, output::states = states).get();
    expect_near(rig.get(value), {wanted()}, {1e-7, 2e-5});
    how.backward(rig.on, student, teacher, states, student,
                 column::divergence_gradient = rig.put<float>({1}))
        .get();
    expect_slopes(rig.get(student), logits, wanted);
  }
}

}  // namespace

CASE("a divergence from a teacher's logits, and its gradient in place") {
  check(rig, rig.put<float>(peaked(2), {1, length}), reference::probabilities(peaked(2)), false);
}

CASE("a divergence from a teacher's top k, and its gradient in place") {
  const numbers q{0.125, 0.25, 0.0625, 0.5, 0.0625};
  numbers ids = listed();
  ids.push_back(-1);
  const numbers logprobs{std::log(q[0]), std::log(q[1]), std::log(q[2]), std::log(q[3]), nan};
  check(rig, top_k(rig.put<int>(ids, {1, 5}), rig.put<double>(logprobs, {1, 5})), q, true);
}

CASE("a softcap and a support, as a list and as a threshold") {
  numbers logits = peaked(1);
  const auto wanted = [&] {
    const numbers p = reference::probabilities(logits, shaping);
    return std::log(p[5] / (p[5] + 1 - reference::buckets(p, listed()).back())) +
           reference::entropy(p);
  };
  const token_stats stats{
      .temperature = shaping.temperature, .softcap = shaping.softcap, .scale = shaping.scale};
  const auto check_with = [&](const auto& support) {
    const auto row = rig.put<float>(logits, {1, length});
    const auto token = rig.put<std::int64_t>({5});
    const auto logprob = rig.blank<float>({1});
    const auto entropy = rig.blank<float>({1});
    const auto states = rig.blank<softmax_state>({1});
    stats(rig.on, row, token, support, output::logprobs = logprob, output::entropy = entropy,
          output::states = states)
        .get();
    expect_near({rig.get(logprob)[0] + rig.get(entropy)[0]}, {wanted()}, promised);
    const auto one = rig.put<float>({1});
    stats
        .backward(rig.on, row, token, states, row, support, column::logprobs_gradient = one,
                  column::entropy_gradient = one)
        .get();
    expect_slopes(rig.get(row), logits, wanted);
  };
  check_with(column::support = rig.put<int>(listed(), {1, 4}));
  check_with(column::support_threshold = rig.put<float>({3.5}));
}

CASE("bfloat16 pairs keep the digits of a small divergence, under a narrow cap and a wide one") {
  constexpr std::size_t count = 1003;
  const auto student = rig.put<bfloat16>(reference::drawn(1, 2 * count), {2, count});
  const numbers logits = rig.get(student.slice(0, 1, 2));
  const auto values = rig.blank<double>({2});
  for (const double softcap : {0.0, 10.0, 1e6}) {
    for (const double beta : {0.0, 0.5, 1.0}) {
      const divergence how{divergence_kind::jsd, beta, {1, softcap}, {1.01, softcap}};
      how(rig.on, student, student, values).get();
      expect_near({rig.get(values)[1]},
                  {reference::divergence(reference::probabilities(logits, how.student),
                                         reference::probabilities(logits, how.teacher), beta)},
                  {0, 1e-4});
    }
  }
}

CASE("a cap does not hide a logit of +inf") {
  for (const std::size_t column : {9U, 98U}) {
    numbers logits(99);
    logits[column] = inf;
    expect_error("logits, row 0, column " + std::to_string(column) + ": is +inf", [&] {
      token_stats{.softcap = 30}(rig.on, rig.put<float16>(logits, {1, 99}), rig.put<int>({0}))
          .get();
    });
  }
}

CASE("each row or rollout takes its own temperature, and a masked row's is not read") {
  const numbers row = reference::drawn(1, 300, 0.25);
  numbers rows;
  for (int i = 0; i < 3; ++i) rows.insert(rows.end(), row.begin(), row.end());
  const auto logits = rig.put<float>(rows, {3, 300});
  const auto tokens = rig.put<std::int64_t>({7, 7, 7});
  const auto mask = column::mask = rig.put<std::uint8_t>({1, 0, 1});
  const auto own = column::temperature = rig.put<double>({0.5, nan, 2});
  const auto logprobs = rig.blank<float>({3});
  const auto states = rig.blank<softmax_state>({3});
  const auto gradient = rig.blank<float>({3, 300});
  const auto ones = column::logprobs_gradient = rig.put<float>({1, 1, 1});
  const token_stats stats{};
  stats(rig.on, logits, tokens, mask, own, output::logprobs = logprobs, output::states = states)
      .get();
  stats.backward(rig.on, logits, tokens, states, gradient, own, ones).get();
  const double cold = reference::probabilities(row, {0.5})[7];
  const double hot = reference::probabilities(row, {2})[7];
  expect_near(rig.get(logprobs), {std::log(cold), 0, std::log(hot)}, promised);
  const numbers got = rig.get(gradient);
  expect_near({got[7], got[308], got[608]},
              {(1 - cold) / 0.5, 0, -reference::probabilities(row, {2})[8] / 2});

  const auto by_token = rig.blank<float>({2, 2});
  stats(rig.on, rig.put<float>({0, 1, 0, 1, 0, 1, 0, 1}, {2, 2, 2}),
        rig.put<std::int64_t>({0, 0, 0, 0}, {2, 2}),
        column::temperature = rig.put<double>({1, 0.5}), output::logprobs = by_token)
      .get();
  expect_near(rig.get(by_token), {-1.313262, -1.313262, -2.126928, -2.126928}, promised);

  expect_error("temperature, row 1: is NaN", [&] { stats(rig.on, logits, tokens, own).get(); });
  expect_error("temperature: differs",
               [&] { stats.backward(rig.on, logits, tokens, states, gradient, ones).get(); });
  expect_error<error>("give `temperature` as a setting or as a column",
                      [&] { token_stats{0.5}(rig.on, logits, tokens, mask, own).get(); });
}

CASE("a divergence leaves out the spare columns of either side, unless they hold probability") {
  const auto narrow = rig.put<float>({1, 0, -1}, {1, 3});
  const auto wide = rig.put<float>({0, 2, 1, -30, -30}, {1, 5});
  const auto value = rig.blank<float>({1});
  const auto states = rig.blank<divergence_state>({1});
  divergence{divergence_kind::forward_kl}(rig.on, narrow, wide, value).get();
  expect_near(rig.get(value), {0.729908});

  const divergence how{divergence_kind::reverse_kl};
  const auto gradient = rig.blank<float>({1, 5});
  const auto one = column::divergence_gradient = rig.put<float>({1});
  how(rig.on, wide, narrow, value, output::states = states).get();
  how.backward(rig.on, wide, narrow, states, gradient, one).get();
  expect_near(rig.get(value), {0.729908});
  expect_near(rig.get(gradient), {-0.245775, 0.179676, 0.066099, 0, 0});

  const auto hot = column::temperature = rig.put<double>({10});
  expect_error("logits, row 0: has NaN, or over 0.001",
               [&] { how(rig.on, wide, narrow, value, hot).get(); });
  expect_error("states, row 0: is not from a forward pass",
               [&] { how.backward(rig.on, wide, narrow, states, gradient, one, hot).get(); });
}

}  // namespace conformance::logits_teachers_cases
