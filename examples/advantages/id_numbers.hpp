// Numbers the ids of a file, each a string or an integer, from 0 in the order that they are asked
// for.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "input_error.hpp"
#include "rollout_file.hpp"

namespace advantages {

class id_numbers {
 public:
  explicit id_numbers(const rollout_file& file) : file_(file) {}

  std::int64_t operator()(std::size_t row, std::string_view name) {
    const field* id = file_.find(row, name);
    if (id == nullptr || (id->type != field::kind::text && id->type != field::kind::number)) {
      file_.refuse_at(row, name, -1,
                      join("is ", id == nullptr ? "absent" : describe(id->type),
                           "; expected a string or an integer"));
    }
    if (id->type == field::kind::number && id->text.empty()) {
      file_.refuse_at(row, name, -1,
                      "is not exactly an integer; write it as an integer or a string");
    }
    const known_id next{static_cast<std::int64_t>(known_.size()), row, id->type};
    const known_id& first = known_.try_emplace(id->text, next).first->second;
    if (first.type != id->type) {
      file_.refuse_at(
          row, name, -1,
          join(shortened(id->text), " is ", describe(id->type), " here but ", describe(first.type),
               " on ", file_.place(first.row), ", so they may or may not be the same"));
    }
    return first.number;
  }

  /// For each number, its id's rank in the order of their spellings.
  [[nodiscard]] std::vector<std::int64_t> ranks() const {
    std::vector<std::int64_t> by_number(known_.size());
    std::int64_t rank = 0;
    for (const auto& entry : known_)
      by_number[static_cast<std::size_t>(entry.second.number)] = rank++;
    return by_number;
  }

 private:
  struct known_id {
    std::int64_t number;
    std::size_t row;
    field::kind type;
  };

  const rollout_file& file_;
  std::map<std::string_view, known_id> known_;
};

}  // namespace advantages
