// Judges' replies and the draw of labels: worked values, laws and bad input.
#include <map>

#include <calibrant/judge/options.hpp>
#include <calibrant/judge/pick_labels.hpp>
#include <calibrant/recipes/judged.hpp>
#include <calibrant/reward/judge_reply.hpp>
#include <calibrant/reward/partial_score.hpp>

#include "harness.hpp"

namespace conformance::judges_cases {
namespace {

auto one_reply(test_rig& rig, const numbers& probabilities) {
  return batch(column::option_probabilities =
                   rig.put<double>(probabilities, {1, probabilities.size()}));
}

/// On a scale from 1 to 5: the score, the confidence, and the two bounds.
numbers read_score(test_rig& rig, const numbers& probabilities) {
  const auto read = rig.blank<double>({4});
  const auto at = [&](index_t k) { return read.slice(0, k, k + 1); };
  const pipeline bounds(reward::partial_score{{1, 5}});
  const pipeline score(reward::judge_reply{judge::score{{1, 5}}});
  bounds(rig.on, one_reply(rig, probabilities), at(0), output::lower = at(2), output::upper = at(3))
      .get();
  score(rig.on, one_reply(rig, probabilities), at(0), output::confidence = at(1)).get();
  return rig.get(read);
}

template <class Pipeline>
std::pair<numbers, diagnostics> in_one_group(test_rig& rig, const Pipeline& stages,
                                             const numbers& verified, const numbers& judged) {
  const auto size = static_cast<index_t>(judged.size());
  const group_index groups(rig.on, fixed_groups{size, size});
  const auto truth = rig.put<double>(verified);
  const auto advantages = rig.blank<double>({size});
  const batch data(groups, column::reward = truth, column::judge = rig.put<double>(judged));
  const diagnostics stats = stages(rig.on, data, advantages).get();
  return {rig.get(advantages), stats};
}

}  // namespace

CASE("spellings of a score add up, and uncovered mass gives an interval") {
  const numbers probabilities =
      judge::option_probabilities({"1", "2", "3", "4", "5"}, {{"5", std::log(0.4)},
                                                              {" 5", std::log(0.2)},
                                                              {"4", std::log(0.3)},
                                                              {"The", -3},
                                                              {"1", -9999}});
  const double entropy = std::log(3) - 2 * std::log(2) / 3;
  expect_near(read_score(rig, probabilities), {4.666667, 1 - entropy / std::log(5), 4.3, 4.7});
  expect_near(read_score(rig, {0.5, 0.5}), {3, 0, 3, 3});
  expect_equal(judge::option_probabilities({"Yes", "No"}, {{" no\n", 0}}), {0, 1});
  expect_near(
      judge::option_probabilities(
          {"m", "M", "k"}, {{" M", std::log(0.7)}, {"m", std::log(0.2)}, {"K", std::log(0.1)}}),
      {0.2, 0.7, 0.1});
}

CASE("a tokenizer's mark for a space is a space") {
  expect_near(
      judge::option_probabilities(
          {"Yes", "No"}, {{"Yes", std::log(0.3)}, {"▁No", std::log(0.4)}, {"Ġno", std::log(0.2)}}),
      {0.3, 0.6});
}

CASE("a reply is missing unless its options hold a quarter of the probability") {
  expect_equal(read_score(rig, {0, 0, 0}), numbers(4, nan));
  expect_equal(read_score(rig, {0, 0.008}), numbers(4, nan));
  expect_equal(read_score(rig, {3e-6, 1e-6}), numbers(4, nan));
  expect_equal(read_score(rig, {0.12, 0.12}), numbers(4, nan));
  expect_near(read_score(rig, {0.125, 0.125}), {3, 0, 1.5, 4.5});
  expect_equal(read_score(rig, {nan, nan}), numbers(4, nan));
}

CASE("the additive form gives the worked values") {
  expect_near(
      in_one_group(rig, recipes::additive_judge(), {1, 1, 0, 0}, {0.9, 0.5, 0.6, 0.1}).first,
      {1.070739, 0.921766, -0.903145, -1.089360});
}

CASE("labels are picked uniformly, by seed, and an episode as a whole") {
  const group_index groups(rig.on, fixed_groups{12000, 4});
  const auto picked = rig.blank<std::uint8_t>({12000});
  const auto pick = [&](std::uint64_t seed) {
    judge::pick_labels{2, seed}(rig.on, groups, picked).get();
    return rig.get(picked);
  };
  const numbers flags = pick(1);
  std::map<numbers, double> seen;
  for (auto at = flags.begin(); at != flags.end(); at += 4) ++seen[{at, at + 4}];
  for (const auto& [subset, count] : seen) {
    expect_equal({subset[0] + subset[1] + subset[2] + subset[3]}, {2});
    expect_near({count}, {500}, {4 * std::sqrt(3000.0 * 5 / 36)});
  }
  expect(pick(1) == flags && pick(2) != flags, "the seed does not decide the draw");

  const group_index episodes(rig.on, rig.put<int>({0, 0, 0, 1}), rig.put<int>({7, 8, 7, 7}));
  judge::pick_labels{2}(rig.on, episodes, picked.slice(0, 0, 4)).get();
  expect_equal(rig.get(picked.slice(0, 0, 4)), {1, 1, 1, 1});
}

CASE("bad replies and probabilities are named") {
  expect_error("option_probabilities, rollout 0, option 1: is out of range", [&] {
    read_score(rig, {0, 1.5});
  });
  expect_error("option_probabilities, rollout 0: sums to more than 1", [&] {
    read_score(rig, {0.6, 0.6});
  });
  expect_error("option_probabilities, rollout 0: is NaN for only some", [&] {
    read_score(rig, {0.6, nan});
  });
  expect_error<error>("option_probabilities has 1 options", [&] { read_score(rig, {1}); });
  expect_error("judge, rollout 1: is out of range; expected a number from 0 to 1", [&] {
    in_one_group(rig, recipes::additive_judge(), {1, 0}, {1, 1.1});
  });
}

}  // namespace conformance::judges_cases
