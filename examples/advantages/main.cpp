// The advantages program: a file of rollouts in, one JSON object for each out.
#include <iostream>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "input_error.hpp"
#include "recipe.hpp"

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
      text +=
          join("    --set  ", option.name, "=", option.default_value, "  ", option.meaning, "\n");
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
  for (const calibrant::diagnostic& figure : computed.figures) {
    std::cerr << "  " << figure.name << ' ' << figure.value << '\n';
  }
}

int run_program(int argc, char** argv) {
  CLI::App app("Computes advantages for a file of rollouts.", "advantages");
  std::string name;
  std::string path;
  std::string student_logits;
  std::string teacher_logits;
  std::vector<std::string> assignments;
  app.add_option("FILE", path, "JSON Lines, one rollout a line; - is standard input")->required();
  app.add_option("--recipe", name, "One of the recipes below")->required()->type_name("NAME");
  app.add_option("--set", assignments, "Changes a setting; may be repeated")
      ->allow_extra_args(false)
      ->type_name("KEY=VALUE");
  auto* const student =
      app.add_option("--student-logits", student_logits,
                     "safetensors: a logits tensor of [all tokens, vocabulary], in line order");
  auto* const teacher =
      app.add_option("--teacher-logits", teacher_logits, "The same for the teacher");
  student->needs(teacher)->type_name("FILE")->check(CLI::ExistingPath.description(""));
  teacher->needs(student)->type_name("FILE")->check(CLI::ExistingPath.description(""));
  app.footer(describe_recipes());
  CLI11_PARSE(app, argc, argv)

  const recipe& chosen = find_recipe(name);
  const auto settings = resolve_settings(chosen, assignments);
  const rollout_file file = rollout_file::read(path);
  const answer computed = run(chosen, {file, settings, student_logits, teacher_logits});
  write_results(computed, file.size());
  write_summary(chosen, computed, file.size());
  return 0;
}

}  // namespace
}  // namespace advantages

int main(int argc, char** argv) try {
  std::ios::sync_with_stdio(false);
  return advantages::run_program(argc, argv);
} catch (const std::exception& failure) {
  std::cerr << "advantages: " << advantages::printable(failure.what()) << '\n';
  return 1;
}
