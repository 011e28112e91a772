// Policies that map a token. Real is float or double, and token and rollout columns both arrive in
// it. Stages of this shape fuse into one pass.
// Laws: the result depends on that token alone, and the two precisions agree. The function may be
// called with anything for a masked or missing token, and that result is dropped.
#pragma once

#include <calibrant/detail/stages/token_stages.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace column {

/// A token column at the row's next unmasked token. After the last it is the rollout column End, if
/// the batch has that; else, and after an episode's end, it is 0. It costs a pass of its own.
template <const auto& Column, const auto&... End>
inline constexpr detail::keyword<
    detail::special_read<detail::name_of<Column>, detail::reading::next, detail::name_of<End>...>>
    next{};

/// A token column at the row's last unmasked token, as a rollout column. It is missing if an
/// episode ends there, or if the batch lacks the column.
template <const auto& Column>
inline constexpr detail::keyword<detail::last_read<detail::name_of<Column>>> last{};

}  // namespace column

/// A source of one reward a token, which is finite or missing. It has
///   Real token_reward(Real... columns)
template <class Policy>
concept token_source = detail::has_form<Policy, detail::member::token_reward>;

/// Corrects each token's reward to a finite one. It has
///   Real calibrate_token(Real reward, Real... columns)
template <class Policy>
concept token_calibrator = detail::has_form<Policy, detail::member::calibrate_token>;

/// A `reliability_factor` with one weight for each token. It has
///   Real token_weight(Real... columns)
template <class Policy>
concept token_factor = detail::has_form<Policy, detail::member::token_weight>;

/// Gives each token its part of its rollout's advantage. It has
///   Real onto_token(Real advantage, Real... columns)
template <class Policy>
concept token_broadcast = detail::has_form<Policy, detail::member::onto_token>;

/// Changes each token's advantage, after the estimator. It has
///   Real finish_token(Real advantage, Real... columns)
template <class Policy>
concept token_finisher = detail::has_form<Policy, detail::member::finish_token>;

}  // namespace calibrant::inline CALIBRANT_RELEASE
