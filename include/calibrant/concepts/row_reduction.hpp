// Policies that reduce a row to one reward. One function gives each unmasked token's `summands`,
// and
//   double row_reward(summands<N> sums, double count, row columns...)
// makes the reward. Its columns are `using row_reads = columns<...>`, and it takes the notes.
// Law: the terms depend on their token alone. They are added in double, in no promised order.
#pragma once

#include <calibrant/concepts/token_map.hpp>
#include <calibrant/detail/stages/row_stages.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// Makes one reward from a row's tokens, or its reference's. Beside `row_reward` it has
///   summands<N> row_terms(Real... columns)
/// The reward is finite or missing, and the count may be 0.
template <class Policy>
concept row_source = detail::finishes_row<Policy, detail::member::row_terms>;

/// Makes one reward from the token rewards of all rows of an episode. Beside `row_reward` it has
///   summands<N> reward_terms(Real reward, Real... columns)
/// The result is finite. A rollout with no token reward is missing. So is one that lacks any,
/// unless the policy has `static constexpr bool skips_missing = true`, as a mean does.
template <class Policy>
concept token_reducer = detail::finishes_row<Policy, detail::member::reward_terms, float>;

/// The same as a `token_reducer`, for turns. It has
///   summands<N> turn_terms(double reward, columns...)
template <class Policy>
concept turn_reducer = detail::finishes_row<Policy, detail::member::turn_terms, double>;

}  // namespace calibrant::inline CALIBRANT_RELEASE
