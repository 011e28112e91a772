// A verifier's reward, joined with a judge's probability. Published (DC-Jev). If either is missing,
// so is the result: the verifier's alone would rank below its members' sums.
#pragma once

#include <calibrant/core/columns.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::reward {

/// The verifier's reward v, plus the judge's probability that the rollout is correct.
///   r = v + judge_weight · judge
struct additive {
  using reads = columns<column::reward, column::judge>;

  /// The judge's weight beside the verifier's 1.
  double judge_weight = 0.2;

  void validate() const {
    check_setting("additive::judge_weight", judge_weight, accepts::non_negative);
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double reward(double verifier, double correct) const {
    return verifier + judge_weight * correct;
  }
};

/// The verifier's reward v, times the judge's probability that it was earned honestly.
///   r = min(v, v · genuine)
/// The minimum is ours. Without it, cheating would soften a negative reward.
struct gated {
  using reads = columns<column::reward, column::genuine>;

  CALIBRANT_HOST_DEVICE static double reward(double verifier, double genuine) {
    const double scaled = verifier * genuine;
    return scaled > verifier ? verifier : scaled;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::reward
