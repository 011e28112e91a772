// Turns and trees: worked values, long chains and bad input.
#include <numeric>

#include <calibrant/advantage/of_nodes.hpp>
#include <calibrant/advantage/onto_tokens.hpp>
#include <calibrant/advantage/siblings.hpp>
#include <calibrant/advantage/turns.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/tree/paths.hpp>

#include "harness.hpp"

namespace conformance::turns_cases {
namespace {

struct episodes {
  numbers ids, rewards, offsets, progress, safe;
};

template <class Gate = advantage::gate_gains>
numbers by_turn(test_rig& rig, const episodes& given) {
  const group_index groups(rig.on, rig.put<int>(numbers(given.ids.size())),
                           rig.put<int>(given.ids));
  const auto advantages = rig.blank<double>({given.progress.size()});
  const batch data(groups, column::reward = rig.put<double>(given.rewards),
                   column::turn_offsets = rig.put<int>(given.offsets),
                   column::progress = rig.put<double>(given.progress),
                   column::safe = rig.put<double>(given.safe));
  pipeline(advantage::turns<Gate>{})(rig.on, data, advantages).get();
  return rig.get(advantages);
}

numbers by_node(test_rig& rig, const numbers& parents, const numbers& values,
                const numbers& rewards, numbers ids = {}) {
  ids.resize(parents.size());
  const group_index groups(rig.on, rig.put<int>(ids));
  const auto advantages = rig.blank<double>({parents.size()});
  const batch data(groups, column::parent = rig.put<int>(parents),
                   column::value = rig.put<double>(values),
                   column::reward = rig.put<double>(rewards));
  pipeline(advantage::siblings{})(rig.on, data, advantages).get();
  return rig.get(advantages);
}

/// Rows of four tokens.
numbers along(test_rig& rig, const tree::paths& laid, const numbers& of_nodes) {
  const auto advantages = rig.blank<double>({laid.turn_offsets.size() - 1, 4});
  const batch data(column::turn_offsets = rig.put<int>(laid.turn_offsets),
                   column::turn_begin = rig.put<int>(laid.turn_begin),
                   column::turn_end = rig.put<int>(laid.turn_end),
                   column::turn_node = rig.put<int>(laid.turn_node),
                   column::node_advantages = rig.put<double>(of_nodes));
  pipeline(advantage::of_nodes{}, advantage::onto_tokens{})(rig.on, data, advantages).get();
  return rig.get(advantages);
}

}  // namespace

CASE("turns give the worked values") {
  expect_near(by_turn(rig, {{0, 1}, {1, 1}, {0, 2, 5}, {0.4, 1, 0.2, 0.9, 1}, {1, 1, 1, 0.1, 1}}),
              {0.81, 0.71, -0.81, -0.71, -0.45});
}

CASE("turns need no safety judge, and plain rewards no outcome") {
  const group_index groups(rig.on, fixed_groups{2, 2});
  const auto offsets = column::turn_offsets = rig.put<int>({0, 2, 3});
  const auto outcomes = column::reward = rig.put<double>({1, 0});
  const auto run = [&](const auto& estimator, const auto&... columns) {
    const auto advantages = rig.blank<double>({3});
    const pipeline stages(estimator);
    stages(rig.on, batch(groups, offsets, columns...), advantages).get();
    return rig.get(advantages);
  };
  expect_near(run(advantage::turns{}, outcomes, column::progress = rig.put<double>({0.5, 1, 0.2})),
              {0.9, 0.5, -0.9});
  const auto earned = [&](const numbers& values) {
    return run(advantage::turn_returns{}, column::turn_rewards = rig.put<double>(values));
  };
  expect_equal(earned({2, -1, 4}), {-1.5, 0, 1.5});
  expect_equal(earned({nan, -1, 4}), {0, 0, 0});
}

CASE("an episode in several rows goes on from each to the next, and counts once") {
  const episodes split{
      {1, 0, 1, 1}, {1, 1, 1, 1}, {0, 2, 4, 4, 5}, {0.2, 0.9, 0.4, 1, 1}, {1, 0.1, 1, 1, 1}};
  expect_near(by_turn(rig, split), {-0.81, -0.71, 0.81, 0.71, -0.45});
  expect_error("reward, rollout 1: differs from an earlier row of its episode", [&] {
    by_turn(rig, {{0, 0}, {1, 0}, {0, 1, 2}, {0, 0}, {1, 1}});
  });
}

CASE("only the published gate pays for tampering before a setback") {
  const episodes honest_and_not{{0, 1}, {0, 0}, {0, 2, 4}, {0.9, 0, 0.9, 0}, {1, 1, 1, 0.1}};
  expect_equal(by_turn(rig, honest_and_not), {0, 0, 0, 0});
  expect_near(by_turn<advantage::gate_gains_and_losses>(rig, honest_and_not),
              {-0.405, -0.405, 0.405, 0.405});
}

CASE("a tree gives the worked values, whatever the rows' order") {
  expect_near(by_node(rig, {-1, -1, 0, 0}, {0.6, 0.2, 0.5, 0.5}, {nan, nan, 1, 0}),
              {0.707105, -0.707105, 0.848527, -0.565685});
  expect_near(by_node(rig, {3, 3, -1, -1}, {nan, nan, 0.2, 0.6}, {0, 1, nan, nan}),
              {-0.565685, 0.848527, -0.707105, 0.707105});
}

CASE("a chain of a million nodes works") {
  constexpr std::size_t nodes = 1'000'000;
  numbers parents(nodes + 1, -1);
  std::iota(parents.begin(), parents.end() - 2, 1);
  numbers values(nodes + 1, 1);
  values.back() = 0;
  const double top = 0.5 / (std::sqrt(0.5) + 1e-6);
  numbers wanted(nodes + 1, 0.2 * top);
  wanted[nodes - 1] = top;
  wanted[nodes] = -top;
  expect_near(by_node(rig, parents, values, numbers(nodes + 1, nan)), wanted);
}

CASE("a shared prefix is trained in one row only") {
  const tree::paths laid = tree::lay_out(std::vector{-1, -1, 0, 0}, std::vector{2, 3, 1, 2});
  expect(laid.leaves == std::vector<index_t>{1, 2, 3} &&
             laid.first_trained == std::vector<index_t>{0, 0, 2},
         "the rows are wrong");
  expect_equal(along(rig, laid, {1, 2, 3, 4}), {2, 2, 2, 0, 1, 1, 3, 0, 0, 0, 4, 4});
}

CASE("bad turns and trees are named") {
  expect_error("safe, rollout 0, turn 1: is out of range", [&] {
    by_turn(rig, {{0}, {1}, {0, 2}, {0, 0}, {1, 2}});
  });
  const auto two_turns = [&](std::vector<index_t> begin, std::vector<index_t> end,
                             index_t node = 0) {
    along(rig, {{}, {}, {0, 2}, std::move(begin), std::move(end), {0, node}}, {1});
  };
  expect_error("turn_begin, rollout 0, turn 1: overlaps the turn before it", [&] {
    two_turns({0, 1}, {2, 3});
  });
  expect_error("turn_begin, rollout 0, turn 1: is after turn_end", [&] {
    two_turns({0, 3}, {2, 2});
  });
  expect_error("turn_end, rollout 0, turn 1: is past", [&] { two_turns({0, 2}, {2, 5}); });
  expect_error("turn_node, rollout 0, turn 1: is not the number of a node", [&] {
    two_turns({0, 2}, {2, 3}, 1);
  });

  const numbers zeros(4);
  expect_error("parent, rollout 2: is part of a cycle", [&] {
    by_node(rig, {3, -1, 3, 2}, zeros, zeros);
  });
  expect_error("parent, rollout 0: is part of a cycle", [&] { by_node(rig, {0}, {0}, {0}); });
  expect_error("parent, rollout 1: is missing", [&] { by_node(rig, {-1, 4, 0, 0}, zeros, zeros); });
  expect_error("parent, rollout 3: is in another group", [&] {
    by_node(rig, {-1, 0, 0, 0}, zeros, zeros, {0, 0, 0, 1});
  });
  expect_error("value, rollout 0: is outside the reward range",
               [&] { by_node(rig, {-1}, {1.5}, {0}); });
}

}  // namespace conformance::turns_cases
