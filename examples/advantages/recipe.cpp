#include "recipe.hpp"

#include <charconv>
#include <set>

#include "input_error.hpp"

namespace advantages {
namespace {

template <class Named>
std::string names_of(const std::vector<Named>& all) {
  std::string names;
  for (const Named& each : all) names += join(names.empty() ? "" : ", ", each.name);
  return names.empty() ? "none" : names;
}

}  // namespace

const std::vector<recipe>& all_recipes() {
  static const std::vector<recipe> all{grpo_recipe(), dr_grpo_recipe(), rloo_recipe(),
                                       trac_recipe(), rlpr_recipe()};
  return all;
}

const recipe& find_recipe(const std::string& name) {
  for (const recipe& each : all_recipes()) {
    if (name == each.name) return each;
  }
  refuse("there is no recipe named ", name, "; the recipes are ", names_of(all_recipes()));
}

std::map<std::string, double> resolve_settings(const recipe& chosen,
                                               const std::vector<std::string>& assignments) {
  std::map<std::string, double> values;
  for (const setting& each : chosen.settings) values[each.name] = each.default_value;

  std::set<std::string> given;
  for (const std::string& assignment : assignments) {
    const std::size_t equals = assignment.find('=');
    if (equals == std::string::npos) refuse("--set ", assignment, ": expected KEY=VALUE");
    const std::string key = assignment.substr(0, equals);
    if (!values.contains(key)) {
      refuse("--set ", assignment, ": ", chosen.name, " has no such setting; it has ",
             names_of(chosen.settings));
    }
    if (!given.insert(key).second) refuse("--set ", key, " is given twice");
    const char* const end = assignment.data() + assignment.size();
    const auto [stop, fault] = std::from_chars(assignment.data() + equals + 1, end, values[key]);
    if (fault != std::errc{} || stop != end)
      refuse("--set ", assignment, ": the value is not a number");
  }
  return values;
}

answer run(const recipe& chosen, const job& work) {
  if (!chosen.takes_logits && !work.student_logits.empty()) {
    refuse("the recipe ", chosen.name, " does not read logits");
  }
  try {
    return chosen.compute(work);
  } catch (const calibrant::data_error& fault) {
    if (fault.row() < 0) throw;
    work.file.refuse_at(static_cast<std::size_t>(fault.row()), fault.argument(), fault.position(),
                        fault.cause());
  }
}

}  // namespace advantages
