// Rows so long that a scan cuts them into parts.
#include <calibrant/advantage/gae.hpp>

#include "conforms.hpp"
#include "judge_reference.hpp"

namespace conformance::long_rows_cases {
namespace {

constexpr int part = static_cast<int>(backend_type::runtime_type::scan_part_length);

/// The first row has three parts, in which episodes end only where `end` says.
rollouts long_rows(int end) {
  rollouts rows = make_sample(5, 2, 2 * part + 777);
  for (rollout& row : rows) {
    std::ranges::fill(row.truncated, 0);
    std::ranges::fill(row.terminated, 0);
    std::ranges::fill(row.next_values, nan);
  }
  rows[0].mask[static_cast<std::size_t>(end)] = rows[0].terminated[static_cast<std::size_t>(end)] =
      1;
  rows[0].values[static_cast<std::size_t>(end)] = 1;
  return rows;
}

}  // namespace

CASE("a carry crosses the cuts of a long row, with a discount and without") {
  const auto ends = [](auto& data) {
    return std::make_tuple(column::terminated = data.by_token(&rollout::terminated),
                           column::truncated = data.by_token(&rollout::truncated),
                           column::next_values = data.by_token(&rollout::next_values));
  };
  for (const auto& [end, lambda] :
       {std::pair{0, 1.0}, {part + 1100, 1.0}, {0, 0.5}, {part - 1, 0.99}, {0, 0.999}}) {
    const rollouts rows = long_rows(end);
    const numbers wanted =
        flattened(reference::episodic_gae(rows, reference::token_rewards(rows), 1, lambda));
    for (const arrangement how : {arrangement::packed, arrangement::padded}) {
      expect_near(
          run_arranged<float, table>(rig, pipeline(advantage::gae{1, lambda}), ends, rows, how),
          wanted, rounding_of<float>);
    }
  }
}

CASE("a fault in a later part of a long row keeps its place") {
  numbers rewards(2 * part + 5, 1);
  rewards[part + 3] = rewards[2 * part + 1] = inf;
  const dimensions shape{1, rewards.size()};
  expect_error("token_rewards, rollout 0, token " + std::to_string(part + 3) + ": is +inf", [&] {
    const batch data(column::token_rewards = rig.put<float>(rewards, shape));
    pipeline(advantage::discounted_return{})(rig.on, data, rig.blank<float>(shape)).get();
  });
}

}  // namespace conformance::long_rows_cases
