// PPO's clipped objective with its usual additions, and its gradient. Published.
#pragma once

#include <calibrant/loss.hpp>
#include <calibrant/objective/token_loss.hpp>

namespace calibrant {
namespace detail {

template <class Settings, bool ByToken>
struct clipped_loss {
  using advantages =
      std::conditional_t<ByToken, columns<column::token_advantages>, columns<column::advantage>>;
  using reads = join<
      columns<column::logprobs, column::old_logprobs>, advantages,
      columns<column::if_given<column::sampler_logprobs>,
              column::if_given<column::ref_policy_logprobs>, column::if_given<column::entropy>>>;
  using reports = notes<note::share<"clipped_tokens">,
                        note::if_given<column::ref_policy_logprobs, note::mean<"kl">>,
                        note::if_given<column::entropy, note::mean<"entropy">>,
                        note::output<output::entropy_gradient>>;

  using same_tokens = columns<column::logprobs, column::old_logprobs>;

  Settings set;
  kl_term kl_of;

  void validate() const { set.validate(); }

  template <class Batch>
  const char* check_batch(const Batch& /*data*/) const {
    constexpr bool anchored = batch_has<Batch, column::ref_policy_logprobs>;
    if (set.kl_weight != 0 && !anchored)
      throw_error("clipped::kl_weight is set, but the batch lacks the column ref_policy_logprobs");
    if (set.entropy_bonus != 0 && !batch_has<Batch, column::entropy>)
      throw_error("clipped::entropy_bonus is set, but the batch lacks the column entropy");
    if (set.kl != Settings{}.kl && !anchored) return "clipped::kl needs ref_policy_logprobs";
    if (set.sampler_cap != Settings{}.sampler_cap && !batch_has<Batch, column::sampler_logprobs>)
      return "clipped::sampler_cap needs sampler_logprobs";
    return nullptr;
  }

  template <class Real>
  CALIBRANT_INLINE with_slope<Real> token_loss(Real logprob, Real old, Real advantage, Real sampler,
                                               Real reference, Real entropy, bool& clipped,
                                               Real& kl, Real& mean_entropy,
                                               Real& entropy_slope) const {
    const Real correction =
        math::min(math::exp(old - sampler), math::narrow<Real>(set.sampler_cap));
    advantage = math::select(math::is_missing(sampler), advantage, advantage * correction);
    with_slope<Real> loss =
        clipped_surrogate(logprob - old, advantage, static_cast<Real>(1 - set.clip_low),
                          math::narrow<Real>(1 + set.clip_high), clipped);

    with_slope<Real> divergence = kl_of(logprob - reference);
    const bool anchored = !math::is_missing(reference);
    kl = math::select(anchored, divergence.value, reference);
    loss.value =
        math::select(anchored, loss.value + static_cast<Real>(set.kl_weight) * kl, loss.value);
    loss.slope = math::select(
        anchored, loss.slope + static_cast<Real>(set.kl_weight) * divergence.slope, loss.slope);

    mean_entropy = entropy;
    entropy_slope = -static_cast<Real>(set.entropy_bonus);
    return {
        math::select(math::is_missing(entropy), loss.value, loss.value + entropy_slope * entropy),
        loss.slope};
  }
};

}  // namespace detail

namespace objective {

/// loss = −w·min(ρA, clip(ρ, 1 − low, 1 + high)·A) − entropy_bonus·H + kl_weight·KL, aggregated,
/// with ρ = exp(`logprobs` − `old_logprobs`). A is `column::advantage` or `token_advantages`.
/// If the batch has `sampler_logprobs`, w = min(π_old / π_sampler, sampler_cap), a constant.
struct clipped {
  double clip_low = 0.2;
  double clip_high = 0.2;
  double sampler_cap = 2;
  /// Needs `column::entropy`.
  double entropy_bonus = 0;
  /// Needs `column::ref_policy_logprobs`.
  double kl_weight = 0;
  kl_estimator kl = kl_estimator::k3;
  aggregation aggregate = aggregation::token_mean;
  /// For `aggregation::constant`, which has no default: usually rollouts × the longest response.
  double divisor = 0;

  void validate() const {
    check_setting("clipped::clip_low", clip_low, accepts::probability);
    check_setting("clipped::clip_high", clip_high, accepts::non_negative);
    check_setting("clipped::sampler_cap", sampler_cap, accepts::positive);
    check_setting("clipped::entropy_bonus", entropy_bonus, accepts::finite);
    check_setting("clipped::kl_weight", kl_weight, accepts::non_negative);
    check_setting("clipped::kl", static_cast<int>(kl), {0, 2, false, "one of its choices"});
    if (aggregate == aggregation::constant) {
      check_setting("clipped::divisor", divisor, accepts::positive);
    }
  }

  /// Fills `gradient` with ∂loss/∂logprobs and, if asked, `output::entropy_gradient`.
  /// The diagnostics hold the `loss`.
  template <back_end Backend, class Batch, class Gradient, class... Outputs>
  result<Backend> operator()(Backend& on, const Batch& data, Gradient&& gradient,
                             const Outputs&... outputs) const {
    constexpr bool by_token = batch_has<Batch, column::token_advantages>;
    static_assert(
        by_token != batch_has<Batch, column::advantage>,
        "calibrant: the objective needs one of the columns `advantage` and `token_advantages`");
    const detail::clipped_loss<clipped, by_token> loss{*this, detail::kl_term(kl)};
    return aggregated{loss, aggregate, divisor}(on, data, std::forward<Gradient>(gradient),
                                                outputs...);
  }
};

}  // namespace objective
}  // namespace calibrant
