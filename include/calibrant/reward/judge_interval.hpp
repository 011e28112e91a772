// A judge's bounds on each rollout's reward.
#pragma once

#include <calibrant/core/columns.hpp>
#include <calibrant/core/interval.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::reward {

/// `column::lower` and `column::upper`, as given. A rollout with a `column::label` gets that point.
struct judge_interval {
  using reads = columns<column::lower, column::upper>;

  /// Where the rewards lie.
  reward_range range{};

  void validate() const { range.validate(); }

  CALIBRANT_HOST_DEVICE static interval bounds(double lower, double upper) {
    return {lower, upper};
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::reward
