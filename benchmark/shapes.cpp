// What a second thread gains on even rows, on very uneven ones, and on a single row.
#include <calibrant/advantage/gae.hpp>
#include <calibrant/recipes/trac.hpp>
#include <calibrant/token_stats.hpp>

#include "table.hpp"

namespace bench::shapes {
namespace {

using namespace calibrant;

constexpr index_t total = index_t{8192} * 4096;

void compare_threads(const std::string& job, const std::function<void(backend::cpu&)>& run) {
  static backend::cpu alone({.threads = 1});
  compare(job, {{"two threads", [&] { run(backend()); }}, {"one thread", [&] { run(alone); }}});
}

/// The first row has `first` tokens, and the others share the rest.
std::vector<index_t> offsets_of(index_t rows, index_t first) {
  std::vector<index_t> offsets{0, first};
  for (index_t row = 1; row < rows; ++row)
    offsets.push_back(first + (total - first) * row / (rows - 1));
  return offsets;
}

void measure() {
  const std::vector<float> first = uniform(total, -8, 0, 1);
  const std::vector<float> second = uniform(total, 0, 4, 2);
  const std::vector<float> teacher = uniform(total, -8, 0, 4);
  std::vector<float> out = first;
  for (const auto& [name, rows, longest] :
       {std::tuple<std::string, index_t, index_t>{"even rows", 8192, 4096},
        {"90% in one row", 8192, total / 10 * 9},
        {"one row", 1, total}}) {
    const std::vector<index_t> offsets = offsets_of(rows, longest);
    const std::vector<float> rewards = uniform(rows, 0, 1, 3);
    const group_index groups(backend(), fixed_groups{rows, std::min<index_t>(rows, 8)});
    const batch data(groups, column::offsets = offsets, column::reward = rewards,
                     column::teacher_pass_rate = rewards, column::logprobs = first,
                     column::teacher_logprobs = teacher, column::teacher_entropy = second,
                     column::token_rewards = first, column::values = second);
    compare_threads("TRAC, " + name, [&](auto& on) { recipes::trac()(on, data, out).get(); });
    for (const double lambda : {0.95, 1.0}) {
      compare_threads((lambda < 1 ? "GAE, " : "GAE with no discount, ") + name, [&](auto& on) {
        pipeline(advantage::gae{1, lambda})(on, data, out).get();
      });
    }
  }
  for (const index_t rows : {256, 1}) {
    const std::vector<int> tokens(static_cast<std::size_t>(rows));
    std::vector<float> entropy(tokens.size());
    compare_threads(
        rows == 1 ? "Token statistics, one row" : "Token statistics, even rows", [&](auto& on) {
          token_stats{}(on, reshape(first, {rows, total / rows}), tokens, output::entropy = entropy)
              .get();
        });
  }
}

const section shapes_section("shapes", measure);

}  // namespace
}  // namespace bench::shapes
