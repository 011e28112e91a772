// Conformal intervals, and advantages from them, on a real judge's scores.
#include <cmath>

#include <calibrant/advantage/dr_grpo.hpp>
#include <calibrant/advantage/uarm.hpp>
#include <calibrant/calibrate/interval_point.hpp>
#include <calibrant/fit/range_judge.hpp>
#include <calibrant/metrics/auroc.hpp>
#include <calibrant/metrics/calibration.hpp>
#include <calibrant/recipes/range_grpo.hpp>

#include "humaneval.hpp"
#include "intervals.hpp"

namespace studies {
namespace {

using namespace calibrant;
using rows = std::vector<std::size_t>;
using states = std::vector<numbers>;

constexpr unsigned splits = 20;

void measure_raw_judge(const humaneval& data) {
  table results("The raw judge", {"AUROC", "Within groups", "ECE", "Brier"});
  const group_index groups(on(), data.groups);
  const auto measure = [&](const char* name, const numbers& scores, const numbers& computed_apart) {
    const batch judged(groups, column::prediction = scores, column::label = data.rewards);
    const diagnostics ranking = metrics::auroc{}(on(), judged).get();
    const diagnostics errors = metrics::calibration{}(on(), judged).get();
    results.add(name, {ranking["auroc"], ranking["group_auroc"], errors["ece"], errors["brier"]});
    for (std::size_t k = 0; k < computed_apart.size(); ++k) {
      claim(std::abs(results.mean(name, k) - computed_apart[k]) <= 5e-7, "the metrics are right");
    }
  };
  measure("Rating", data.ratings, {0.651321, 0.659780, 0.517472, 0.489362});
  measure("Rating with the reference", data.informed_ratings,
          {0.736250, 0.701073, 0.392841, 0.350559});
  results.print();
}

/// Adds three rows: before a refresh, and after one with and without the published cap.
void measure_shift(table& results, const std::string& name, fit::range_judge judge,
                   const states& target, const states& test, const numbers& rewards) {
  const numbers predictions = judge.predictions(test);
  const auto measure = [&](const char* how, double cap) {
    results.add(name + how, measure_intervals(judge.calibration(), predictions, judge.weights(test),
                                              rewards, cap));
  };
  measure(", unweighted", 0);
  judge.refresh(target);
  measure(", weighted", 0);
  measure(", capped", 0.95);
}

/// Every second row from `first`, drawn with odds that grow by `tilt` a point of rating.
rows resample(const humaneval& data, const rows& pool, std::size_t first, double tilt, dice& roll) {
  rows half;
  numbers reached{0};
  for (std::size_t k = first; k < pool.size(); k += 2) {
    half.push_back(pool[k]);
    reached.push_back(reached.back() + std::pow(tilt, 4 * data.ratings[pool[k]]));
  }
  if (tilt == 1) return half;
  rows drawn(half.size());
  for (std::size_t& row : drawn) {
    const auto above = std::ranges::upper_bound(reached, roll.uniform() * reached.back());
    row = half[static_cast<std::size_t>(above - reached.begin() - 1)];
  }
  return drawn;
}

void measure_agreement(table& results, const humaneval& data, const rows& test,
                       const fit::range_judge& judge) {
  const group_index groups(on(), pick(data.groups, test));
  const auto estimate = [&](const numbers& scores, const auto&... stages) {
    numbers advantages(test.size());
    const pipeline whole(reward::prediction{}, stages...);
    whole(on(), batch(groups, column::prediction = scores), advantages).get();
    return advantages;
  };
  constexpr advantage::dr_grpo centred;
  const numbers truth = estimate(pick(data.rewards, test), centred);
  const auto add = [&](const char* name, const numbers& scores, const auto&... stages) {
    results.add(name, {cosine(truth, estimate(scores, stages...))});
  };
  const numbers predictions = judge.predictions(pick(data.states, test));
  const calibrate::conformal intervals(on(), judge.calibration());
  add("Rating", pick(data.ratings, test), centred);
  add("Rating with the reference", pick(data.informed_ratings, test), centred);
  add("The scorer's prediction", predictions, centred);
  add("Lower bound", predictions, intervals, calibrate::lower_bound{}, centred);
  add("Upper bound", predictions, intervals, calibrate::upper_bound{}, centred);
  add("Midpoint", predictions, intervals, calibrate::midpoint{}, centred);
  add("UARM", predictions, intervals, advantage::uarm());
  add("Pairwise", predictions, intervals, advantage::pairwise{});
  add("Pairwise, squared widths", predictions, intervals,
      advantage::pairwise{advantage::inverse_square_width{}});
}

const study on_humaneval("coverage.humaneval", [] {
  const humaneval data = humaneval::read();
  measure_raw_judge(data);
  table coverage = interval_table("HumanEval");
  table agreement("Advantages from", {"Cosine with the true ones"});
  for (unsigned split = 0; split < splits; ++split) {
    const auto [labelled, test] = data.split(2.0 / 3, split);
    const fit::range_judge judge(pick(data.tasks, labelled), pick(data.states, labelled),
                                 pick(data.rewards, labelled), {.seed = splits + split});
    dice roll(split);
    for (const auto& [name, tilt] :
         {std::pair{"No shift", 1.0}, {"Lower ratings", 0.5}, {"Higher ratings", 2.0}}) {
      const rows target = resample(data, test, 0, tilt, roll);
      const rows shifted = resample(data, test, 1, tilt, roll);
      measure_shift(coverage, name, judge, pick(data.states, target), pick(data.states, shifted),
                    pick(data.rewards, shifted));
    }
    measure_agreement(agreement, data, test, judge);
  }
  coverage.print();
  agreement.print();
  for (const std::string shift : {"No shift", "Lower ratings", "Higher ratings"}) {
    claim(coverage.mean(shift + ", weighted") >= 0.89, shift + ": coverage is at least 0.89");
  }
});

}  // namespace
}  // namespace studies
