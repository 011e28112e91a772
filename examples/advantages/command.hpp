// One run of the program, whichever front end has read the flags: main.cpp, or the Python package.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "recipe.hpp"

namespace advantages {

struct command {
  std::string recipe;
  /// Each KEY=VALUE.
  std::vector<std::string> assignments;
  /// The further files, by flag.
  std::map<std::string, std::string> paths;
  file_opener open = rollout_file::read;
};

/// Each flag that takes a further file, and its meaning.
std::vector<std::pair<std::string, std::string>> file_flags();
std::string describe_recipes();

/// Writes the results to standard output, and a summary to standard error.
void carry_out(const command& given, const rollout_file& file);

}  // namespace advantages
