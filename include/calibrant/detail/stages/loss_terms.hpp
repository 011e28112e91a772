// Any loss, with sampler weights, a KL term and an entropy bonus around it, as one policy.
#pragma once

#include <calibrant/concepts/loss.hpp>
#include <calibrant/detail/stages/policy_stage.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// exp(x) − 1 − x, and its derivative. Below 1 the subtraction would magnify exp's error.
template <class Real>
CALIBRANT_INLINE with_slope<Real> exp_remainder(Real x) {
  constexpr int last_term = sizeof(Real) == 4 ? 10 : 18;  // enough for |x| < 1
  Real series = 1;
  unroll<last_term - 2>(
      [&](int i) { series = 1 + series * x * (1 / static_cast<Real>(last_term - i)); });
  const Real small = series * x * x / 2;
  with_slope<Real> large = objective::ratio_from(x);
  const bool near_zero = math::abs(x) < 1;
  return {math::select(near_zero, small, large.value - 1 - x),
          math::select(near_zero, small + x, large.slope - 1)};
}

/// The estimators as one sum, so that the token loop has no branch on which is chosen.
struct kl_term {
  float k1;
  float k2;
  float k3;
  float ratio_k3;

  explicit kl_term(objective::kl_estimator chosen)
      : k1(chosen == objective::kl_estimator::k1),
        k2(chosen == objective::kl_estimator::k2),
        k3(chosen == objective::kl_estimator::k3),
        ratio_k3(chosen == objective::kl_estimator::ratio_k3) {}

  template <class Real>
  CALIBRANT_INLINE with_slope<Real> operator()(Real d, Real log_ratio) const {
    with_slope<Real> remainder = exp_remainder(-d);
    with_slope<Real> ratio = objective::ratio_from(log_ratio);
    const Real weight = ratio_k3 * ratio.value;
    return {k1 * d + k2 * d * d / 2 + (k3 + weight) * remainder.value,
            k1 + (k2 + weight) * d - k3 * remainder.slope +
                (ratio_k3 * ratio.slope - weight) * remainder.value};
  }
};

/// Takes π_old / π_sampler to w, without a branch.
struct sampler_bounds {
  double floor;
  double cap;
  /// What a ratio beyond each bound becomes.
  double below;
  double above;

  static sampler_bounds unweighted() { return {1, 1, 1, 1}; }
  /// Those for a token's ratio, or for a rollout's.
  template <class Extent>
  static sampler_bounds of(const objective::loss_settings& set) {
    using enum_type = objective::sampler_weighting;
    const bool applies =
        (set.sampler_level == objective::sampler_scope::token) == std::is_same_v<Extent, per_token>;
    if (set.sampler_weight == enum_type::none || !applies) return unweighted();
    if (set.sampler_weight == enum_type::masked) return {set.sampler_floor, set.sampler_cap, 0, 0};
    return {set.sampler_floor, set.sampler_cap, set.sampler_floor, set.sampler_cap};
  }

  template <class Real>
  CALIBRANT_INLINE Real operator()(Real ratio) const {
    return math::select(
        ratio < math::narrow<Real>(floor), math::narrow<Real>(below),
        math::select(ratio > math::narrow<Real>(cap), math::narrow<Real>(above), ratio));
  }
};

/// What a token's loss needs to know of its rollout.
template <class Real>
struct loss_row {
  /// What each token counts for in the loss.
  Real share;
  /// w, where the advantage is negative and where it is not.
  Real weight_if_negative;
  Real weight;
  rollout_average<Real> average;
};

/// The sums from which a rollout's weights follow.
struct sampler_sums {
  using reads = columns<column::if_given<column::logprobs>, column::if_given<column::old_logprobs>,
                        column::if_given<column::sampler_logprobs>>;

  sampler_bounds by_token;

  template <class Real>
  CALIBRANT_INLINE summands<3> row_terms(Real logprob, Real given_old, Real given_sampler) const {
    const double old = math::value_or(given_old, logprob);
    const double sampler = math::value_or<double>(given_sampler, old);
    return {{old - sampler, sampler - logprob, by_token(math::exp(old - sampler))}};
  }
};

template <class Loss>
inline constexpr bool is_policy_loss = contains<name_of<column::logprobs>, reads_of<Loss>>;

template <class Batch>
using advantage_in =
    std::conditional_t<batch_has<Batch, column::advantage> &&
                           !batch_has<Batch, column::token_advantages>,
                       name_of<column::advantage>, name_of<column::token_advantages>>;

template <class Batch, class... Names>
list<std::conditional_t<std::is_same_v<Names, name_of<column::token_advantages>>,
                        advantage_in<Batch>, Names>...>
    with_advantage_of(list<Names...>);

template <class Loss, class Batch>
using loss_reads = decltype(with_advantage_of<Batch>(reads_of<Loss>{}));

template <class Loss, class Reads>
struct loss_term_sum {
  using reads = Reads;

  Loss loss;

