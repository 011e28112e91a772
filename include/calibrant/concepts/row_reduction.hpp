// Policies that reduce a row to one reward. One function gives each unmasked token's `summands`,
// and
//   double row_reward(summands<N> sums, double count, row columns...)
// makes the reward. Its columns are `using row_reads = columns<...>`, and it takes the notes.
// Law: the terms depend on their token alone. They are added in double, in no promised order.
#pragma once

#include <calibrant/concepts/policy.hpp>

namespace calibrant {

namespace detail {

template <class Result>
inline constexpr int summand_count = 0;
template <int Count>
inline constexpr int summand_count<summands<Count>> = Count;

template <class Policy, class Terms>
concept finishes_row =
    (summand_count<Terms> > 0) && gives<Policy, member::row_reward, double, list<Terms, double>>;

}  // namespace detail

/// `summands<N> row_terms(Real... columns)`, over the tokens or the reference's tokens. The reward
/// is finite or missing, and the count may be 0.
template <class Policy>
concept row_source =
    detail::finishes_row<Policy, detail::result_of<detail::member::row_terms, Policy, float>>;

/// `summands<N> reward_terms(Real reward, Real... columns)`, over the token rewards that are not
/// missing, in all rows of an episode. The reward is finite; a rollout with none is missing.
template <class Policy>
concept token_reducer = detail::finishes_row<
    Policy, detail::result_of<detail::member::reward_terms, Policy, float, detail::list<float>>>;

/// `summands<N> turn_terms(double reward, columns...)`: the same for turns.
template <class Policy>
concept turn_reducer = detail::finishes_row<
    Policy, detail::result_of<detail::member::turn_terms, Policy, double, detail::list<double>>>;

}  // namespace calibrant
