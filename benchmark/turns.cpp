// Turns, control, trees and a user's median: beside a plain pass, and at ten times the usual size.
#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include <calibrant/advantage/gae.hpp>
#include <calibrant/advantage/onto_tokens.hpp>
#include <calibrant/advantage/siblings.hpp>
#include <calibrant/advantage/turns.hpp>
#include <calibrant/calibrate/potential_shaping.hpp>
#include <calibrant/calibrate/return_scale.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/reward/window_progress.hpp>

#include "jobs.hpp"
#include "rivals/rivals.hpp"

namespace bench {
namespace {

using namespace calibrant;

/// Rows of equal turns. The last `gap` tokens of each are not the policy's.
struct dialogues {
  index_t rows;
  index_t turns;
  index_t tokens;
  backend::cpu on{backend().settings()};
  group_index<backend::cpu> groups{on, fixed_groups{rows, 8}};
  std::vector<float> rewards = uniform(rows, 0, 1, 1);
  std::vector<float> progress = uniform(rows * turns, 0, 1, 2);
  std::vector<int> begin{};
  std::vector<int> end{};
  std::vector<std::uint8_t> mask =
      std::vector<std::uint8_t>(static_cast<std::size_t>(rows * tokens), 1);
  std::vector<float> out = std::vector<float>(mask.size());

  dialogues(index_t row_count, index_t turn_count, index_t length, index_t gap = 0)
      : rows(row_count), turns(turn_count), tokens(turns * length) {
    for (index_t k = 0; k < rows * turns; ++k) {
      begin.push_back(static_cast<int>(k % turns * length));
      end.push_back(static_cast<int>(begin.back() + length - gap));
    }
  }

  auto by_token(auto& values) const { return reshape(values, {rows, tokens}); }

  void run(const auto& stages, auto... more) {
    const auto by_turn = [&](auto& values) { return reshape(values, {rows, turns}); };
    stages(on,
           batch(groups, column::mask = by_token(mask), column::progress = by_turn(progress),
                 column::safe = by_turn(progress), column::healthy = by_turn(progress),
                 column::turn_begin = by_turn(begin), column::turn_end = by_turn(end), more...),
           by_token(out))
        .get();
  }

  [[nodiscard]] index_t bytes(index_t inputs = 0) const { return rows * tokens * (5 + 4 * inputs); }

  void credit() {
    run(pipeline(advantage::turns{}, advantage::onto_tokens{}), column::reward = rewards);
  }

  void plain_pass(const std::vector<const float*>& inputs) {
    for_each_row(rows, [&](index_t row) {
      plain::pass(static_cast<std::size_t>(row * tokens), static_cast<std::size_t>(tokens),
                  mask.data(), inputs, out.data());
    });
  }
};

/// Each node has up to `branches` children.
struct trees {
  index_t nodes;
  backend::cpu on{backend().settings()};
  group_index<backend::cpu> groups;
  std::vector<index_t> parents{};
  std::vector<float> values = uniform(nodes, 0, 1, 1);
  std::vector<float> out = values;

  trees(index_t count, index_t size, index_t branches)
      : nodes(count * size), groups(on, fixed_groups{nodes, size}) {
    for (index_t k = 0; k < nodes; ++k) {
      parents.push_back(k % size < branches ? -1 : k / size * size + k % size / branches - 1);
    }
  }

  [[nodiscard]] index_t bytes() const { return nodes * 16; }

