// Tunes each cell's learning rate on some seeds, and reports it on others.
#pragma once

#include <array>

#include <calibrant/core/moments.hpp>

#include "experiment.hpp"

namespace training {

inline constexpr std::array learning_rates{0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0};
inline constexpr unsigned validation_seeds = 4;
inline constexpr unsigned test_seeds = 20;

struct cell {
  double learning_rate = 0;
  /// By step and measure, over the test seeds.
  std::vector<std::vector<calibrant::moments>> curves;
};

/// By method and condition.
using results = std::vector<std::vector<cell>>;

results run(const experiment& what);

/// Half of a 95% interval for the mean over the test seeds.
double margin(const calibrant::moments& seeds);

}  // namespace training
