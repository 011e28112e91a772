// The advantages program: a file of rollouts in, one JSON object for each out.
#include <iostream>
#include <string>

#include <CLI/CLI.hpp>

#include "command.hpp"
#include "printable.hpp"

namespace advantages {
namespace {

int run_program(int argc, char** argv) {
  CLI::App app("Computes advantages for a file of rollouts.", "advantages");
  command given;
  std::string path;
  app.add_option("FILE", path, "JSON Lines, one rollout a line; - is standard input")->required();
  app.add_option("--recipe", given.recipe, "One of the recipes below")
      ->required()
      ->type_name("NAME");
  app.add_option("--set", given.assignments, "Changes a setting; may be repeated")
      ->allow_extra_args(false)
      ->type_name("KEY=VALUE");
  for (const auto& [flag, meaning] : file_flags()) {
    const auto keep = [&given, flag = flag](const std::string& file) { given.paths[flag] = file; };
    app.add_option_function<std::string>(flag, keep, meaning)->type_name("FILE");
  }
  app.footer(describe_recipes());
  CLI11_PARSE(app, argc, argv)

  static_cast<void>(find_recipe(given.recipe));  // before a long read
  carry_out(given, rollout_file::read(path));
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
