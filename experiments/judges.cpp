// A real judge: what recalibration does for it.
#include <cmath>

#include <calibrant/fit/isotonic.hpp>
#include <calibrant/fit/online_judge.hpp>
#include <calibrant/metrics/calibration.hpp>

#include "humaneval.hpp"

namespace studies {
namespace {

using namespace calibrant;
using rows = std::vector<std::size_t>;

constexpr unsigned judge_splits = 20;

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

const study of_judges("judges", [] {
  const humaneval data = humaneval::read();
  table calibration("Held-out tasks", {"ECE", "Brier"});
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
    };
    measure("The rating as it is", pick(data.ratings, test));
    measure("A constant: the training pass rate",
            numbers(test.size(), mean(pick(data.rewards, train))));
    measure("Online, on its log-odds",
            learnt(fit::online_recalibration(), data.ratings, data.rewards, train, test));
    measure("Isotonic", fit::isotonic{}(pick(data.ratings, train),
                                        pick(data.rewards, train))(pick(data.ratings, test)));
    measure("Online, on all three features",
            learnt(fit::online_probe(3), data.states, data.rewards, train, test));
  }
  calibration.print();
  claim(calibration.mean("The rating as it is") > 0.5, "the raw judge is miscalibrated");
  claim(calibration.mean("Online, on its log-odds") < 0.05, "recalibration takes ECE under 0.05");
});

}  // namespace
}  // namespace studies
