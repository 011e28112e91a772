// The kernels for the gradient of g·logprob + h·entropy with respect to the logits:
//   (g·1[v = y] − p_v·(g + h·(log p_v + H))) / temperature
#pragma once

#include <calibrant/detail/logits/forward.hpp>

namespace calibrant::detail {

/// What a row's slices share, worked out once and in double.
struct row_gradient {
  gradient_line line;
  /// The sampled token's own gradient, where 1 − p would cancel in float.
  float at_token;
  index_t token;
  bool masked;
};

template <class Token, class Real>
struct plan_gradient {
  by_row<const softmax_state> states;
  by_row<const Token> tokens;
  by_row<const Real> of_logprobs;
  by_row<const Real> of_entropy;
  vocabulary_part part;
  double temperature;
  row_gradient* plans;
  check known_token;
  completeness check_complete;

  /// One that is not finite flows through, so that a loss scaler can skip the step. A NaN becomes
  /// the usual one, since others can round to a finite bfloat16.
  CALIBRANT_HOST_DEVICE static double upstream(const by_row<const Real>& given, index_t row) {
    return given.data == nullptr ? 0 : math::value_or<double>(given[row], math::missing());
  }

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const softmax_state state = states[row];
    check_complete(row, state);
    plans[row] = {{0, 0, 0}, 0, -1, true};
    if (state.masked) return;
    const auto token = static_cast<index_t>(tokens[row]);
    if (!part.knows(token)) return known_token.report(row, 0, cause::out_of_range);
    if (state.temperature != 0) {
      if (token != state.token) check_complete.same_token.report(row);
      if (static_cast<float>(temperature) != state.temperature)
        check_complete.same_temperature.report(row);
    }

    const double g = upstream(of_logprobs, row) / temperature;
    const double h = upstream(of_entropy, row) / temperature;
    const double p = math::exp(state.logprob());
    const double entropy_term = p > 0 ? p * (state.logprob() + state.entropy()) : 0;
    plans[row] = {{static_cast<float>(state.peak * temperature),
                   static_cast<float>((h * state.weighted / state.sum - g) / state.sum),
                   static_cast<float>(-h / temperature / state.sum)},
                  static_cast<float>(-g * std::expm1(state.logprob()) - h * entropy_term),
                  token - part.first,
                  false};
  }
};

template <class T>
struct differentiate_slice {
  logit_rows<const T> logits;
  logit_rows<T> gradient;
  softmax_scale scale;
  const row_gradient* plans;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t task) const {
    const index_t row = task / logits.slices();
    const index_t which = task % logits.slices();
    const row_gradient plan = plans[row];
    const logit_slice<T> target = gradient.slice(row, which);
    if (plan.masked) return clear_logits(team, target);

    differentiate_logits(team, logits.slice(row, which), target, plan.line, scale);
    const index_t token = plan.token - which * logits.slice_length;
    team.once([&] {
      if (token >= 0 && token < target.length) target[token] = T(plan.at_token);
    });
  }
};

}  // namespace calibrant::detail
