// A study prints tables for the docs, and checks the claims that the docs make of them.
#pragma once

#include <cmath>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include <calibrant/backend/cpu.hpp>
#include <calibrant/core/moments.hpp>

#include "dice.hpp"
#include "json_lines.hpp"

namespace studies {

using numbers = std::vector<double>;

struct study {
  study(const char* name, void (*run)()) noexcept;
};

calibrant::backend::cpu& on();

/// A file of the data directory. If it is absent, the study ends as skipped.
json_lines read_data(const std::string& name);

/// One that does not hold fails the run.
void claim(bool holds, const std::string& what);

/// Rows of named means, each over trials.
class table {
 public:
  /// The first column's mean is printed with its standard error.
  table(std::string title, std::vector<std::string> columns);

  void add(const std::string& row, const numbers& values);
  [[nodiscard]] double mean(const std::string& row, std::size_t column = 0) const;
  [[nodiscard]] double standard_error(const std::string& row, std::size_t column = 0) const;
  [[nodiscard]] const std::vector<std::string>& rows() const { return rows_; }
  void print() const;

 private:
  std::string title_;
  std::vector<std::string> columns_;
  std::vector<std::string> rows_;
  std::map<std::string, std::vector<calibrant::moments>> cells_;
};

inline double mean(const numbers& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

inline double cosine(const numbers& a, const numbers& b) {
  const auto dot = [](const numbers& x, const numbers& y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
  };
  const double norms = std::sqrt(dot(a, a) * dot(b, b));
  return norms > 0 ? dot(a, b) / norms : 0;
}

template <class T>
std::vector<T> pick(const std::vector<T>& values, const std::vector<std::size_t>& rows) {
  std::vector<T> picked;
  picked.reserve(rows.size());
  for (const std::size_t row : rows) picked.push_back(values[row]);
  return picked;
}

}  // namespace studies
