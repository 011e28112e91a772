// Model-written programs, with their unit tests' verdicts and a judge's ratings from 0 to 1.
#pragma once

#include <cstdint>
#include <utility>

#include <calibrant/fit/split.hpp>

#include "study.hpp"

namespace studies {

struct humaneval {
  std::vector<std::int64_t> groups;
  std::vector<std::int64_t> tasks;
  numbers rewards;
  numbers ratings;
  numbers informed_ratings;
  /// Both ratings, and the similarity to the reference solution.
  std::vector<numbers> states;

  static humaneval read() {
    const auto file = read_data("humaneval_judge.jsonl");
    humaneval data{file.groups(),
                   {},
                   file.numbers("reward"),
                   file.numbers("rating"),
                   file.numbers("rating_with_reference"),
                   {}};
    const numbers similarity = file.numbers("similarity");
    for (const double task : file.numbers("task"))
      data.tasks.push_back(static_cast<std::int64_t>(task));
    for (std::size_t row = 0; row < file.size(); ++row) {
      data.ratings[row] /= 4;
      data.informed_ratings[row] /= 4;
      data.states.push_back({data.ratings[row], data.informed_ratings[row], similarity[row]});
    }
    return data;
  }

  /// The rows of a random share of the tasks, and the other rows.
  [[nodiscard]] auto split(double share, unsigned seed) const {
    const std::vector<bool> chosen = calibrant::fit::split_by_prompt(tasks, share, seed);
    std::pair<std::vector<std::size_t>, std::vector<std::size_t>> parts;
    for (std::size_t row = 0; row < chosen.size(); ++row) {
      (chosen[row] ? parts.first : parts.second).push_back(row);
    }
    return parts;
  }
};

}  // namespace studies
