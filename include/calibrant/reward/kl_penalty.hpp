// Keeps the policy near a reference policy, through the reward.
#pragma once

#include <calibrant/concepts/token_map.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::reward {

///   r_t = −weight · (log(π) − log(π_ref))
/// Add it to a verifier's reward with `reward::sum`. Published (Ziegler et al., arXiv 1909.08593).
struct kl_penalty {
  using reads = columns<column::logprobs, column::ref_policy_logprobs>;
  using reports = notes<note::mean<"kl">>;
  using logprob_columns = reads;
  using same_tokens = reads;

  /// The size of the penalty.
  double weight = 0.05;
  /// Whether the log-probs are densities, which may be above 0. Otherwise that is an error.
  bool continuous_actions = false;

  void validate() const { check_setting("kl_penalty::weight", weight, accepts::non_negative); }

  template <class Real>
  CALIBRANT_INLINE Real token_reward(Real policy, Real reference, Real& kl) const {
    kl = policy - reference;
    return -static_cast<Real>(weight) * kl;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::reward
