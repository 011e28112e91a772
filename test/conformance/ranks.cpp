// The exchanges between ranks, with a second rank that mirrors this one.
#include <calibrant/advantage/turns.hpp>
#include <calibrant/ranks/across.hpp>
#include <calibrant/recipes/whitened.hpp>
#include <calibrant/token_stats.hpp>

#include "harness.hpp"

namespace conformance::ranks_cases {
namespace {

struct mirror {
  static int rank() { return 0; }
  static std::vector<std::string> all_gather(std::string_view bytes) {
    return {2, std::string(bytes)};
  }
};

/// A mirror that keeps its first message.
struct recorder : mirror {
  std::string sent;

  std::vector<std::string> all_gather(std::string_view bytes) {
    if (sent.empty()) sent = bytes;
    return mirror::all_gather(bytes);
  }
};

/// A mirror but for the other rank's first message.
struct replay {
  std::string first;

  static int rank() { return 0; }
  std::vector<std::string> all_gather(std::string_view bytes) {
    return {std::string(bytes), first.empty() ? std::string(bytes) : std::exchange(first, {})};
  }
};

}  // namespace

CASE("whitening and diagnostics cover both ranks, while groups built outside stay apart") {
  mirror ranks;
  const group_index groups(rig.on, fixed_groups{2, 2});
  const batch data(groups, column::reward = rig.put<float>({3, 1}));
  const auto advantages = rig.blank<float>({2, 1});
  const diagnostics stats = across(ranks, rig.on, [&] {
    return recipes::reinforce_plus_plus_baseline()(rig.on, data, advantages).get();
  });
  expect_near(rig.get(advantages), {std::sqrt(0.75), -std::sqrt(0.75)});
  expect_equal({stats.at("flat_groups").count}, {2});
}

CASE("shards merge across ranks, unless they overlap") {
  const auto entropy = rig.blank<float>({1});
  const auto score = [&](auto& ranks, index_t first_token) {
    across(ranks, rig.on, [&] {
      token_stats{1, 4, first_token}(rig.on, rig.put<float>({5, 5}, {1, 2}), rig.put<int>({1}),
                                     output::entropy = entropy)
          .get();
    });
  };
  recorder other;
  expect_error("states, row 0: does not cover", [&] { score(other, 2); });
  replay ranks{other.sent};
  score(ranks, 0);
  expect_near(rig.get(entropy), {std::log(4)});
}

CASE("groups that span ranks are refused where they cannot work") {
  mirror ranks;
  group_index groups(rig.on, fixed_groups{1, 1});
  const auto one = rig.put<float>({1}, {1, 1});
  const batch data(groups, column::reward = rig.put<float>({1}), column::progress = one,
                   column::safe = one);
  expect_error<error>("this stage needs whole groups", [&] {
    across(ranks, rig.on, [&] {
      groups.assign(rig.on, rig.put<int>({7}));
      pipeline(advantage::turns{})(rig.on, data, rig.blank<float>({1, 1})).get();
    });
  });
  expect_error<error>("a group index that was built in `across`", [&] {
    pipeline(advantage::grpo{})(rig.on, data, rig.blank<float>({1})).get();
  });
}

CASE("a rank that is a call ahead, or caught an error between calls, exchanges nothing") {
  const auto rewards = rig.put<float>({1, 3}, {1, 2});
  const auto whiten = [&] {
    pipeline(advantage::whiten{})(rig.on, batch(column::token_rewards = rewards),
                                  rig.blank<float>({1, 2}))
        .get();
  };
  const auto meet_after = [&](const auto& detour) {
    recorder other;
    across(other, rig.on, [&] {
      detour(other);
      whiten();
    });
    replay ranks{other.sent};
    across(ranks, rig.on, whiten);
  };
  expect_error<error>("the ranks did not all make the same calls: rank 0 is in call 1", [&] {
    meet_after([&](recorder& other) {
      whiten();
      other.sent.clear();
    });
  });
  expect_error<error>("rank 1 failed between calls", [&] {
    meet_after([](recorder& /*other*/) {
      expect_error<error>("whiten::epsilon", [] { advantage::whiten{-1}.validate(); });
    });
  });
}

}  // namespace conformance::ranks_cases
