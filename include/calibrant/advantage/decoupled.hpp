// Several rewards, each normalised within its group before they are added.
#pragma once

#include <calibrant/advantage/grpo.hpp>
#include <calibrant/concepts/span_map.hpp>
#include <calibrant/core/weight_list.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

/// It starts a pipeline, and reads the parts r_k from `column::reward_parts`.
///   A = Σ_k w_k · GRPO(r_k)
/// A part that a whole group lacks does not apply to it. A rollout that lacks any other is missing.
/// Published (GDPO), as verl computes it.
class decoupled {
 public:
  using role = as_estimator<void, per_rollout>;
  using reads = columns<column::reward_parts>;
  using scratch = temporaries<reward_list>;
  using reports = notes<note::refusal<"reward", "is in a group whose variance overflows a double">>;
  static constexpr bool sees_missing = true;

  /// Takes one weight w_k for each part.
  explicit decoupled(const weight_list& weights, const grpo& estimator = {})
      : weights_(weights), estimator_(estimator) {
    validate();
  }

  void validate() const {
    if (weights_.size() == 0) throw_error("advantage::decoupled needs at least one weight");
    weights_.validate();
    estimator_.validate();
  }
  void check_batch(const auto& data) const {
    weights_.check_column("reward_parts", data.shape(column::reward_parts));
  }

  CALIBRANT_HOST_DEVICE void map_group(span_of<double> advantages, span_of<const feature_row> parts,
                                       reward_list rewards, span_of<bool> overflows) const {
    mark_missing(advantages, parts);
    for (int k = 0; k < weights_.size(); ++k) {
      for (index_t i = 0; i < parts.size(); ++i)
        rewards.add(math::is_missing(advantages[i]) ? math::missing() : parts[i][k]);
      const reward_group all = rewards.take();
      overflows[0] = overflows[0] || !math::is_finite(all.statistics().squares);
      for (index_t i = 0; i < parts.size() && all.size() > 0; ++i)
        advantages[i] += weights_[k] * estimator_.advantage(parts[i][k], all);
    }
  }

 private:
  /// Leaves NaN for a rollout that lacks a part which another has, or that has no part at all.
  CALIBRANT_HOST_DEVICE void mark_missing(span_of<double> advantages,
                                          span_of<const feature_row> parts) const {
    bool any_applies = false;
    for (int k = 0; k < weights_.size(); ++k) {
      bool applies = false;
      for (const feature_row& own : parts) applies = applies || !math::is_missing(own[k]);
      for (index_t i = 0; i < parts.size() && applies; ++i) {
        if (math::is_missing(parts[i][k])) advantages[i] = math::missing();
      }
      any_applies = any_applies || applies;
    }
    for (index_t i = 0; i < parts.size() && !any_applies; ++i) advantages[i] = math::missing();
  }

  weight_list weights_;
  grpo estimator_;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
