// An experiment is a table of methods by conditions. Every cell is tuned and reported alike.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "trainer.hpp"

namespace training {

struct trial {
  std::size_t method;
  std::size_t condition;
  unsigned seed;
  double learning_rate;
  int steps;
};

/// After each step: the score, which tuning maximises, and any further measures.
using history = std::vector<numbers>;

struct experiment {
  /// Also names its picture.
  std::string name;
  std::string title;
  std::string description;
  std::vector<std::string> methods;
  std::vector<std::string> conditions;
  std::vector<std::string> measures;
  int steps;
  history (*train)(const trial&);
  /// The condition whose curves are drawn.
  std::size_t drawn = 0;
};

std::vector<experiment> teacher_experiments();
std::vector<experiment> word_experiments();
experiment no_verifier_experiment();
experiment gamed_judge_experiment();
experiment tampering_experiment();
experiment tree_experiment();
experiment control_experiment();

inline constexpr int group_size = 8;

}  // namespace training
