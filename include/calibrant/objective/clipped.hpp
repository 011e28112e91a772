// PPO's clipped objective with its usual additions, and its gradient. Published.
#pragma once

#include <type_traits>
#include <utility>

#include <calibrant/detail/engine/rollouts.hpp>
#include <calibrant/detail/engine/token_signal.hpp>
#include <calibrant/objective/token_loss.hpp>

namespace calibrant {
namespace objective {

enum class aggregation {
  /// The mean over the batch's unmasked tokens.
  token_mean,
  /// The mean of each rollout's mean, over the rollouts that have a token.
  rollout_mean,
  /// The sum over `divisor`, as in Dr. GRPO.
  constant,
};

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
    if (aggregate == aggregation::constant) {
      check_setting("clipped::divisor", divisor, accepts::positive);
    }
  }

  /// Fills `gradient` with ∂loss/∂logprobs and, if asked, `output::entropy_gradient`.
  /// The diagnostics hold the `loss`.
  template <back_end Backend, class Batch, class Gradient, class... Outputs>
  result<Backend> operator()(Backend& on, const Batch& data, Gradient&& gradient,
                             const Outputs&... outputs) const;
};

}  // namespace objective

namespace detail {

namespace of_loss {
CALIBRANT_DETAIL_OUTPUT(gradient, per_token);
}  // namespace of_loss

template <class Real>
struct count_body : token_body<Real, Real, 0, 1> {
  using reads = list<>;

  template <class Inputs, class Sink>
  CALIBRANT_INLINE void operator()(const Inputs& /*inputs*/, Sink& sink) const {
    sink.count(0, true);
  }
};

/// A batch's tokens as the sum, and its rollouts that have any as the count.
struct load_token_count {
  row_sums<1> tokens;

  CALIBRANT_HOST_DEVICE ratio operator()(index_t /*list*/, index_t row) const {
    const double count = tokens.of(row)[0];
    return {count, count > 0 ? 1.0 : 0.0};
  }
};

struct aggregation_weight {
  bool by_rollout;
  row_sums<1> tokens;
  const ratio* total;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    return 1 / math::max(by_rollout ? tokens.of(row)[0] * total->count : total->sum, 1.0);
  }
};

/// What each token of a row counts for in the loss.
template <class Context>
row_value<typename Context::real> aggregation_weights(Context& work,
                                                      const objective::clipped& settings) {
  using real = typename Context::real;
  if (settings.aggregate == objective::aggregation::constant) {
    return {nullptr, static_cast<real>(1 / settings.divisor)};
  }
  const row_sums<1> tokens = map_tokens(work, count_body<real>{});
  auto* const total = work.template scratch<ratio>(1);
  work.merge_lists(1, work.rollouts(), load_token_count{tokens}, total);
  const bool by_rollout = settings.aggregate == objective::aggregation::rollout_mean;
  return {map_rollouts(work, aggregation_weight{by_rollout, tokens, total})};
}

namespace loss_sum {
enum : int { tokens, loss, clipped, kl, entropy, count };
}  // namespace loss_sum

/// Reads holds the two log-probs, and whichever of the other columns the batch has.
template <class Real, class Reads>
struct loss_body : token_body<Real, double, 2, loss_sum::count> {
  using reads = Reads;

  template <const auto& Column>
  static constexpr int at = position_in<name_of<Column>, Reads>;
  static constexpr int advantage_at = at<column::token_advantages>;
  static constexpr int sampler_at = at<column::sampler_logprobs>;
  static constexpr int ref_policy_at = at<column::ref_policy_logprobs>;
  static constexpr int entropy_at = at<column::entropy>;

  Real lowest_ratio;
  Real highest_ratio;
  Real sampler_cap;
  Real entropy_bonus;
  Real kl_weight;
  kl_term<Real> kl;
  row_value<Real> rollout_advantage;
  row_value<Real> weight;

  CALIBRANT_INLINE void enter(index_t row) {
    rollout_advantage.enter(row);
    weight.enter(row);
  }

