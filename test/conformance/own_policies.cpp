// A user's own policy of each kind, which must run on every back end unchanged.
#include <calibrant/advantage/grpo.hpp>
#include <calibrant/calibrate/reliability_product.hpp>

#include "conforms.hpp"

namespace conformance::own_policies_cases {
namespace own {

CALIBRANT_COLUMN(difficulty, per_rollout, accepts::probability);

struct formatted_reward {
  using reads = columns<column::reward, column::format_ok>;
  CALIBRANT_HOST_DEVICE static double reward(double given, double ok) { return given + ok; }
};

struct shrunk {
  using reads = columns<column::teacher_pass_rate>;
  double floor = 0.5;
  [[nodiscard]] CALIBRANT_HOST_DEVICE double calibrate(double reward, double rate) const {
    return reward * (floor + rate);
  }
};

struct share_beaten {
  CALIBRANT_HOST_DEVICE static double advantage(double reward, const reward_group& rewards) {
    double beaten = 0;
    for (const double other : rewards) beaten += other < reward ? 1 : 0;
    return beaten / static_cast<double>(rewards.size());
  }
};

/// With a branch, and a call that no compiler vectorises.
struct surprise {
  using reads = columns<column::logprobs>;
  template <class Real>
  CALIBRANT_HOST_DEVICE static Real token_reward(Real logprob) {
    if (logprob > -1) return math::missing<Real>();
    return math::log(-logprob);
  }
};

struct raw_value {
  static constexpr const char* name = "raw_value";
  using reads = columns<column::values>;
  template <class Real>
  CALIBRANT_HOST_DEVICE static Real token_weight(Real value) {
    return value;
  }
};

struct doubled {
  static constexpr const char* name = "doubled";
  using reads = columns<difficulty>;
  CALIBRANT_HOST_DEVICE static double rollout_weight(double given) { return 2 * given; }
};

struct inverse {
  using reads = columns<column::reward>;
  CALIBRANT_HOST_DEVICE static double reward(double given) { return 1 / given; }
};

}  // namespace own

namespace {

numbers expected_ranks(const rollouts& rows) {
  numbers rewards;
  for (const rollout& row : rows)
    rewards.push_back((row.reward + row.format_ok) * (0.5 + row.pass_rate));
  return reference::in_groups(rows, rewards, [](double reward, const numbers& group) {
    const auto beaten = std::ranges::count_if(group, [&](double other) { return other < reward; });
    return static_cast<double>(beaten) / static_cast<double>(group.size());
  });
}

double expected_surprise(const rollout& row, std::size_t t) {
  return row.logprobs[t] > -1 ? nan : std::log(-row.logprobs[t]);
}

}  // namespace

CONFORMS(pipeline(own::formatted_reward{}, own::shrunk{}, own::share_beaten{}),
         expected_ranks(rows))
CONFORMS(pipeline(own::surprise{}), reference::each_token(rows, expected_surprise))

CASE("a user's column and factors are checked like the library's") {
  const pipeline weighed(calibrate::reliability_product(own::doubled{}, own::raw_value{}));
  const auto output = rig.blank<float>({1, 2});
  const auto run = [&](double difficulty, const numbers& weights) {
    return weighed(rig.on,
                   batch(own::difficulty = rig.put<float>({difficulty}),
                         column::token_rewards = rig.put<float>({4, 8}, {1, 2}),
                         column::values = rig.put<float>(weights, {1, 2})),
                   output)
        .get();
  };
  const diagnostics stats = run(0.25, {1, 0.5});
  expect_equal(rig.get(output), {2, 2});
  expect_equal({stats["doubled"], stats["raw_value"]}, {0.5, 0.75});
  expect_error("difficulty, rollout 0: is out of range", [&] { run(2, {1, 1}); });
  expect_error("doubled, rollout 0: gave a weight that is not from 0 to 1", [&] {
    run(1, {1, 1});
  });
  expect_error("raw_value, rollout 0, token 1: gave a weight", [&] { run(0.5, {1, -1}); });
}

CASE("an infinite reward from a user's source is an error") {
  expect_error("the source's reward, rollout 1: is +inf", [&] {
    pipeline(own::inverse{})(rig.on, batch(column::reward = rig.put<float>({1, 0})),
                             rig.blank<float>({2}))
        .get();
  });
}

}  // namespace conformance::own_policies_cases
