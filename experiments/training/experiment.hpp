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

namespace teacher {
std::vector<experiment> define();
}
namespace words {
std::vector<experiment> define();
}
namespace no_verifier {
experiment define();
}
namespace gamed_judge {
experiment define();
}
namespace tampering {
experiment define();
}
namespace tree_search {
experiment define();
}
namespace control {
experiment define();
}

inline constexpr int group_size = 8;

}  // namespace training
