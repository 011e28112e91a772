// Intervals: worked values, laws, cutoffs that trip other implementations, and bad input.
#include <numeric>

#include <calibrant/advantage/uarm.hpp>
#include <calibrant/recipes/range_grpo.hpp>
#include <calibrant/reward/scorer.hpp>

#include "harness.hpp"

namespace conformance::intervals_cases {
namespace {

template <class Estimator = advantage::pairwise<>>
numbers in_one_group(test_rig& rig, const numbers& lower, const numbers& upper,
                     const Estimator& estimator = {}, reward_range range = {}) {
  const auto size = static_cast<index_t>(lower.size());
  const group_index groups(rig.on, fixed_groups{size, size});
  const auto advantages = rig.blank<double>({size});
  const pipeline stages(reward::judge_interval{range}, estimator);
  stages(
      rig.on,
      batch(groups, column::lower = rig.put<double>(lower), column::upper = rig.put<double>(upper)),
      advantages)
      .get();
  return rig.get(advantages);
}

struct intervals {
  numbers lower;
  numbers upper;
  diagnostics stats;
};

template <class... More>
intervals predict(test_rig& rig, const fit::calibration_set& set,
                  const calibrate::conformal_settings& settings, const numbers& predictions,
                  const numbers& weights, More... more) {
  const auto lower = rig.blank<double>({predictions.size()});
  const auto upper = rig.blank<double>({predictions.size()});
  const pipeline stages(reward::prediction{}, calibrate::conformal(rig.on, set, settings));
  const diagnostics stats =
      stages(rig.on,
             batch(column::prediction = rig.put<double>(predictions),
                   column::weight = rig.put<double>(weights), more...),
             rig.blank<double>({predictions.size()}), output::lower = lower, output::upper = upper)
          .get();
  return {rig.get(lower), rig.get(upper), stats};
}

/// Errors of 1 to n on a range of 2^20, so that an upper bound at 0 is the cutoff.
constexpr double whole_range = 1 << 20;

fit::calibration_set errors_up_to(std::size_t count) {
  numbers errors(count);
  std::iota(errors.begin(), errors.end(), 1);
  return {numbers(count), errors, {{0, whole_range}, fit::normalizer::none}};
}

}  // namespace

CASE("pairs give the worked values, and a width can change a sign") {
  expect_near(in_one_group(rig, {0.1, 0.4, 0.8}, {0.1, 0.4, 0.8}),
              {-0.333333, -0.033333, 0.366667});
  expect_near(in_one_group(rig, {0.1, 0.4, 0.6}, {0.1, 0.4, 1}), {-0.177778, 0.055556, 0.122222});
  expect_near(in_one_group(rig, {1.4, 2.6, 3.4}, {1.4, 2.6, 5}, {}, {1, 5}),
              {-0.177778, 0.055556, 0.122222});
  expect_equal(in_one_group(rig, numbers(7, 0.1), numbers(7, 0.7)), numbers(7));
}

CASE("a group of 4,096 sums to 0") {
  numbers lower;
  numbers upper;
  for (int i = 0; i < 4096; ++i) {
    lower.push_back(i % 37 / 74.0);
    upper.push_back(lower.back() + i % 11 / 22.0);
  }
  const numbers advantages = in_one_group(rig, lower, upper);
  expect(advantages[0] < -0.1, "the worst rollout has no disadvantage");
  expect_near({std::accumulate(advantages.begin(), advantages.end(), 0.0)}, {0}, {1e-11});
}

CASE("UARM gives 0 where the widths explain all the variance") {
  numbers lower(8, 0.095);
  numbers upper(8, 0.905);
  lower[0] = upper[0] = 1;
  lower[1] = upper[1] = 0;
  expect_equal(in_one_group(rig, lower, upper, advantage::uarm()), numbers(8));
  expect_near(in_one_group(rig, {0, 1}, {0, 1}, advantage::uarm()), {-0.999998, 0.999998});
}

CASE("rounding never adds a rank to a cutoff") {
  expect_near(predict(rig, errors_up_to(9), {}, {0}, {1}).upper, {9});
  expect_near(predict(rig, errors_up_to(9), {.alpha = 0.7}, {0}, {1}).upper, {3});
  static const fit::calibration_set million = [] {
    fit::calibration_set set = errors_up_to(999'999);
    set.reweigh(numbers(999'999, 0.1));
    return set;
  }();
  expect_near(predict(rig, million, {}, {0}, {0.1}).upper, {900'000});
}

CASE("too much weight for the scores gives the whole range, and says how many are needed") {
  const intervals got = predict(rig, errors_up_to(9), {}, {5}, {2});
  expect_equal({got.lower[0], got.upper[0]}, {0, whole_range});
  expect_equal({got.stats["infinite_cutoffs"], got.stats["calibration_size"],
                got.stats["calibration_needed"]},
               {1, 9, 18});
  expect_equal(
      {predict(rig, errors_up_to(9), {}, {5, nan, 5}, {1, 9, 3}).stats["calibration_needed"]},
      {27});
}

CASE("a query's own weight counts, at any scale, unless it is capped") {
  fit::calibration_set set = errors_up_to(3);
  for (const double unit : {1.0, 4e307, 1e-320}) {
    set.reweigh(numbers{unit, unit, 2 * unit});
    const intervals got = predict(rig, set, {.alpha = 0.2}, {0, 0, 0}, {unit, 4 * unit, 0});
    expect_near(got.upper, {3, whole_range, 3});
    expect_near({got.stats["effective_sample_size"]}, {16.0 / 6});
  }
  set.reweigh(numbers{1, 1, 6});
  const intervals capped = predict(rig, set, {.alpha = 0.5, .cap = 1}, {0, 0}, {1, 50});
  expect_near(capped.upper, {2, 2});
  expect_near({capped.stats["capped_weights"], capped.stats["effective_sample_size"]},
              {0.5, 64.0 / 38});
}

CASE("tied scores are covered, whichever inputs and outputs are float32") {
  const auto rounded = [](double value, int bits, int bit) -> double {
    return (bits & bit) != 0 ? static_cast<float>(value) : value;
  };
  for (const auto& [prediction, label] :
       {std::pair{0.5, 0.7}, {0.5, 0.8}, {0.9, 0.1}, {0.99, 1.0}}) {
    for (const auto normalizer : {fit::normalizer::none, fit::normalizer::binomial}) {
      for (int bits = 0; bits < 16; ++bits) {
        const fit::calibration_set set(numbers(19, rounded(prediction, bits, 1)),
                                       numbers(19, rounded(label, bits, 2)), {{}, normalizer});
        const intervals got = predict(rig, set, {}, {rounded(prediction, bits, 4)}, {1});
        const double truth = rounded(label, bits, 8);
        expect(got.lower[0] <= truth && truth <= got.upper[0], "the label is not covered");
        expect_near(label > prediction ? got.upper : got.lower, {label});
      }
    }
  }
}

CASE("a cutoff at either end of a run of ties allows for rounding") {
  // Of 19 scores the cutoff is the 18th.
  for (const std::size_t lower_scores : {17U, 16U}) {
    numbers labels(lower_scores, 0.5);
    labels.resize(lower_scores + 2, 0.8);
    labels.resize(19, 1);
    const fit::calibration_set set(numbers(19, 0.5), labels, {{}, fit::normalizer::none});
    expect(predict(rig, set, {}, {0.5}, {1}).upper[0] >= 0.8F, "the label is not covered");
  }
}

CASE("float32 bounds are rounded outwards, and may then be given back") {
  const auto lower = rig.blank<float>({1});
  const auto upper = rig.blank<float>({1});
  const pipeline judged(reward::judge_interval{{0.1, 0.7}});
  judged(rig.on,
         batch(column::lower = rig.put<double>({0.1}), column::upper = rig.put<double>({0.7})),
         rig.blank<float>({1}), output::lower = lower, output::upper = upper)
      .get();
  expect_equal(rig.get(lower), {std::nextafter(0.1F, 0.0F)});
  expect_equal(rig.get(upper), {std::nextafter(0.7F, 1.0F)});
  const auto midpoint = rig.blank<double>({1});
  judged(rig.on, batch(column::lower = lower, column::upper = upper), midpoint).get();
  expect_near(rig.get(midpoint), {0.4}, {1e-15});
  const batch narrow_label(column::lower = rig.put<double>({0.2}),
                           column::upper = rig.put<double>({0.6}),
                           column::label = rig.put<float>({0.6}));
  expect_equal({judged(rig.on, narrow_label, midpoint).get()["coverage"]}, {1});
}

CASE("a reward that lies exactly on a bound is covered") {
  for (int k = 1; k < 60; ++k) {
    const double prediction = 1 + k / 15.0;
    for (const double label : {1.0, 2.3, 5.0}) {
      const fit::calibration_set set(numbers(9, prediction), numbers(9, label), {.range = {1, 5}});
      const intervals got =
          predict(rig, set, {}, {prediction}, {1}, column::label = rig.put<double>({label}));
      expect_equal({got.stats["coverage"]}, {1});
    }
  }
}

CASE("labels become points after they have measured the intervals") {
  // The cutoff is 0.1 / ψ(0.5) = 0.2, and ψ is 0.3 at 0.1 and its floor at 1.
  const fit::calibration_set set(numbers(9, 0.5), numbers(9, 0.6),
                                 {.normalizer = fit::normalizer::binomial});
  const intervals got = predict(rig, set, {}, {0.1, 1.2, 0.5, 0.5, nan, nan}, numbers(6, 1),
                                column::label = rig.put<double>({nan, nan, 0.45, 0, 1, nan}));
  expect_near(got.lower, {0.04, 0.99, 0.45, 0, 1, nan});
  expect_near(got.upper, {0.16, 1, 0.45, 0, 1, nan});
  expect_near({got.stats["coverage"], got.stats["interval_width"], got.stats["labelled_rollouts"],
               got.stats["missing_intervals"]},
              {0.5, 0.53 / 4, 0.5, 1.0 / 6});
}

CASE("a normalizer of the user's own scales the cutoff") {
  const auto set =
      fit::calibration_set::from_scores(numbers(9, 2), {.normalizer = fit::normalizer::given});
  expect_near(
      predict(rig, set, {}, {0.5, 0.5}, {1, 1}, column::normalizer = rig.put<double>({0.01, 0.1}))
          .upper,
      {0.52, 0.7});
  expect_error<error>("column::normalizer and", [&] { predict(rig, set, {}, {0.5}, {1}); });
}

CASE("bad intervals, labels, weights and states are named") {
  expect_error("lower, rollout 1: is above upper", [&] { in_one_group(rig, {0, 0.6}, {1, 0.5}); });
  expect_error("lower, rollout 0: and upper must be given or missing together",
               [&] { in_one_group(rig, {0}, {nan}); });
  expect_error("lower, rollout 0: is outside the reward range",
               [&] { in_one_group(rig, {-1}, {1}); });
  expect_error("upper, rollout 0: is outside the reward range",
               [&] { in_one_group(rig, {0}, {2}); });
  const fit::calibration_set set = errors_up_to(9);
  expect_error("label, rollout 0: is outside the reward range",
               [&] { predict(rig, set, {}, {0}, {1}, column::label = rig.put<double>({-1})); });
  expect_error("weight, rollout 1: is out of range", [&] {
    predict(rig, set, {}, {0, 0}, {1, -1});
  });
  expect_error("weight, rollout 0: is NaN", [&] { predict(rig, set, {}, {0}, {nan}); });

  const pipeline scorer(reward::scorer(rig.on, {.coefficients = {1, 1e10}, .centres = {0, 0}}));
  const auto score = [&](const numbers& state) {
    scorer(rig.on, batch(column::state = rig.put<double>(state, {1, state.size()})),
           rig.blank<double>({1}))
        .get();
  };
  expect_error("state, rollout 0, feature 1: is +inf", [&] { score({0, inf}); });
  expect_error("state, rollout 0: is too large", [&] { score({0, 1e300}); });
  expect_error<error>("state has shape [1, 3]; expected [1, 2]", [&] { score({0, 0, 0}); });
}

}  // namespace conformance::intervals_cases
