// study NAME [DATA]: runs the studies whose names start with NAME. DATA, or else the variable
// JUDGE_DATA, is the directory of the judge data. Exits 77 if every one was skipped.
#include "study.hpp"

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <utility>

namespace studies {
namespace {

struct skipped {
  std::string file;
};

struct registry {
  std::map<std::string, void (*)()> all;
  std::filesystem::path data;
  int broken_claims = 0;
};

registry& known() {
  static registry only;
  return only;
}

int run_studies(const std::string& prefix) {
  int found = 0;
  int ran = 0;
  for (const auto& [name, run] : known().all) {
    if (!name.starts_with(prefix)) continue;
    ++found;
    try {
      run();
      ++ran;
    } catch (const skipped& absent) {
      std::printf("%s was skipped: it needs the directory of %s\n\n", name.c_str(),
                  absent.file.c_str());
    }
  }
  if (found == 0) {
    std::puts("usage: study NAME [DATA], where NAME is the start of one of:");
    for (const auto& entry : known().all) std::printf("  %s\n", entry.first.c_str());
  }
  return found == 0 || known().broken_claims > 0 ? 1 : ran > 0 ? 0 : 77;
}

}  // namespace

study::study(const char* name, void (*run)()) noexcept {
  known().all[name] = run;
}

calibrant::backend::cpu& on() {
  static calibrant::backend::cpu shared;
  return shared;
}

json_lines read_data(const std::string& name) {
  if (!std::filesystem::exists(known().data / name)) throw skipped{name};
  return json_lines::read(known().data / name);
}

void claim(bool holds, const std::string& what) {
  if (holds) return;
  std::printf("DOES NOT HOLD: %s\n\n", what.c_str());
  ++known().broken_claims;
}

table::table(std::string title, std::vector<std::string> columns)
    : title_(std::move(title)), columns_(std::move(columns)) {}

void table::add(const std::string& row, const numbers& values) {
  const auto [entry, added] = cells_.try_emplace(row, columns_.size());
  if (added) rows_.push_back(row);
  for (std::size_t column = 0; column < columns_.size(); ++column) {
    entry->second[column].add(values.at(column));
  }
}

double table::mean(const std::string& row, std::size_t column) const {
  return cells_.at(row).at(column).mean;
}

double table::standard_error(const std::string& row, std::size_t column) const {
  const calibrant::moments& cell = cells_.at(row).at(column);
  return std::sqrt(cell.sample_variance() / cell.count);
}

void table::print() const {
  std::printf("| %s |", title_.c_str());
  for (const std::string& column : columns_) std::printf(" %s |", column.c_str());
  std::printf("\n|---|");
  for (std::size_t column = 0; column < columns_.size(); ++column) std::printf("--:|");
  for (const std::string& row : rows_) {
    std::printf("\n| %s |", row.c_str());
    const bool repeated = cells_.at(row)[0].count > 1;
    for (std::size_t column = 0; column < columns_.size(); ++column) {
      const double value = mean(row, column);
      std::printf(" %.*f", value >= 20 ? 0 : repeated ? 3 : 6, value);
      if (column == 0 && repeated) std::printf(" ± %.3f", standard_error(row));
      std::printf(" |");
    }
  }
  std::printf("\n\n");
}

}  // namespace studies

int main(int argc, char** argv) try {
  const char* const data = argc > 2 ? argv[2] : std::getenv("JUDGE_DATA");  // NOLINT(*-mt-unsafe)
  if (data != nullptr) studies::known().data = data;
  return studies::run_studies(argc > 1 ? argv[1] : "?");
} catch (const std::exception& failure) {
  static_cast<void>(std::fprintf(stderr, "study: %s\n", failure.what()));
  return 1;
}
