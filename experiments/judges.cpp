// A real judge: what recalibration does for it, and what a few labels a group buy.
#include <bit>
#include <cmath>

#include <calibrant/advantage/dr_grpo.hpp>
#include <calibrant/fit/isotonic.hpp>
#include <calibrant/fit/online_judge.hpp>
#include <calibrant/metrics/calibration.hpp>
#include <calibrant/recipes/judged.hpp>

#include "humaneval.hpp"

namespace studies {
namespace {

using namespace calibrant;
using rows = std::vector<std::size_t>;

constexpr unsigned judge_splits = 20;
constexpr unsigned group_size = 8;

/// Feeds the training rows in batches, as a run would, and then scores the test rows.
template <class Judge, class Inputs>
numbers learnt(Judge judge, const Inputs& inputs, const numbers& labels, const rows& train,
               const rows& test) {
  constexpr std::size_t batch_size = 512;
  for (std::size_t first = 0; first < train.size(); first += batch_size) {
    const rows part(&train[first], train.data() + std::min(first + batch_size, train.size()));
    judge.score_then_learn(pick(inputs, part), pick(labels, part));
  }
  return judge.score_then_learn(pick(inputs, test), numbers(test.size(), std::nan("")));
}

/// Positions in `test` that make whole groups of eight.
rows in_eights(const humaneval& data, const rows& test) {
  std::map<std::int64_t, rows> groups;
  for (std::size_t k = 0; k < test.size(); ++k) groups[data.groups[test[k]]].push_back(k);
  rows kept;
  for (auto& [id, members] : groups) {
    members.resize(members.size() / group_size * group_size);
    kept.insert(kept.end(), members.begin(), members.end());
  }
  return kept;
}

/// Goes through every draw of `budget` labels, so the bias has no sampling error.
void measure_budget(table& results, const numbers& truth, const numbers& judged, int budget) {
  const group_index groups(on(), fixed_groups{static_cast<index_t>(truth.size()), group_size});
  const auto estimate = [&](const auto& stages, auto... columns) {
    numbers advantages(truth.size());
    stages(on(), batch(groups, columns...), advantages).get();
    return advantages;
  };
  const pipeline centred(advantage::dr_grpo{});
  const numbers wanted = estimate(centred, column::reward = truth);

  const char* const names[] = {"dropping", "dropping, rescaled", "filling in", "label budget"};
  std::vector<std::vector<moments>> errors(4, std::vector<moments>(truth.size()));
  for (unsigned draw = 0; draw < 1U << group_size; ++draw) {
    if (std::popcount(draw) != budget) continue;
    numbers labels = truth;
    numbers filled = truth;
    for (std::size_t i = 0; i < truth.size(); ++i) {
      if ((draw >> i % group_size & 1U) != 0) continue;
      labels[i] = std::nan("");
      filled[i] = judged[i];
    }
    const numbers dropped = estimate(centred, column::reward = labels);
    const numbers filled_in = estimate(centred, column::reward = filled);
    const numbers corrected =
        estimate(recipes::label_budget(), column::label = labels, column::judge = judged);
    for (std::size_t i = 0; i < truth.size(); ++i) {
      const double got[] = {dropped[i], dropped[i] * (group_size - 1) / (budget - 1), filled_in[i],
                            corrected[i]};
      for (std::size_t way = 0; way < 4; ++way) errors[way][i].add(got[way] - wanted[i]);
    }
  }
  for (std::size_t way = 0; way < 4; ++way) {
    moments bias;
    moments variance;
    for (const moments& error : errors[way]) {
      bias.add(error.mean * error.mean);
      variance.add(error.population_variance());
    }
    results.add(std::to_string(budget) + " of 8, " + names[way],
                {bias.mean + variance.mean, bias.mean});
  }
}

const study of_judges("judges", [] {
  const humaneval data = humaneval::read();
  table calibration("Held-out tasks", {"ECE", "Brier"});
  table budgets("Labels", {"Mean squared error", "Squared bias"});
  for (unsigned split = 0; split < judge_splits; ++split) {
    const auto parts = data.split(0.5, split);
    const rows& train = parts.first;
    const rows& test = parts.second;
    const numbers truth = pick(data.rewards, test);
    const auto measure = [&](const char* name, const numbers& scores) {
      const diagnostics stats =
          metrics::calibration{}(on(), batch(column::prediction = scores, column::label = truth))
              .get();
      calibration.add(name, {stats["ece"], stats["brier"]});
      return scores;
    };
    measure("The rating as it is", pick(data.ratings, test));
    measure("A constant: the training pass rate",
            numbers(test.size(), mean(pick(data.rewards, train))));
    const numbers recalibrated =
        measure("Online, on its log-odds",
                learnt(fit::online_recalibration(), data.ratings, data.rewards, train, test));
    measure("Isotonic", fit::isotonic{}(pick(data.ratings, train),
                                        pick(data.rewards, train))(pick(data.ratings, test)));
    measure("Online, on all three features",
            learnt(fit::online_probe(3), data.states, data.rewards, train, test));

    const rows eights = in_eights(data, test);
    for (const int budget : {2, 4})
      measure_budget(budgets, pick(truth, eights), pick(recalibrated, eights), budget);
  }
  calibration.print();
  budgets.print();
  claim(calibration.mean("The rating as it is") > 0.5, "the raw judge is miscalibrated");
  claim(calibration.mean("Online, on its log-odds") < 0.05, "recalibration takes ECE under 0.05");
  claim(budgets.mean("2 of 8, label budget", 1) < 1e-20, "the label budget has no bias");
});

}  // namespace
}  // namespace studies
