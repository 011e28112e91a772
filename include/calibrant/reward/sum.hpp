// Sources add, with weights, and so do estimators. Each term may be a pipeline.
#pragma once

#include <calibrant/concepts/token_map.hpp>
#include <calibrant/detail/stages/sum_stages.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace reward {

/// A source's reward, times a weight that may be negative.
///   r ← w · r
template <class Source>
class weighted : public detail::weighted_stage<detail::role::source, detail::sequence_for<Source>> {
 public:
  /// The source may be a pipeline with no estimator.
  weighted(double factor, const Source& source)
      : weighted::weighted_stage{detail::sequence_of(source), factor} {
    this->validate();
  }
};

/// The sum of the sources' rewards, which is missing wherever any of them is.
///   r = Σ_k r_k
/// Beside tokens, a rollout's reward is paid at its last unmasked token. Beside intervals it is a
/// point within its source's `range`, or 0 to 1, and the ranges add up too.
template <class... Sources>
class sum : public detail::sum_stage<detail::role::source, detail::sequence_for<Sources>...> {
 public:
  /// Takes any number of sources.
  explicit sum(const Sources&... sources) : sum::sum_stage{{{detail::sequence_of(sources)}...}} {}
};

}  // namespace reward

namespace advantage {

/// An estimator's advantage, times a weight that may be negative.
///   A ← w · A
template <class Estimator>
class weighted
    : public detail::weighted_stage<detail::role::estimator, detail::sequence_for<Estimator>> {
 public:
  /// The estimator may be a pipeline with a source of its own.
  weighted(double factor, const Estimator& estimator)
      : weighted::weighted_stage{detail::sequence_of(estimator), factor} {
    this->validate();
  }
};

/// The sum of the estimators' advantages. It starts a pipeline, since each has its own source.
///   A = Σ_k A_k
/// Beside tokens or turns, a rollout's advantage goes to each of them. A rollout that is missing in
/// any term is missing in the sum, though the other terms' baselines still count it.
template <class... Estimators>
class sum : public detail::sum_stage<detail::role::estimator, detail::sequence_for<Estimators>...> {
 public:
  /// Takes any number of estimators, or pipelines that have one.
  explicit sum(const Estimators&... estimators)
      : sum::sum_stage{{{detail::sequence_of(estimators)}...}} {}
};

}  // namespace advantage
}  // namespace calibrant::inline CALIBRANT_RELEASE
