// A recipe: which fields it reads, its settings, and what it writes for each rollout.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include <calibrant/core/diagnostics.hpp>

#include "rollout_file.hpp"

namespace advantages {

struct setting {
  const char* name;
  double default_value;
  const char* meaning;
};

struct job {
  const rollout_file& file;
  /// Every setting of the recipe, given or default.
  std::map<std::string, double> settings;
  /// Empty unless raw logits are given.
  std::string student_logits;
  std::string teacher_logits;
};

struct answer {
  using values = std::variant<std::vector<double>, std::vector<bool>, lists<double>>;

  /// In the order in which they are written.
  std::vector<std::pair<const char*, values>> fields;
  calibrant::diagnostics figures;
};

struct recipe {
  const char* name;
  const char* summary;
  const char* reads;
  const char* writes;
  std::vector<setting> settings;
  answer (*compute)(const job&);
  bool takes_logits = false;
};

recipe grpo_recipe();
recipe dr_grpo_recipe();
recipe rloo_recipe();
recipe trac_recipe();
recipe rlpr_recipe();

const std::vector<recipe>& all_recipes();
/// These throw `input_error`.
const recipe& find_recipe(const std::string& name);
/// The defaults, with each KEY=VALUE applied.
std::map<std::string, double> resolve_settings(const recipe& chosen,
                                               const std::vector<std::string>& assignments);
/// Computes, and turns the library's position of a bad value into the file's.
answer run(const recipe& chosen, const job& work);

}  // namespace advantages
