// Conformal calibration beside one sort of its scores, and pairwise advantages in large groups.
#include <algorithm>
#include <cmath>
#include <vector>

#include <calibrant/recipes/range_grpo.hpp>

#include "jobs.hpp"

namespace bench {
namespace {

using namespace calibrant;

std::vector<double> ratios(index_t count, unsigned seed) {
  std::vector<double> values;
  for (const float exponent : uniform(count, -3, 3, seed)) values.push_back(std::exp(exponent));
  return values;
}

void measure_conformal(State& state) {
  constexpr index_t count = 1'000'000;
  const std::vector<float> predictions = uniform(count, 0, 1, 1);
  const std::vector<double> scores = ratios(count, 2);
  const std::vector<double> weights = ratios(count, 3);
  const std::vector<double> query_weights = ratios(count, 4);
  auto set = fit::calibration_set::from_scores(scores);
  std::vector<double> sorted;
  std::vector<double> cutoffs(count);
  std::vector<float> lower(count);
  std::vector<float> upper(count);
  std::vector<float> midpoints(count);

  const auto sort = [&] {
    sorted = scores;
    std::sort(sorted.begin(), sorted.end());
  };
  const auto on_the_host = [&] {
    set.reweigh(weights);
    const calibrate::conformal_cutoffs cutoff(set, {.cap_quantile = 0.95});
    std::transform(query_weights.begin(), query_weights.end(), cutoffs.begin(), std::cref(cutoff));
  };
  const auto in_a_pipeline = [&] {
    set.reweigh(weights);
    const pipeline intervals(reward::prediction{},
                             calibrate::conformal(backend(), set, {.cap_quantile = 0.95}));
    intervals(backend(), batch(column::prediction = predictions, column::weight = query_weights),
              midpoints, output::lower = lower, output::upper = upper)
        .get();
  };
  compare(
      state, count * 40,
      {{"std::sort", sort}, {"intervals", in_a_pipeline}, {"cutoffs, one thread", on_the_host}});
}

void measure_pairs(State& state) {
  constexpr index_t size = 4096;
  constexpr index_t rollouts = 4 * size;
  const std::vector<float> lower = uniform(rollouts, 0, 0.5, 1);
  const std::vector<float> upper = uniform(rollouts, 0.5, 1, 2);
  std::vector<float> advantages(rollouts);
  backend::cpu on(backend().settings());
  const group_index groups(on, fixed_groups{rollouts, size});
  const batch data(groups, column::lower = lower, column::upper = upper);

  const auto plain = [&] {
    for_each_row(rollouts, [&](index_t row) {
      const auto i = static_cast<std::size_t>(row);
      double sum = 0;
      for (std::size_t j = i / size * size; j < (i / size + 1) * size; ++j) {
        const double widths = double{upper[i]} - lower[i] + upper[j] - lower[j];
        sum += (double{upper[i]} + lower[i] - upper[j] - lower[j]) / (2 + 10 * widths);
      }
      advantages[i] = static_cast<float>(sum / size);
    });
  };
  const pipeline pairwise(advantage::pairwise{});
  compare(state, rollouts * 12,
          {{"a plain double loop", plain, &advantages},
           {"calibrant", [&] { pairwise(on, data, advantages).get(); }, &advantages}});
  state.counters["scratch_bytes"] = static_cast<double>(on.scratch_bytes());
}

const section conformal_section("conformal", {{"reweigh_and_answer_a_million", measure_conformal}});
const section pairs_section("pairs", {{"4_groups_of_4096", measure_pairs}});

}  // namespace
}  // namespace bench
