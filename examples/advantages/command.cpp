#include "command.hpp"

#include <csignal>
#include <iostream>
#include <optional>

#include <nlohmann/json.hpp>

#include "input_error.hpp"
#include "printable.hpp"
#include "state_file.hpp"

namespace advantages {
namespace {

nlohmann::ordered_json value_of(const answer::values& values, std::size_t row) {
  if (const auto* numbers = std::get_if<std::vector<double>>(&values)) return (*numbers)[row];
  if (const auto* flags = std::get_if<std::vector<bool>>(&values)) return bool{(*flags)[row]};
  const auto& packed = std::get<lists<double>>(values);
  return std::vector(packed.values.begin() + packed.offsets[row],
                     packed.values.begin() + packed.offsets[row + 1]);
}

void write_results(const answer& computed, std::size_t rows) {
  for (std::size_t row = 0; row < rows; ++row) {
    nlohmann::ordered_json line;
    for (const auto& [name, values] : computed.fields) line[name] = value_of(values, row);
    std::cout << line << '\n';
  }
  if (!std::cout.flush()) refuse("cannot write to standard output");
}

void write_summary(const recipe& chosen, const answer& computed, std::size_t rows) {
  std::cerr << chosen.name << ": " << rows << " rollouts\n";
  for (const calibrant::diagnostic& entry : computed.stats) {
    if (entry.count > 0) std::cerr << "  " << entry.name << ' ' << entry.value << '\n';
  }
  for (const std::string& note : computed.notes) std::cerr << "  note: " << note << '\n';
  for (const auto& warnings : {computed.stats.warnings(), computed.warnings}) {
    for (const std::string& text : warnings) std::cerr << "  warning: " << printable(text) << '\n';
  }
}

}  // namespace

std::vector<std::pair<std::string, std::string>> file_flags() {
  return {{"--calibration", "Labelled rollouts, for the range recipe"},
          {"--target", "States of separate rollouts of the current policy, for the range recipe"},
          {"--state", "Carries a filter or a fitted calibrator to the next call"},
          {"--student-logits",
           "safetensors: a logits tensor of [all tokens, vocabulary], in line order"},
          {"--teacher-logits", "The same for the teacher"}};
}

std::string describe_recipes() {
  std::string text =
      "Every line of FILE is a JSON object with a group: a string or an integer.\n"
      "A reward that is null, NaN or absent is missing.\n\nRecipes:\n";
  for (const recipe& each : all_recipes()) {
    text += join("  ", each.name, ": ", each.summary, "\n    reads  ", each.reads, "\n    writes ",
                 each.writes, "\n");
    for (const setting& option : each.settings) {
      text += join("    --set  ", option.name, "=", option.spelled(option.default_value), "  ",
                   option.meaning, "\n");
    }
  }
  std::erase(text, '`');
  return text;
}

void carry_out(const command& given, const rollout_file& file) {
  const recipe& chosen = find_recipe(given.recipe);
  const auto& paths = given.paths;
  for (const auto& [flag, path] : paths) {
    if (path.empty()) refuse(flag, " needs a file's name");
  }
  job work = make_job(chosen, file, given.assignments);
  work.paths = paths;
  work.open = given.open;
  // After the input is read, so that a run which feeds this one can finish.
  std::optional<state_lock> lock;
  if (paths.contains("--state") && chosen.flags.contains("--state"))
    lock.emplace(paths.at("--state"));
  const answer computed = run(work);

  // A state that cannot be written stops the results, and results that cannot stop the state.
  std::optional<replacement> state;
  if (paths.contains("--state")) {
    static_cast<void>(std::signal(SIGPIPE, SIG_IGN));  // so that the draft is still removed
    state.emplace(paths.at("--state"), computed.state);
  }
  write_results(computed, file.size());
  if (state) state->commit();
  write_summary(chosen, computed, file.size());
}

}  // namespace advantages
