// The advantages program: a file of rollouts in, one JSON object for each out.
#include <csignal>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "input_error.hpp"
#include "printable.hpp"
#include "recipe.hpp"
#include "state_file.hpp"

namespace advantages {
namespace {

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
  return text;
}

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

int run_program(int argc, char** argv) {
  CLI::App app("Computes advantages for a file of rollouts.", "advantages");
  std::string name;
  std::string path;
  std::map<std::string, std::string> paths;
  std::vector<std::string> assignments;
  app.add_option("FILE", path, "JSON Lines, one rollout a line; - is standard input")->required();
  app.add_option("--recipe", name, "One of the recipes below")->required()->type_name("NAME");
  app.add_option("--set", assignments, "Changes a setting; may be repeated")
      ->allow_extra_args(false)
      ->type_name("KEY=VALUE");
  const auto add_file = [&](const char* flag, const char* meaning) {
    const auto keep = [&paths, flag](const std::string& given) {
      if (given.empty()) refuse(flag, " needs a file's name");
      paths[flag] = given;
    };
    return app.add_option_function<std::string>(flag, keep, meaning)->type_name("FILE");
  };
  add_file("--calibration", "Labelled rollouts, for the range recipe");
  add_file("--target", "States of separate rollouts of the current policy, for the range recipe");
  add_file("--state", "Carries a filter or a fitted calibrator to the next call");
  auto* const student =
      add_file("--student-logits",
               "safetensors: a logits tensor of [all tokens, vocabulary], in line order");
  auto* const teacher = add_file("--teacher-logits", "The same for the teacher");
  student->needs(teacher)->check(CLI::ExistingPath.description(""));
  teacher->needs(student)->check(CLI::ExistingPath.description(""));
  app.footer(describe_recipes());
  CLI11_PARSE(app, argc, argv)

  const recipe& chosen = find_recipe(name);
  const rollout_file file = rollout_file::read(path);
  job work = make_job(chosen, file, assignments);
  work.paths = paths;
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
  return 0;
}

}  // namespace
}  // namespace advantages

int main(int argc, char** argv) try {
  std::ios::sync_with_stdio(false);
  return advantages::run_program(argc, argv);
} catch (const std::bad_alloc&) {
  std::cerr << "advantages: out of memory; split the file between its groups\n";
  return 1;
} catch (const std::exception& failure) {
  std::cerr << "advantages: " << advantages::printable(failure.what()) << '\n';
  return 1;
}
