// A recipe: which fields it reads, its settings, and what it writes for each rollout.
#pragma once

#include <map>
#include <set>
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
  /// If it has any, its value is the number of one, as in the library's enumeration.
  std::vector<std::string> choices{};

  [[nodiscard]] std::string spelled(double value) const;
};

struct recipe;

using file_opener = std::function<rollout_file(const std::string& path)>;

struct job {
  const recipe& chosen;
  const rollout_file& file;
  /// Every setting of the recipe, given or default.
  std::map<std::string, double> settings;
  /// The settings that were given.
  std::set<std::string> assigned{};
  /// The further files that were given, by flag.
  std::map<std::string, std::string> paths{};
  file_opener open = rollout_file::read;

  /// Empty if the flag was not given.
  [[nodiscard]] std::string path(const std::string& flag) const;
  template <class Choice>
  [[nodiscard]] Choice choice(const std::string& name) const {
    return static_cast<Choice>(static_cast<int>(settings.at(name)));
  }
  /// Refuses a setting that is not a whole number from 0.
  [[nodiscard]] std::int64_t whole_number(const std::string& name) const;
  /// A warning for each of these settings that was given, and each of these fields that is there.
  [[nodiscard]] std::vector<std::string> unused(const std::vector<std::string>& names,
                                                const std::vector<std::string>& fields,
                                                std::string_view where) const;
};

struct answer {
  using values = std::variant<std::vector<double>, std::vector<bool>, lists<double>>;

  /// In the order in which they are written.
  std::vector<std::pair<const char*, values>> fields;
  calibrant::diagnostics stats;
  /// For --state, and for the summary.
  std::string state{};
  std::vector<std::string> notes{};
  /// Beside those of `stats`.
  std::vector<std::string> warnings{};

  void warn(const std::vector<std::string>& more) {
    warnings.insert(warnings.end(), more.begin(), more.end());
  }
};

struct recipe {
  const char* name;
  const char* summary;
  /// With the name of each field between backticks.
  const char* reads;
  const char* writes;
  std::vector<setting> settings;
  answer (*compute)(const job&);
  /// The flags of the further files that it takes.
  std::set<std::string> flags{};
  /// Columns that the library reads for this method, but the program does not.
  std::vector<std::string> passed_over{};

  /// Null if it has no such setting.
  [[nodiscard]] const setting* find(std::string_view key) const;
  [[nodiscard]] std::vector<std::string> fields() const;
};

recipe grpo_recipe();
recipe dr_grpo_recipe();
recipe rloo_recipe();
recipe trac_recipe();
recipe rlpr_recipe();
recipe range_recipe();
recipe judge_recipe();
recipe label_budget_recipe();
recipe turns_recipe();
recipe tree_recipe();

/// One score a line: the mean of TRAC's token rewards, and RLPR's reward.
std::vector<double> teacher_scores(const rollout_file& file);
std::vector<double> rlpr_scores(const rollout_file& file);

const std::vector<recipe>& all_recipes();
/// These throw `input_error`.
const recipe& find_recipe(const std::string& name);
/// A job with the recipe's defaults, and each KEY=VALUE applied.
job make_job(const recipe& chosen, const rollout_file& file,
             const std::vector<std::string>& assignments);
answer run(const job& work);

[[noreturn]] void refuse_in(const rollout_file& file, const calibrant::data_error& fault);

/// Runs `action`, and turns the library's position of a bad value into the file's.
template <class Action>
auto located(const rollout_file& file, const Action& action) try {
  return action();
} catch (const calibrant::data_error& fault) {
  refuse_in(file, fault);
}

}  // namespace advantages