  template <class... Columns>
  CALIBRANT_INLINE summands<1> row_terms(Columns... given) const {
    return {{static_cast<double>(loss.loss_term(given...))}};
  }
};

template <int N, class First, class... Rest>
CALIBRANT_INLINE auto& nth(First& first, [[maybe_unused]] Rest&... rest) {
  if constexpr (N == 0) {
    return first;
  } else {
    return nth<N - 1>(rest...);
  }
}

namespace of_loss {
/// No batch has this column. It stands in for the columns of terms that a loss does not get.
CALIBRANT_COLUMN(nothing, per_token, {});
}  // namespace of_loss

/// Reads is `loss_reads`. A loss that is not the policy's, such as a critic's, gets no terms.
template <class Loss, class Reads>
struct with_terms {
  template <const auto& Column>
  using term = optional_read<
      std::conditional_t<is_policy_loss<Loss>, name_of<Column>, name_of<of_loss::nothing>>>;
  using advantage = std::conditional_t<contains<name_of<column::advantage>, Reads>,
                                       term<column::advantage>, term<column::token_advantages>>;
  using reads = join<list<term<column::logprobs>, term<column::old_logprobs>, advantage,
                          term<column::sampler_logprobs>, term<column::ref_policy_logprobs>,
                          term<column::entropy>>,
                     Reads>;
  using term_notes = notes<note::if_given<column::ref_policy_logprobs, note::mean<"kl">>,
                           note::if_given<column::entropy, note::mean<"entropy">>,
                           note::if_given<column::sampler_logprobs, note::mean<"sampler_weight">>,
                           note::output<output::entropy_gradient>>;
  using reports =
      join<reports_of<Loss>, std::conditional_t<is_policy_loss<Loss>, term_notes, list<>>>;
  using same_tokens = same_tokens_of<Loss>;
  using logprob_columns =
      join<logprob_columns_of<Loss>,
           std::conditional_t<is_policy_loss<Loss>,
                              columns<column::logprobs, column::old_logprobs,
                                      column::sampler_logprobs, column::ref_policy_logprobs>,
                              list<>>>;
  static constexpr int own = Reads::size + reports_of<Loss>::size;

  Loss loss;
  sampler_bounds bounded;
  kl_term kl_of;
  double kl_weight;
  double entropy_bonus;
  bool continuous_actions;

  /// `rest` is the loss's own columns and notes, and then the notes of the terms.
  template <class Real, class... Rest>
  CALIBRANT_INLINE with_slope<Real> token_loss(loss_row<Real> row, Real logprob, Real given_old,
                                               Real gain, Real sampler, Real reference,
                                               Real entropy, Rest&&... rest) const {
    const Real old = math::value_or(given_old, logprob);
    const Real weight =
        math::select(gain < 0, row.weight_if_negative, row.weight) *
        math::select(math::is_missing(sampler), Real{1}, bounded(math::exp(old - sampler)));
    with_slope<Real> total = own_loss(row.average, indices<own>{}, rest...);
    weigh_outputs(weight, reports_of<Loss>{}, indices<reports_of<Loss>::size>{}, rest...);
    total = {weight * total.value, weight * total.slope};

    if constexpr (is_policy_loss<Loss>) {
      with_slope<Real> kl = kl_of(logprob - reference, logprob - old);
      const bool anchored = !math::is_missing(reference);
      const auto pull = static_cast<Real>(kl_weight);
      const auto bonus = static_cast<Real>(entropy_bonus);
      total = {math::select(anchored, total.value + pull * kl.value, total.value),
               math::select(anchored, total.slope + pull * kl.slope, total.slope)};
      total.value =
          math::select(math::is_missing(entropy), total.value, total.value - bonus * entropy);
      nth<own>(rest...) = math::select(anchored, kl.value, reference);
      nth<own + 1>(rest...) = entropy;
      nth<own + 2>(rest...) = weight;
      nth<own + 3>(rest...) = -bonus;
    }
    return total;
  }

  template <class Real, int... I, class... Rest>
  CALIBRANT_INLINE with_slope<Real> own_loss([[maybe_unused]] rollout_average<Real> average,
                                             index_list<I...> /*places*/, Rest&... rest) const {
    if constexpr (has_loss_term<Loss>) {
      return loss.token_loss(average, nth<I>(rest...)...);
    } else {
      return loss.token_loss(nth<I>(rest...)...);
    }
  }

  template <class Real, class... Notes, int... N, class... Rest>
  CALIBRANT_INLINE static void weigh_outputs([[maybe_unused]] Real weight, list<Notes...> /*notes*/,
                                             index_list<N...> /*places*/,
                                             [[maybe_unused]] Rest&... rest) {
    (weigh_output<Notes::kind>(weight, nth<Reads::size + N>(rest...)), ...);
  }

  template <note_kind Kind, class Real, class Value>
  CALIBRANT_INLINE static void weigh_output([[maybe_unused]] Real weight,
                                            [[maybe_unused]] Value& value) {
    if constexpr (Kind == note_kind::output) value *= weight;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
