// Jobs for the tests of the benchmarks' command line.
#include "../../benchmark/jobs.hpp"

namespace {

void sums(bench::State& state, float answer) {
  const std::vector<float> right{1};
  const std::vector<float> given{answer};
  const auto work = [] { benchmark::DoNotOptimize(bench::uniform(10'000, 0, 1, 1)); };
  bench::compare(state, 40'000, {{"plain", work, &right}, {"ours", work, &given}, {"rival", work}});
}

void agrees(bench::State& state) {
  sums(state, 1);
}

void disagrees(bench::State& state) {
  sums(state, 2);
}

const bench::section sound("sound", {{"first", agrees}, {"second", agrees}});
const bench::section broken("broken", {{"wrong", disagrees}, {"later", agrees}}, true);

}  // namespace