  void credit() {
    const batch data(groups, column::parent = parents, column::value = values,
                     column::reward = values);
    pipeline(advantage::siblings{})(on, data, out).get();
  }
};

template <class Job>
void compare_sizes(State& state, Job&& usual, Job&& larger) {
  compare(state, larger.bytes(),
          {{"usual size", [&] { usual.credit(); }}, {"ten times", [&] { larger.credit(); }}});
  state.counters["scratch_growth"] = static_cast<double>(larger.on.scratch_bytes()) /
                                     static_cast<double>(usual.on.scratch_bytes());
}

void measure_turns(State& state) {
  dialogues agent(8192, 16, 256, 60);
  compare(state, agent.bytes(),
          {{"plain pass", [&] { agent.plain_pass({}); }}, {"calibrant", [&] { agent.credit(); }}});
}

void measure_windows(State& state) {
  dialogues robot(8192, 128, 32);
  compare(state, robot.bytes(),
          {{"plain pass", [&] { robot.plain_pass({}); }},
           {"calibrant", [&] { robot.run(pipeline(reward::window_progress{})); }}});
}

void measure_episodes(State& state) {
  dialogues robot(8192, 128, 32);
  const index_t steps = robot.rows * robot.tokens;
  const std::vector<float> rewards = uniform(steps, 0, 1, 3);
  const std::vector<float> values = uniform(steps, 0, 1, 4);
  const std::vector<float> now = uniform(steps, 0, 1, 5);
  const std::vector<float> next = uniform(steps, 0, 1, 6);
  std::vector<float> done = uniform(steps, 0, 1, 7);
  for (float& flag : done) flag = flag < 1e-3F ? 1 : 0;
  const auto control = [&](const auto&... stages) {
    return [&, whole = pipeline(stages...)] {
      robot.run(whole, column::token_rewards = robot.by_token(rewards),
                column::values = robot.by_token(values), column::potential = robot.by_token(now),
                column::next_potential = robot.by_token(next),
                column::terminated = robot.by_token(done));
    };
  };
  const auto plain = [&] {
    robot.plain_pass({rewards.data(), values.data(), now.data(), next.data(), done.data()});
  };
  constexpr advantage::gae gae{0.99, 0.95};
  compare(state, robot.bytes(5),
          {{"plain pass", plain},
           {"calibrant", control(calibrate::potential_shaping{}, gae)},
           {"with the return scale",
            control(calibrate::potential_shaping{}, calibrate::return_scale{}, gae)}});
}

/// A user's estimator on spans: the distance from the median, over the median of those distances.
struct median_and_mad {
  using role = as_estimator<per_rollout>;

  static void map_group(span_of<const double> rewards, span_of<double> advantages) {
    std::ranges::copy(rewards, advantages.begin());
    const double median = math::median(advantages);
    for (double& distance : advantages) distance = math::abs(distance - median);
    const double spread = math::median(advantages);
    for (index_t i = 0; i < rewards.size(); ++i) advantages[i] = (rewards[i] - median) / spread;
  }
};

void measure_median(State& state) {
  constexpr index_t size = 256;
  constexpr index_t rows = 256 * size;
  const std::vector<float> rewards = uniform(rows, 0, 1, 1);
  std::vector<float> plain = rewards;
  std::vector<float> ours = rewards;
  backend::cpu on({.threads = 1});
  const group_index groups(on, fixed_groups{rows, size});
  std::vector<double> work(size);
  const auto middle = [&] {
    const auto upper = work.begin() + size / 2;
    std::nth_element(work.begin(), upper, work.end());
    return (*upper + *std::max_element(work.begin(), upper)) / 2;
  };
  const auto loop = [&] {
    for (index_t first = 0; first < rows; first += size) {
      const auto own = rewards.begin() + first;
      std::copy_n(own, size, work.begin());
      const double median = middle();
      for (double& distance : work) distance = std::abs(distance - median);
      const double spread = middle();
      std::transform(own, own + size, plain.begin() + first,
                     [&](double reward) { return static_cast<float>((reward - median) / spread); });
    }
  };
  const auto piped = [&] {
    pipeline(median_and_mad{})(on, batch(groups, column::reward = rewards), ours).get();
  };
  compare(state, rows * 8, {{"plain loop", loop, &plain}, {"calibrant", piped, &ours}});
}

const section spans_section("spans", {{"median_of_256", measure_median}});

const section passes_section("turns", {{"16_onto_tokens", measure_turns},
                                       {"windows_of_32", measure_windows},
                                       {"shaping_and_gae", measure_episodes}});

// clang-format off
const section growth_section("growth", {
    {"tokens", [](State& s) { compare_sizes(s, dialogues(2048, 16, 256), dialogues(2048, 16, 2560)); }},
    {"turns", [](State& s) { compare_sizes(s, dialogues(2048, 64, 4), dialogues(2048, 640, 4)); }},
    {"trees", [](State& s) { compare_sizes(s, trees(256, 1000, 4), trees(256, 10'000, 4)); }},
    {"chain", [](State& s) { compare_sizes(s, trees(1, 100'000, 1), trees(1, 1'000'000, 1)); }}});
// clang-format on

}  // namespace
}  // namespace bench
