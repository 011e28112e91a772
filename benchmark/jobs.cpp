// benchmarks [Google Benchmark's flags] [SECTION]...
#include "jobs.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <stdexcept>

namespace bench {
namespace {

constexpr int threads = 2;
constexpr int least_turns = 3;

struct listing {
  std::vector<section::job> jobs;
  bool only_if_named = false;
};

std::map<std::string, listing>& sections() {
  static std::map<std::string, listing> all;
  return all;
}

void warm_up_and_cross_check(const std::vector<contender>& contenders) {
  std::vector<float> first;
  for (const contender& each : contenders) {
    each.run();
    if (each.answer == nullptr) continue;
    if (first.empty()) first = *each.answer;
    const auto agree = [](float a, float b) {
      return std::abs(a - b) <= 2e-3F * (1 + std::abs(a));
    };
    if (!std::ranges::equal(first, *each.answer, agree))
      throw std::runtime_error(each.name + " gives another answer");
  }
}

double seconds_of(const contender& each) {
  const auto start = std::chrono::steady_clock::now();
  each.run();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// A job that throws is reported as failed, and the later ones still run.
void register_jobs(const std::set<std::string>& chosen, bool& failed) {
  for (const std::string& name : chosen) {
    if (sections().contains(name)) continue;
    std::string message = name + " is neither a flag nor a section; the sections are";
    for (const auto& known : sections()) message += " " + known.first;
    throw std::runtime_error(message);
  }
  for (const auto& [name, listed] : sections()) {
    if (chosen.empty() ? listed.only_if_named : !chosen.contains(name)) continue;
    for (const section::job& job : listed.jobs) {
      const auto run = [job, &failed](State& state) {
        try {
          job.run(state);
        } catch (const std::exception& failure) {
          failed = true;
          state.SkipWithError(failure.what());
        }
      };
      // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the registry owns it
      benchmark::RegisterBenchmark((name + "/" + job.name).c_str(), run)
          ->UseManualTime()
          ->Unit(benchmark::kMillisecond);
    }
  }
}

}  // namespace

calibrant::backend::cpu& backend() {
  static calibrant::backend::cpu on({.threads = threads});
  return on;
}

void in_parallel(index_t tasks, const std::function<void(index_t)>& work) {
  static calibrant::detail::thread_pool pool(threads);
  pool.run(tasks, calibrant::backend::task(&work));
}

void for_each_row(index_t rows, const std::function<void(index_t)>& work) {
  constexpr index_t chunk = 16;
  in_parallel((rows + chunk - 1) / chunk, [&](index_t number) {
    for (index_t row = number * chunk; row < std::min(rows, (number + 1) * chunk); ++row) work(row);
  });
}

void compare(State& state, index_t bytes, const std::vector<contender>& contenders) {
  warm_up_and_cross_check(contenders);
  std::vector<std::size_t> order(contenders.size());
  std::iota(order.begin(), order.end(), 0);
  // The best time of each: other work on the machine can only add to it.
  std::vector<double> best(contenders.size(), INFINITY);
  std::minstd_rand shuffler(std::random_device{}());
  const auto turn = [&] {
    double own = 0;
    std::ranges::shuffle(order, shuffler);
    for (const std::size_t k : order) {
      const double seconds = seconds_of(contenders[k]);
      best[k] = std::min(best[k], seconds);
      if (k == 1) own = seconds;
    }
    return own;
  };
  while (state.KeepRunning()) state.SetIterationTime(turn());
  for (auto taken = state.iterations(); taken < least_turns; ++taken) turn();
  for (const std::size_t k : order) state.counters["best_ms:" + contenders[k].name] = 1e3 * best[k];
  state.SetBytesProcessed(bytes * state.iterations());
  state.SetLabel(contenders[1].name + " against " + contenders[0].name);
}

section::section(const char* name, std::initializer_list<job> jobs, bool only_if_named) noexcept {
  sections()[name] = {jobs, only_if_named};
}

std::vector<float> uniform(index_t count, float lowest, float highest, unsigned seed) {
  std::linear_congruential_engine<std::uint64_t, 6364136223846793005U, 1, 0> engine(seed);
  std::vector<float> values(static_cast<std::size_t>(count));
  for (float& value : values) {
    value = lowest + (highest - lowest) * 0x1p-24F * static_cast<float>(engine() >> 40U);
  }
  return values;
}

}  // namespace bench

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  bool failed = false;
  bench::register_jobs({argv + 1, argv + argc}, failed);
  benchmark::AddCustomContext("calibrant_threads", std::to_string(bench::threads));
  benchmark::AddCustomContext("calibrant_isa", name(bench::backend().settings().isa));
  const std::size_t matched = benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return failed || matched == 0 ? 1 : 0;
} catch (const std::exception& failure) {
  static_cast<void>(std::fprintf(stderr, "benchmarks: %s\n", failure.what()));
  return 1;
}
