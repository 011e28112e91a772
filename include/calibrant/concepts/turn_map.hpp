// Policies that map a turn. Turn and rollout columns arrive as `double`. A turn's span is its
// tokens, `column::turn_begin` to `turn_end` − 1; spans are in order, and do not overlap.
// Law: the result depends on that turn alone, and is finite or missing.
#pragma once

#include <calibrant/concepts/policy.hpp>

namespace calibrant {

/// `double turn_reward(columns...)`
template <class Policy>
concept turn_source = detail::gives<Policy, detail::member::turn_reward, double>;

/// `double span_reward(columns...)`: the reward of each token in the span. All others get 0.
template <class Policy>
concept span_source = detail::gives<Policy, detail::member::span_reward, double>;

/// `double onto_span(double advantage, columns...)`: the same for a turn's advantage.
template <class Policy>
concept span_broadcast =
    detail::gives<Policy, detail::member::onto_span, double, detail::list<double>>;

/// `double gate(double safety, double change)`, for `advantage::turns`: finite.
template <class Policy>
concept safety_gate = std::is_trivially_copyable_v<Policy> && requires(const Policy policy) {
  { policy.gate(0.0, 0.0) } -> std::convertible_to<double>;
};

}  // namespace calibrant
