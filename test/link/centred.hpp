#pragma once

#include <calibrant/calibrant.hpp>

/// The first of the rewards [1, 0] less their mean, by way of a token pass.
static float centred() {
  using namespace calibrant;
  const float rewards[] = {1, 0};
  float advantages[2] = {};
  backend::cpu on;
  const group_index groups(on, fixed_groups{2, 2});
  pipeline(advantage::dr_grpo{}, advantage::broadcast{})(
      on, batch(groups, column::reward = rewards), reshape(advantages, {2, 1}))
      .get();
  return advantages[0];
}
