// PPO's clipped objective with its usual additions, as one struct of settings. Published.
#pragma once

#include <calibrant/loss.hpp>
#include <calibrant/objective/ppo.hpp>

namespace calibrant::objective {

/// `aggregated{ppo{}}`, with these of its settings.
struct clipped {
  /// As in `ppo`.
  double clip_low = 0.2;
  /// As in `ppo`.
  double clip_high = 0.2;
  /// As in `loss_settings`.
  double sampler_cap = 2;
  /// As in `loss_settings`.
  double entropy_bonus = 0;
  /// As in `loss_settings`.
  double kl_weight = 0;
  /// As in `loss_settings`.
  kl_estimator kl = kl_estimator::k3;
  /// As in `loss_settings`.
  aggregation aggregate = aggregation::token_mean;
  /// Only for `aggregation::constant`, which has no default.
  double divisor = 0;

  void validate() const { whole().validate(); }

  /// As in `aggregated`.
  template <back_end Backend, class Batch, class Gradient, class... Outputs>
  result<Backend> operator()(Backend& on, const Batch& data, Gradient&& gradient,
                             const Outputs&... outputs) const {
    static_assert(
        batch_has<Batch, column::token_advantages> != batch_has<Batch, column::advantage>,
        "calibrant: the objective needs one of the columns `advantage` and `token_advantages`");
    const bool ignored = aggregate != aggregation::constant && divisor != 0;
    return whole().run(ignored ? "`divisor` counts only with aggregation::constant; "
                                 "objective::aggregated takes a whole step's"
                               : nullptr,
                       on, data, std::forward<Gradient>(gradient), outputs...);
  }

 private:
  [[nodiscard]] aggregated<ppo> whole() const {
    return {{clip_low, clip_high},
            {.aggregate = aggregate,
             .divisor = aggregate == aggregation::constant ? divisor : 0,
             .kl_weight = kl_weight,
             .kl = kl,
             .entropy_bonus = entropy_bonus,
             .sampler_cap = sampler_cap}};
  }
};

}  // namespace calibrant::objective