  template <class Inputs, class Sink>
  CALIBRANT_INLINE void operator()(const Inputs& inputs, Sink& sink) const {
    check_inputs<Reads>(inputs, sink);
    const Real logprob = inputs[0];
    const Real old_logprob = inputs[1];

    Real advantage = rollout_advantage.value;
    if constexpr (advantage_at >= 0) advantage = inputs[advantage_at];
    if constexpr (sampler_at >= 0) {
      advantage *= math::min(math::exp(old_logprob - inputs[sampler_at]), sampler_cap);
    }
    surrogate_term<Real> surrogate =
        clipped_surrogate(logprob - old_logprob, advantage, lowest_ratio, highest_ratio);
    Real loss = surrogate.loss.value;
    Real slope = surrogate.loss.slope;

    if constexpr (ref_policy_at >= 0) {
      with_slope<Real> divergence = kl(logprob - inputs[ref_policy_at]);
      loss += kl_weight * divergence.value;
      slope += kl_weight * divergence.slope;
      sink.add(loss_sum::kl, divergence.value);
    }
    if constexpr (entropy_at >= 0) {
      loss -= entropy_bonus * inputs[entropy_at];
      sink.add(loss_sum::entropy, inputs[entropy_at]);
    }

    sink.count(loss_sum::tokens, true);
    sink.add(loss_sum::loss, weight.value * loss);
    sink.count(loss_sum::clipped, surrogate.clipped);
    // Adding 0·loss makes a loss that overflows fail the check on the outputs.
    sink.write(0, weight.value * slope + 0 * loss);
    sink.write(1, -weight.value * entropy_bonus);
  }
};

template <class Context>
void run_objective(Context& work, const objective::clipped& settings) {
  using real = typename Context::real;
  using body_type =
      loss_body<real,
                join<columns<column::logprobs, column::old_logprobs>,
                     columns_present<Context, column::token_advantages, column::sampler_logprobs,
                                     column::ref_policy_logprobs, column::entropy>>>;
  if (settings.kl_weight != 0 && body_type::ref_policy_at < 0) {
    fail("clipped::kl_weight is set, but the batch lacks the column ref_policy_logprobs");
  }
  if (settings.entropy_bonus != 0 && body_type::entropy_at < 0) {
    fail("clipped::entropy_bonus is set, but the batch lacks the column entropy");
  }

  const body_type body{{},
                       static_cast<real>(1 - settings.clip_low),
                       narrow_bound<real>(1 + settings.clip_high),
                       narrow_bound<real>(settings.sampler_cap),
                       static_cast<real>(settings.entropy_bonus),
                       static_cast<real>(settings.kl_weight),
                       kl_term<real>(settings.kl),
                       {optional_rollout_column<name_of<column::advantage>>(work)},
                       aggregation_weights(work, settings)};
  const auto sums =
      map_tokens(work, body,
                 {{as_stream(work.main_output()),
                   work.template optional_stream<name_of<output::entropy_gradient>>()}});

  work.add_diagnostic("loss", sums.terms(loss_sum::loss, loss_sum::tokens), diagnostic_kind::total);
  work.add_diagnostic("clipped_tokens", sums.terms(loss_sum::clipped, loss_sum::tokens));
  if (body_type::ref_policy_at >= 0)
    work.add_diagnostic("kl", sums.terms(loss_sum::kl, loss_sum::tokens));
  if (body_type::entropy_at >= 0) {
    work.add_diagnostic("entropy", sums.terms(loss_sum::entropy, loss_sum::tokens));
  }
}

}  // namespace detail

template <back_end Backend, class Batch, class Gradient, class... Outputs>
result<Backend> objective::clipped::operator()(Backend& on, const Batch& data, Gradient&& gradient,
                                               const Outputs&... outputs) const {
  using given = typename Batch::inputs_type::names;
  static_assert(detail::contains<detail::name_of<column::advantage>, given> !=
                    detail::contains<detail::name_of<column::token_advantages>, given>,
                "calibrant: the objective needs one of the columns `advantage` and "
                "`token_advantages`");
  constexpr bool complete =
      detail::require_all<given>(columns<column::logprobs, column::old_logprobs>{}) &&
      detail::require_all<columns<output::entropy_gradient>>(
          detail::list<typename Outputs::name...>{});

  validate();
  detail::context work(on, data, detail::of_loss::gradient = std::forward<Gradient>(gradient),
                       outputs...);
  if constexpr (complete) detail::run_objective(work, *this);
  return work.finish();
}

}  // namespace calibrant
