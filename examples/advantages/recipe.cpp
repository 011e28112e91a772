#include "recipe.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "input_error.hpp"

namespace advantages {
namespace {

template <class Named>
std::string names_of(const std::vector<Named>& all) {
  std::string names;
  for (const Named& each : all) names += join(names.empty() ? "" : ", ", each.name);
  return names.empty() ? "none" : names;
}

double parse_value(const setting& option, const std::string& text) {
  if (option.choices.empty()) {
    double value = 0;
    const auto [stop, fault] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (fault == std::errc{} && stop == text.data() + text.size()) return value;
    refuse("--set ", option.name, "=", text, ": the value is not a number");
  }
  std::string all;
  for (std::size_t k = 0; k < option.choices.size(); ++k) {
    const bool as_flag = option.choices[0] == "false" && text == std::to_string(k);
    if (text == option.choices[k] || as_flag) return static_cast<double>(k);
    all += join(k == 0 ? "" : ", ", option.choices[k]);
  }
  refuse("--set ", option.name, "=", text, ": expected one of ", all);
}

}  // namespace

const std::vector<recipe>& all_recipes() {
  static const std::vector<recipe> all{
      grpo_recipe(),  dr_grpo_recipe(), rloo_recipe(),         trac_recipe(),  rlpr_recipe(),
      range_recipe(), judge_recipe(),   label_budget_recipe(), turns_recipe(), tree_recipe()};
  return all;
}

const recipe& find_recipe(const std::string& name) {
  for (const recipe& each : all_recipes()) {
    if (name == each.name) return each;
  }
  refuse("there is no recipe named ", name, "; the recipes are ", names_of(all_recipes()));
}

std::string job::path(const std::string& flag) const {
  return paths.contains(flag) ? paths.at(flag) : "";
}

std::string setting::spelled(double value) const {
  const bool named = value >= 0 && value < static_cast<double>(choices.size());
  return named ? choices[static_cast<std::size_t>(value)] : join(value);
}

const setting* recipe::find(std::string_view key) const {
  const auto found = std::find_if(settings.begin(), settings.end(),
                                  [&](const setting& each) { return key == each.name; });
  return found == settings.end() ? nullptr : &*found;
}

std::vector<std::string> recipe::fields() const {
  std::vector<std::string> names{"group"};
  std::istringstream text(reads);
  for (std::string part; std::getline(text, part, '`') && std::getline(text, part, '`');)
    names.push_back(part);
  return names;
}

std::int64_t job::whole_number(const std::string& name) const {
  const double value = settings.at(name);
  if (!(value >= 0 && value < 0x1p53 && value == std::trunc(value))) {
    refuse("--set ", name, " is ", value, "; expected a whole number, 0 or above");
  }
  return static_cast<std::int64_t>(value);
}

std::vector<std::string> job::unused(const std::vector<std::string>& names,
                                     const std::vector<std::string>& fields,
                                     std::string_view where) const {
  std::vector<std::string> warnings;
  for (const std::string& name : names) {
    if (assigned.contains(name))
      warnings.push_back(join("unused_settings: --set ", name, " has no effect ", where));
  }
  for (const std::string& name : fields) {
    if (file.mentions(name))
      warnings.push_back(join("unused_columns: the field ", name, " is not read ", where));
  }
  return warnings;
}

job make_job(const recipe& chosen, const rollout_file& file,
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
    values[key] = parse_value(*chosen.find(key), assignment.substr(equals + 1));
  }
  return {chosen, file, values, given};
}

answer run(const job& work) {
  const recipe& chosen = work.chosen;
  for (const auto& [flag, path] : work.paths) {
    if (!chosen.flags.contains(flag)) refuse("the recipe ", chosen.name, " does not take ", flag);
  }
  answer computed = located(work.file, [&] { return chosen.compute(work); });
  if (std::string_view(chosen.name) != "turns" && !work.file.joins_episodes)
    computed.warn(work.unused({}, {"episode"}, "by this recipe, where each line is a rollout"));
  computed.warn(work.unused({}, chosen.passed_over, "by this recipe"));
  return computed;
}

void refuse_in(const rollout_file& file, const calibrant::data_error& fault) {
  if (fault.row() < 0) refuse(fault.what());
  // Where the library's name for a column is not the file's.
  static const std::map<std::string_view, std::string_view> fields{{"label", "reward"},
                                                                   {"target state", "state"}};
  const auto field = fields.find(fault.argument());
  file.refuse_at(static_cast<std::size_t>(fault.row()),
                 field == fields.end() ? fault.argument() : field->second, fault.position(),
                 fault.cause());
}

}  // namespace advantages
