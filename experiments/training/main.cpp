// experiments DOCS [NAME]: writes the page and its curves, or prints the section of one experiment.
// experiments --check: trains every method, and fails unless one of each experiment learns.
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>

#include "report.hpp"

namespace training {
namespace {

std::vector<experiment> all_experiments() {
  std::vector<experiment> all = teacher::define();
  for (const experiment& each : words::define()) all.push_back(each);
  all.insert(all.end(), {no_verifier::define(), gamed_judge::define(), tampering::define(),
                         tree_search::define(), control::define()});
  return all;
}

/// Some methods are there to fail, so it is enough that one of each experiment gains.
int check_learning() {
  int failures = 0;
  for (const experiment& what : all_experiments()) {
    double gain = 0;
    for (std::size_t method = 0; method < what.methods.size(); ++method) {
      for (const double rate : learning_rates) {
        const history seen = what.train({method, 0, 0, rate, what.steps});
        gain = std::max(gain, seen.back()[0] - seen.front()[0]);
      }
    }
    std::cout << what.name << ": the best method gains " << gain << '\n';
    failures += gain > 0.2 ? 0 : 1;
  }
  return failures == 0 ? 0 : 1;
}

void write_file(const std::filesystem::path& path, const std::ostringstream& text) {
  std::filesystem::create_directories(path.parent_path());
  if (!(std::ofstream(path) << text.view() << std::flush))
    throw std::runtime_error("cannot write " + path.string());
}

void write_page(const std::filesystem::path& docs) {
  std::ostringstream page;
  write_introduction(page);
  for (const experiment& what : all_experiments()) {
    const results found = run(what);
    write_section(page, what, found);
    std::ostringstream picture;
    draw_curves(picture, what, found);
    write_file(docs / "curves" / (what.name + ".svg"), picture);
  }
  page << "[Which method when](which-method.md) draws the conclusions.\n";
  write_file(docs / "experiments.md", page);
}

void print_section(const std::string& name) {
  std::string names;
  for (const experiment& what : all_experiments()) {
    if (what.name == name) return write_section(std::cout, what, run(what));
    names += ' ' + what.name;
  }
  throw std::runtime_error("there is no experiment named " + name + "; choose from" + names);
}

}  // namespace
}  // namespace training

int main(int argc, char** argv) try {
  if (argc < 2 || argc > 3)
    throw std::runtime_error("give the docs directory, and at most one experiment's name");
  if (std::string(argv[1]) == "--check") return training::check_learning();
  argc == 3 ? training::print_section(argv[2]) : training::write_page(argv[1]);
  return 0;
} catch (const std::exception& failure) {
  std::cerr << "experiments: " << failure.what() << '\n';
  return 1;
}
