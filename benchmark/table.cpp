// benchmarks [Google Benchmark's flags] [SECTION]...
#include "table.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <random>
#include <stdexcept>

#include <benchmark/benchmark.h>

namespace bench {
namespace {

constexpr int threads = 2;

std::map<std::string, void (*)()>& sections() {
  static std::map<std::string, void (*)()> all;
  return all;
}

std::string& remarks() {
  static std::string text;
  return text;
}

/// Keeps each contender's best time: other work on the machine can only add to it.
class best_times : public benchmark::BenchmarkReporter {
 public:
  std::map<std::string, double> seconds;

  bool ReportContext(const Context& /*machine*/) override { return true; }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type != Run::RT_Iteration) continue;
      const double taken = run.real_accumulated_time / static_cast<double>(run.iterations);
      double& best = seconds.try_emplace(run.run_name.function_name, taken).first->second;
      best = std::min(best, taken);
    }
  }
};

void warm_up_and_cross_check(const std::string& job, const std::vector<contender>& contenders) {
  std::vector<float> first;
  for (const contender& each : contenders) {
    each.run();
    if (each.answer == nullptr) continue;
    if (first.empty()) first = *each.answer;
    const auto agree = [](float a, float b) {
      return std::abs(a - b) <= 2e-3F * (1 + std::abs(a));
    };
    if (!std::equal(first.begin(), first.end(), each.answer->begin(), agree)) {
      throw std::runtime_error(job + ": " + each.name + " gives another answer");
    }
  }
}

void run_sections(std::vector<std::string> names) {
  for (const std::string& name : names) {
    if (sections().contains(name)) continue;
    std::string message = "there is no section named " + name + "; choose from";
    for (const auto& known : sections()) message += " " + known.first;
    throw std::runtime_error(message);
  }
  if (names.empty()) {
    for (const auto& known : sections()) names.push_back(known.first);
  }
  std::printf("%d threads, %s, the best of several shuffled turns\n\n", threads,
              name(backend().settings().isa));
  std::printf("| %-48s | %-22s | %9s | %6s |\n", "Job", "Code", "ms", "Ratio");
  std::printf("|%s|%s|----------:|-------:|\n", std::string(50, '-').c_str(),
              std::string(24, '-').c_str());
  for (const std::string& name : names) sections().at(name)();
  std::printf("\n%s", remarks().c_str());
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

void compare(const std::string& job, const std::vector<contender>& contenders) {
  warm_up_and_cross_check(job, contenders);
  for (const contender& each : contenders) {
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the registry owns it
    benchmark::RegisterBenchmark(each.name.c_str(), [&each](benchmark::State& state) {
      while (state.KeepRunning()) each.run();
    })->UseRealTime();
  }
  best_times times;
  benchmark::RunSpecifiedBenchmarks(&times);
  benchmark::ClearRegisteredBenchmarks();
  for (const contender& each : contenders) {
    const double taken = times.seconds.at(each.name);
    std::printf("| %-48s | %-22s | %9.2f | %6.2f |\n",
                &each == contenders.data() ? job.c_str() : "", each.name.c_str(), 1e3 * taken,
                taken / times.seconds.at(contenders[0].name));
  }
  static_cast<void>(std::fflush(stdout));
}

void remark(const std::string& text) {
  remarks() += text + "\n";
}

section::section(const char* name, void (*run)()) noexcept {
  sections()[name] = run;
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
  // Defaults first, so that the user's flags override them.
  std::vector<std::string> words{argv[0], "--benchmark_repetitions=9", "--benchmark_min_time=0.05",
                                 "--benchmark_enable_random_interleaving=true"};
  words.insert(words.end(), argv + 1, argv + argc);
  std::vector<char*> arguments;
  arguments.reserve(words.size());
  for (std::string& word : words) arguments.push_back(word.data());
  int count = static_cast<int>(arguments.size());
  benchmark::Initialize(&count, arguments.data());
  bench::run_sections({arguments.begin() + 1, arguments.begin() + count});
  return 0;
} catch (const std::exception& failure) {
  static_cast<void>(std::fprintf(stderr, "benchmarks: %s\n", failure.what()));
  return 1;
}
