// Policies that give a token's loss, for `objective::aggregated`. token_map.hpp's laws apply.
// Law: the slope is the value's derivative by `column::logprobs`. A `note::output` is another
// slope.
#pragma once

#include <calibrant/concepts/policy.hpp>

namespace calibrant {

template <class Real>
struct with_slope {
  Real value;
  Real slope;
};

/// `with_slope<Real> token_loss(Real... columns)`: finite.
template <class Policy>
concept token_objective = std::is_trivially_copyable_v<Policy> &&
    std::same_as<detail::result_of<detail::member::token_loss, Policy, float>, with_slope<float>>;

}  // namespace calibrant
