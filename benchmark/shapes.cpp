// What a second thread gains on even rows, on very uneven ones, and on a single row.
#include <calibrant/advantage/gae.hpp>
#include <calibrant/recipes/trac.hpp>
#include <calibrant/token_stats.hpp>

#include "jobs.hpp"

namespace bench::shapes {
namespace {

using namespace calibrant;

constexpr index_t total = index_t{8192} * 4096;

/// The ratio is the share of one thread's time that two take.
void compare_threads(State& state, index_t bytes, const std::function<void(backend::cpu&)>& run) {
  backend::cpu alone({.threads = 1});
  compare(state, bytes,
          {{"one thread", [&] { run(alone); }}, {"two threads", [&] { run(backend()); }}});
}

/// The first row has `first` tokens, and the others share the rest.
struct shape {
  index_t rows;
  index_t first;

  [[nodiscard]] std::vector<index_t> offsets() const {
    std::vector<index_t> found{0, first};
    for (index_t row = 1; row < rows; ++row)
      found.push_back(first + (total - first) * row / (rows - 1));
    return found;
  }
};

constexpr shape even{8192, 4096};
constexpr shape uneven{8192, total / 10 * 9};
constexpr shape one_row{1, total};

/// `read(by_rollout, by_token)` names the rewards that the stages read.
void measure(State& state, shape of, index_t floats, const auto& stages, const auto& read) {
  const std::vector<float> first = uniform(total, -8, 0, 1);
  const std::vector<float> second = uniform(total, 0, 4, 2);
  const std::vector<float> teacher = uniform(total, -8, 0, 4);
  std::vector<float> out = first;
  const std::vector<index_t> offsets = of.offsets();
  const std::vector<float> rewards = uniform(of.rows, 0, 1, 3);
  const group_index groups(backend(), fixed_groups{of.rows, std::min<index_t>(of.rows, 8)});
  const batch data(groups, column::offsets = offsets, read(rewards, first),
                   column::teacher_pass_rate = rewards, column::logprobs = first,
                   column::teacher_logprobs = teacher, column::teacher_entropy = second,
                   column::values = second);
  compare_threads(state, total * floats * 4, [&](auto& on) { stages(on, data, out).get(); });
}

template <shape Of>
void trac(State& state) {
  measure(state, Of, 4, recipes::trac(),
          [](auto& rewards, auto& /*by_token*/) { return column::reward = rewards; });
}

template <shape Of, bool Discounts>
void gae(State& state) {
  measure(state, Of, 3, pipeline(advantage::gae{1, Discounts ? 0.95 : 1}),
          [](auto& /*by_rollout*/, auto& rewards) { return column::token_rewards = rewards; });
}

template <index_t Rows>
void statistics(State& state) {
  const std::vector<float> logits = uniform(total, -8, 0, 1);
  const std::vector<int> tokens(Rows);
  std::vector<float> entropy(Rows);
  compare_threads(state, total * 4, [&](auto& on) {
    token_stats{}(on, reshape(logits, {Rows, total / Rows}), tokens, output::entropy = entropy)
        .get();
  });
}

const section shapes_section("shapes", {{"trac_even", trac<even>},
                                        {"trac_uneven", trac<uneven>},
                                        {"trac_one_row", trac<one_row>},
                                        {"gae_even", gae<even, true>},
                                        {"gae_uneven", gae<uneven, true>},
                                        {"gae_one_row", gae<one_row, true>},
                                        {"undiscounted_even", gae<even, false>},
                                        {"undiscounted_uneven", gae<uneven, false>},
                                        {"undiscounted_one_row", gae<one_row, false>},
                                        {"statistics_even", statistics<256>},
                                        {"statistics_one_row", statistics<1>}});

}  // namespace
}  // namespace bench::shapes
