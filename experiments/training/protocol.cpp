#include "protocol.hpp"

#include <atomic>
#include <cmath>
#include <cstdio>
#include <future>
#include <thread>

namespace training {
namespace {

cell run_cell(const experiment& what, std::size_t method, std::size_t condition) {
  cell found;
  double best = -1;
  for (const double rate : learning_rates) {
    double sum = 0;
    for (unsigned seed = 0; seed < validation_seeds; ++seed) {
      sum += what.train({method, condition, seed, rate, what.steps}).back()[0];
    }
    if (sum > best) found.learning_rate = rate;
    best = std::max(best, sum);
  }
  found.curves.assign(static_cast<std::size_t>(what.steps),
                      std::vector<calibrant::moments>(what.measures.size()));
  for (unsigned seed = validation_seeds; seed < validation_seeds + test_seeds; ++seed) {
    const history seen = what.train({method, condition, seed, found.learning_rate, what.steps});
    for (std::size_t step = 0; step < seen.size(); ++step) {
      for (std::size_t k = 0; k < what.measures.size(); ++k)
        found.curves[step][k].add(seen[step].at(k));
    }
  }
  return found;
}

}  // namespace

results run(const experiment& what) {
  const std::size_t width = what.conditions.size();
  const std::size_t cells = what.methods.size() * width;
  results all(what.methods.size(), std::vector<cell>(width));
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t k = next++; k < cells; k = next++) {
      static_cast<void>(std::fprintf(stderr, "\r%s: %zu of %zu", what.name.c_str(), k + 1, cells));
      all[k / width][k % width] = run_cell(what, k / width, k % width);
    }
  };
  std::vector<std::future<void>> workers(std::max(std::thread::hardware_concurrency(), 1U));
  for (auto& worker : workers) worker = std::async(std::launch::async, work);
  for (auto& worker : workers) worker.get();
  static_cast<void>(std::fputc('\n', stderr));
  return all;
}

double margin(const calibrant::moments& seeds) {
  static_assert(test_seeds == 20, "the quantile is Student's for 19 degrees of freedom");
  return 2.093 * std::sqrt(seeds.sample_variance() / seeds.count);
}

}  // namespace training
