// Policies that map a turn. Turn and rollout columns arrive as `double`. A turn has the
// tokens `column::turn_begin` to `turn_end` − 1. Turns are in order, and do not overlap.
// Law: the result depends on that turn alone, and is finite or missing.
#pragma once

#include <calibrant/concepts/token_map.hpp>
#include <calibrant/detail/stages/turn_stages.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// A source of one reward a turn. It has
///   double turn_reward(columns...)
template <class Policy>
concept turn_source = detail::has_form<Policy, detail::member::turn_reward>;

/// A source that gives one reward to each token of a turn, and 0 to those between turns. It has
///   double span_reward(columns...)
template <class Policy>
concept span_source = detail::has_form<Policy, detail::member::span_reward>;

/// Gives a turn's advantage to each of its tokens, and 0 to those between turns. It has
///   double onto_span(double advantage, columns...)
template <class Policy>
concept span_broadcast = detail::has_form<Policy, detail::member::onto_span>;

/// Scales a change in progress by the safety so far, in `advantage::turns`. It has
///   double gate(double safety, double change)
/// whose result is finite.
template <class Policy>
concept safety_gate = std::is_trivially_copyable_v<Policy> && requires(const Policy policy) {
  { policy.gate(0.0, 0.0) } -> std::convertible_to<double>;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
