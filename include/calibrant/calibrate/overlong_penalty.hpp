// Takes from the reward of a rollout that nears the limit on its length.
#pragma once

#include <calibrant/concepts/rollout_map.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::calibrate {

/// With `column::length` as n (DAPO, arXiv 2503.14476):
///   r ← r − factor · clip((n − limit + buffer) / buffer, 0, 1)
struct overlong_penalty {
  using reads = columns<column::length>;
  using reports = notes<note::share<"overlong_rollouts">>;

  /// The length at which the penalty is whole. It has no default.
  double limit;
  /// How many tokens before the limit the penalty starts. It has no default.
  double buffer;
  /// The whole penalty.
  double factor = 1;

  void validate() const {
    check_setting("overlong_penalty::limit", limit, accepts::positive);
    check_setting("overlong_penalty::buffer", buffer,
                  {accepts::positive.lowest, limit, false, "above 0, and at most the limit"});
    check_setting("overlong_penalty::factor", factor, accepts::non_negative);
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double calibrate(double reward, double length,
                                                       bool& overlong) const {
    overlong = length > limit - buffer;
    return reward - factor * math::clamp((length - limit + buffer) / buffer, 0.0, 1.0);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::calibrate
