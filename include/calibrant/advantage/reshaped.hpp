// Adds any signal to a rollout-level advantage.
#pragma once

#include <calibrant/concepts/token_map.hpp>
#include <calibrant/detail/stages/sum_stages.hpp>
#include <calibrant/reward/given.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

/// The settings of `reshaped`.
struct reshaping {
  /// β, the signal's weight beside the base's advantage.
  double beta = 0.1;
};

///   A = base advantage + β r
/// The signal r is by token, turn or rollout, or is an interval's midpoint. Base is an estimator
/// for `column::reward`, or a whole pipeline; a filter just before `reshaped` judges the base's
/// rewards. Where r is missing the base stands alone, and a rollout without a base reward is
/// missing. The sum is published (TRAC); β's default is ours.
template <class Base>
class reshaped : public detail::reshaping_stage<detail::sequence_for<Base>> {
 public:
  /// Takes the base.
  explicit reshaped(const Base& estimator, const reshaping& settings = {})
      : reshaped::reshaping_stage{detail::sequence_of(estimator), settings.beta} {}
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
