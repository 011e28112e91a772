// Runs a token's loss over a batch: its total, and its gradient.
#pragma once

#include <calibrant/concepts/token_map.hpp>
#include <calibrant/detail/stages/loss_pass.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::objective {

/// It takes any `token_objective`, as in `aggregated{ppo{}, {.kl_weight = 0.1}}(on, data,
/// gradient)`.
template <class Loss>
struct aggregated {
  /// Gives each token's loss.
  Loss loss;
  /// How they are averaged, and what is added to them.
  loss_settings settings{};

  void validate() const {
    detail::validate(loss);
    settings.validate();
  }

  /// Fills `gradient` with the loss's derivative by its first column and, if asked,
  /// `output::entropy_gradient`. The diagnostics hold the `loss` and its `divisor`.
  template <back_end Backend, class Batch, detail::unnamed Gradient, class... Outputs>
  result<Backend> operator()(Backend& on, const Batch& data, Gradient&& gradient,
                             const Outputs&... outputs) const {
    using policy = detail::policy_of<Loss>;
    using reads = detail::loss_reads<policy, Batch>;
    using whole = detail::policy_stage<detail::with_terms<policy, reads>>;
    constexpr bool complete =
        detail::require_loss<Loss>() &&
        detail::require_arguments<
            Batch, detail::reads_episodes(reads{}), reads,
            detail::join<typename whole::writes, columns<detail::of_loss::total>>, Outputs...>();
    return detail::jointly(on, [&] {
      validate();
      detail::context work(on, data, detail::of_loss::gradient = std::forward<Gradient>(gradient),
                           outputs...);
      work.template agree_on_method<policy>([this] { validate(); });
      if constexpr (complete && decltype(work)::is_well_typed) {
        if constexpr (detail::contains<detail::name_of<column::token_advantages>, reads>) {
          detail::refuse_unread<reads>(
              work, columns<column::advantage>{},
              "add it to `token_advantages`, or leave it out of the batch");
        }
        detail::run_loss<reads>(work, detail::policy_stage<Loss>{loss}.policy_in(work), settings);
      }
      return work.finish();
    });
  }

  /// Waits for the work, and returns the gradient as a new array like the batch's own.
  template <back_end Backend, class Batch, class... Names, class... Views>
  [[nodiscard]] auto operator()(Backend& on, const Batch& data,
                                const detail::binding<Names, Views>&... outputs) const {
    return detail::into_new_array<per_token>(*this, on, data, outputs...);
  }
};

template <class Loss>
aggregated(Loss, loss_settings = {}) -> aggregated<Loss>;

}  // namespace calibrant::inline CALIBRANT_RELEASE::objective
