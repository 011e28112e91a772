// Times several ways to do one job, in shuffled turns, and prints them as rows of a table.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <calibrant/backend/cpu.hpp>

namespace bench {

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

/// The first contender is the yardstick of the others' ratios.
void compare(const std::string& job, const std::vector<contender>& contenders);

/// A line under the table.
void remark(const std::string& text);

/// Adds a set of comparisons, which the command line can pick by name.
struct section {
  section(const char* name, void (*run)()) noexcept;
};

/// Seeded, and quick enough for gigabytes.
std::vector<float> uniform(index_t count, float lowest, float highest, unsigned seed);

}  // namespace bench
