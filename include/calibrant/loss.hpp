// Runs a token's loss over a batch: its total, and its gradient.
#pragma once

#include <calibrant/detail/stages/loss_pass.hpp>

namespace calibrant::objective {

enum class aggregation {
  /// The mean over the batch's unmasked tokens.
  token_mean,
  /// The mean of each rollout's mean, over the rollouts that have a token.
  rollout_mean,
  /// The sum over `divisor`, as in Dr. GRPO.
  constant,
};

/// `aggregated{my_loss{}}(on, batch, gradient)`, for a `token_objective`.
template <class Loss>
struct aggregated {
  Loss loss;
  aggregation aggregate = aggregation::token_mean;
  /// For `aggregation::constant`, which has no default: usually rollouts × the longest response.
  double divisor = 0;

  void validate() const {
    detail::validate(loss);
    detail::check_choice("the loss's aggregation", aggregate, aggregation::constant);
    if (aggregate == aggregation::constant)
      check_setting("the loss's divisor", divisor, accepts::positive);
  }

  /// Fills `gradient` with ∂loss/∂logprobs. The diagnostics hold the `loss`.
  template <back_end Backend, class Batch, class Gradient, class... Outputs>
  result<Backend> operator()(Backend& on, const Batch& data, Gradient&& gradient,
                             const Outputs&... outputs) const {
    using stage = detail::policy_stage<Loss>;
    constexpr bool complete =
        detail::require_loss<Loss>() &&
        detail::require_arguments<Batch, detail::reads_episodes(typename stage::reads{}),
                                  typename stage::reads, typename stage::writes, Outputs...>();
    return detail::jointly(on, [&] {
      validate();
      detail::context work(on, data, detail::of_loss::gradient = std::forward<Gradient>(gradient),
                           outputs...);
      work.template agree_on_method<detail::policy_of<Loss>>([this] { validate(); });
      if (aggregate != aggregation::constant && divisor != 0)
        work.note_unused_settings("`divisor` counts only with aggregation::constant");
      if constexpr (complete) {
        work.note_unused_columns(detail::unused_columns<Batch, typename stage::reads>());
        detail::run_loss(work, stage{loss}, aggregate == aggregation::constant ? divisor : 0,
                         aggregate == aggregation::rollout_mean);
      }
      return work.finish();
    });
  }
};

template <class Loss>
aggregated(Loss, aggregation = {}, double = 0) -> aggregated<Loss>;

}  // namespace calibrant::objective
