// What combines with any loss: its aggregation, sampler weights, a KL term and an entropy bonus.
#pragma once

#include <limits>
#include <optional>

#include <calibrant/core/domain.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::objective {

/// How the tokens' losses become one number.
enum class aggregation {
  /// The mean over the batch's unmasked tokens.
  token_mean,
  /// The mean of each rollout's mean, over the rollouts that have a token.
  rollout_mean,
  /// The sum over `divisor`, as in Dr. GRPO.
  constant,
};

/// How a token estimates the KL divergence from the reference policy. With d = log π − log π_ref:
/// k1 = d, k2 = d²/2, k3 = expm1(−d) + d (Schulman, 2020). `ratio_k3` is ρ·k3, whose gradient ρd is
/// unbiased (arXiv 2512.02556).
enum class kl_estimator { k1, k2, k3, ratio_k3 };

/// What becomes of a weight outside its bounds: the nearer bound, or 0. `none` weighs nothing.
enum class sampler_weighting { truncated, masked, none };

/// Whether w is a token's π_old / π_sampler, the product of those over its rollout, or their
/// geometric mean, which does not grow with the rollout's length.
enum class sampler_scope { token, sequence, geometric };

/// With the sampler's weight w and the entropy H, a token's loss is:
///   L = w · the loss policy's own + kl_weight · KL − entropy_bonus · H
struct loss_settings {
  /// By default the policy's `usual_aggregation`, or else `token_mean`.
  std::optional<aggregation> aggregate{};
  /// The whole step's tokens, or its rollouts that have one, so that the losses of its
  /// micro-batches add up. 0 counts those of the batch.
  double divisor = 0;
  /// The weight of the KL term, which needs `column::ref_policy_logprobs`.
  double kl_weight = 0;
  /// How that term is estimated.
  kl_estimator kl = kl_estimator::k3;
  /// The weight of the entropy, which needs `column::entropy`.
  double entropy_bonus = 0;
  /// How w is bounded. It needs `column::sampler_logprobs`, and carries no gradient.
  sampler_weighting sampler_weight = sampler_weighting::truncated;
  /// Whether w is the token's own, or its rollout's.
  sampler_scope sampler_level = sampler_scope::token;
  /// The lower bound of w.
  double sampler_floor = 0;
  /// The upper bound of w.
  double sampler_cap = 2;
  /// w is 0 where A < 0 and the rollout's mean of log π_sampler − log π is above this (arXiv
  /// 2512.02556). With no sampler, π_old stands in.
  double off_policy_limit = std::numeric_limits<double>::infinity();
  /// Whether the log-probs are densities, which may be above 0. Otherwise that is an error.
  bool continuous_actions = false;

  void validate() const {
    constexpr double unbounded = std::numeric_limits<double>::infinity();
    if (aggregate) detail::check_choice("aggregate", *aggregate, aggregation::constant);
    check_setting("divisor", divisor,
                  aggregate == aggregation::constant ? accepts::positive : accepts::non_negative);
    check_setting("kl_weight", kl_weight, accepts::non_negative);
    detail::check_choice("kl", kl, kl_estimator::ratio_k3);
    check_setting("entropy_bonus", entropy_bonus, accepts::finite);
    detail::check_choice("sampler_weight", sampler_weight, sampler_weighting::none);
    detail::check_choice("sampler_level", sampler_level, sampler_scope::geometric);
    check_setting("sampler_cap", sampler_cap,
                  {accepts::positive.lowest, unbounded, false, "a number above 0"});
    check_setting("sampler_floor", sampler_floor,
                  {0, sampler_cap, false, "a number from 0 to sampler_cap"});
    check_setting("off_policy_limit", off_policy_limit,
                  {0, unbounded, false, "a number, 0 or above"});
    check_setting("continuous_actions", continuous_actions ? 1 : 0, accepts::flag);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::objective
