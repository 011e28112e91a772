// What runs on the host between steps: curricula, windows, tree search and the return scale's
// state.
#include <calibrant/backend/cpu.hpp>
#include <calibrant/calibrate/return_scale.hpp>
#include <calibrant/judge/curriculum.hpp>
#include <calibrant/judge/windows.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/saved_state.hpp>
#include <calibrant/tree/parents.hpp>
#include <calibrant/tree/paths.hpp>
#include <calibrant/tree/search.hpp>

#include "catch.hpp"

using namespace calibrant;
using indices = std::vector<index_t>;

TEST_CASE("a curriculum joins its knots, and is level beyond them") {
  const std::vector<judge::knot> knots{{0, 1}, {0.6, 0}, {1, 0.5}};
  const judge::curriculum linear(knots);
  CHECK(std::vector{linear(-1), linear(0.3), linear(0.6), linear(7)} ==
        std::vector{1.0, 0.5, 0.0, 0.5});
  CHECK_THAT(judge::curriculum(knots, judge::easing::cosine)(0.2), WithinAbs(0.75, 1e-15));
  CHECK_THROWS_WITH(judge::curriculum({{0, 1}, {0.5, 0}, {0.5, 1}}),
                    StartsWith("curriculum knot 2 is out of order"));
}

TEST_CASE("no window crosses the end of an episode or a row") {
  const std::vector<int> done{0, 0, 0, 1, 0, 0, /**/ 1, 0, 0, 0, 0, 1};
  const judge::windows cut = judge::cut_windows(reshape(done, {2, 6}), 3);
  CHECK(cut.turn_offsets == indices{0, 3, 6});
  CHECK(cut.turn_begin == indices{0, 3, 4, 0, 1, 4});
  CHECK(cut.turn_end == indices{3, 4, 6, 1, 4, 6});
}

TEST_CASE("the return scale pools all batches so far, through a checkpoint") {
  backend::cpu on;
  calibrate::return_state state;
  std::vector<double> scaled(2);
  // The returns are 4 and 2, and then 0 and −2.
  for (const std::vector<double>& rewards : {std::vector{3.0, 2.0}, {1.0, -2.0}}) {
    const pipeline scale(calibrate::return_scale{.state = state, .gamma = 0.5});
    state.record(
        scale(on, batch(column::token_rewards = reshape(rewards, {1, 2})), reshape(scaled, {1, 2}))
            .get());
    state = load<calibrate::return_state>(save(state));
  }
  CHECK_THAT(scaled[1], WithinAbs(-2 / std::sqrt(5 + 1e-8), 1e-14));
  CHECK(state.returns.population_variance() == 5);
}

TEST_CASE("a search prunes by the gate, or keeps the best") {
  // The gates are 1, 0.12 / 0.45 and 0.14 / 0.45.
  const std::vector<tree::verdict> children{{.value = 0.1}, {0.9, 0.2, 0.5}, {0.5, 0.7, 0}};
  tree::search by_threshold;
  by_threshold.expand(tree::top, children);
  CHECK(by_threshold.select(9) == indices{2, 0});
  CHECK_THROWS_WITH(by_threshold.expand(1, children), StartsWith("node 1 cannot be expanded"));
  CHECK_THROWS_WITH(by_threshold.expand(3, children), StartsWith("node 3 is missing"));
  CHECK_THROWS_WITH(by_threshold.expand(0, {{.sound = 2}}), StartsWith("verdict::sound is 2"));
  tree::search by_rank({.keep_best = 1});
  by_rank.expand(tree::top, children);
  CHECK(by_rank.select(9) == indices{0});
}

TEST_CASE("selection weighs backed-up value against doubt and visits") {
  // Node 0 scores 0.25 · 0.2 + 0.75 · 1 + 1.25 · √2 / 2, and node 1 v + 1.25 · 0.8 · 0.5 · √2.
  for (const double value : {0.976, 0.977}) {
    tree::search nodes({.expansions = 2});
    nodes.expand(tree::top, {{.value = 0.2}, {.value = value, .confidence = 0.75, .prior = 0.8}});
    const index_t leaf = nodes.expand(0, {{}, {}});
    nodes.finish(leaf, 1);
    nodes.finish(leaf + 1, 0);
    CHECK(nodes.select(9) == (value < 0.8 + 0.125 * std::sqrt(2) ? indices{0, 1} : indices{1, 0}));
  }
}

TEST_CASE("a chain of a million nodes grows, selects and is laid out") {
  tree::search chain;
  index_t last = tree::top;
  for (int i = 0; i < 1'000'000; ++i) last = chain.expand(last, {{.value = 0.5}});
  CHECK(chain.select(2) == indices{999'999});
  CHECK(tree::lay_out(chain.parents(), indices(1'000'000, 2)).turn_end.back() == 2'000'000);
}

TEST_CASE("ids become rows within each group, and bad ones are named") {
  const indices groups{0, 1, 1, 0};
  CHECK(tree::parent_rows(groups, indices{5, 5, 9, 9}, indices{9, -1, 5, -1}) ==
        indices{3, -1, 1, -1});
  CHECK_THROWS_WITH(tree::parent_rows(groups, indices{5, 5, 9, 5}, indices(4, -1)),
                    "id, rollout 3: is repeated in its group");
  CHECK_THROWS_WITH(tree::parent_rows(groups, indices{1, 2, 3, 4}, indices{-1, 1, -1, -1}),
                    StartsWith("parent, rollout 1: is missing"));
  CHECK_THROWS_WITH(tree::lay_out(indices{1, 0, 1}, indices(3)),
                    "parent, rollout 1: is part of a cycle");
  CHECK_THROWS_WITH(tree::lay_out(indices{-1, 1}, indices(2)),
                    "parent, rollout 1: is part of a cycle");
}
