// A file of JSON Lines, read a field at a time into the columns of a batch.
#pragma once

#include <cmath>
#include <cstdint>
#include <fstream>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

struct json_lines {
  std::vector<nlohmann::json> rows;

  static json_lines read(const std::string& path) {
    std::ifstream file(path);
    if (!file) throw std::runtime_error("cannot read " + path);
    json_lines lines;
    while (!(file >> std::ws).eof()) file >> lines.rows.emplace_back();
    if (lines.rows.empty()) throw std::runtime_error(path + " holds no rollouts");
    return lines;
  }

  [[nodiscard]] std::size_t size() const { return rows.size(); }

  /// Each row's group, numbered in the order of the groups' names.
  [[nodiscard]] std::vector<std::int64_t> groups() const {
    std::map<std::string, std::int64_t> ranks;
    for (const auto& row : rows) ranks[row.at("group").dump()] = 0;
    for (std::int64_t next = 0; auto& entry : ranks) entry.second = next++;
    std::vector<std::int64_t> ids;
    ids.reserve(size());
    for (const auto& row : rows) ids.push_back(ranks[row.at("group").dump()]);
    return ids;
  }

  /// One value a row, or the items of the rows' lists end to end. Null is NaN, and so missing.
  template <class Real = double>
  [[nodiscard]] std::vector<Real> numbers(const std::string& name) const {
    std::vector<Real> values;
    for (const auto& row : rows) {
      const nlohmann::json& field = row.at(name);
      for (const auto& each : field.is_array() ? field : nlohmann::json::array({field}))
        values.push_back(each.is_null() ? Real{NAN} : number<Real>(each));
    }
    return values;
  }

  /// Where each row's list starts among its `numbers`.
  [[nodiscard]] std::vector<std::int64_t> offsets(const std::string& name) const {
    std::vector<std::int64_t> starts{0};
    for (const auto& row : rows) starts.push_back(starts.back() + std::ssize(row.at(name)));
    return starts;
  }

 private:
  template <class Real>
  static Real number(const nlohmann::json& value) {
    return value.is_boolean() ? static_cast<Real>(value.get<bool>()) : value.get<Real>();
  }
};
