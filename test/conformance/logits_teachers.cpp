// Softcaps, supports and divergences on rows that span several slices, against plain loops.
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

}  // namespace conformance::logits_teachers_cases
