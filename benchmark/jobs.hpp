// A job is one of Google Benchmark's benchmarks. Its time is Calibrant's, and the times of its
// yardstick and rivals are counters, taken in the same turns.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>

#include <calibrant/backend/cpu.hpp>

namespace bench {

using benchmark::State;
using calibrant::index_t;

/// The back end under test.
calibrant::backend::cpu& backend();

/// Calls `work(row)` for each row, on as many threads as the back end has.
void for_each_row(index_t rows, const std::function<void(index_t)>& work);

/// The same for a few long tasks.
void in_parallel(index_t tasks, const std::function<void(index_t)>& work);

struct contender {
  std::string name;
  std::function<void()> run;
  /// What it computed. All contenders that name an answer must agree on it.
  const std::vector<float>* answer = nullptr;
};

/// The first contender is the yardstick, and the second the code under test, which must read and
/// write so many `bytes`.
void compare(State& state, index_t bytes, const std::vector<contender>& contenders);

/// Jobs named `section/job`. Each makes its data only when it runs.
struct section {
  struct job {
    const char* name;
    void (*run)(State&);
  };

  section(const char* name, std::initializer_list<job> jobs, bool only_if_named = false) noexcept;
};

/// Seeded, and quick enough for gigabytes.
std::vector<float> uniform(index_t count, float lowest, float highest, unsigned seed);

}  // namespace bench
