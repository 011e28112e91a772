// What an audit of a judge takes.
#pragma once

#include <vector>

#include <calibrant/config.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// One value a rollout in each list, in any order. NaN is missing. The last three may be empty.
struct judged_rollouts {
  /// Rollouts with the same group and step are compared, and are not taken as independent.
  std::vector<index_t> group;
  /// Any source's score, on any scale.
  std::vector<double> judge;
  /// The true reward, where it is known.
  std::vector<double> label;
  /// The training step, for the watch on gaming.
  std::vector<double> step{};
  /// The rollout's length, for the test of a bias towards it.
  std::vector<double> length{};
  /// The chance of being labelled. Without it, the labels must be a uniform sample.
  std::vector<double> chance{};
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
