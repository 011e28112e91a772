// The kernels for the gradient of g·logprob + h·entropy with respect to the logits:
//   (g·1[v = y] − p_v·(g + h·(log p_v + H))) / temperature
// With a support, g's part takes the p of the softmax over the support alone.
#pragma once

#include <calibrant/detail/logits/lists.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// What a row's slices share, worked out once and in double.
struct row_gradient {
  gradient_line line;
  /// The sampled token's own gradient, where 1 − p would cancel in float.
  float at_token;
  index_t token;
  bool masked;
};

/// A gradient that is not finite flows through, so that a loss scaler can skip the step. Any NaN is
/// replaced by the standard NaN, since some others round to a finite bfloat16.
template <class Real>
CALIBRANT_HOST_DEVICE double incoming_gradient(const strided<const Real>& given, index_t row) {
  return given.data == nullptr ? 0 : math::value_or<double>(given[row], math::missing());
}

template <class Real>
struct row_slopes {
  strided<const softmax_state> states;
  strided<const Real> of_logprobs;
  strided<const Real> of_entropy;
  logit_reading reading;

  /// The gradient by the sampled token's logit, or by that of another token in the support.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double slope(index_t row, bool sampled, double z) const {
    softmax_state state = states[row];
    const double of_logprob = sampled ? -std::expm1(state.logprob())
                              : z > -math::infinity()
                                  ? -math::exp(z - log_add(state.chosen, state.support))
                                  : 0;
    state.support = math::missing();
    const double log_p = sampled ? state.logprob() : z - state.peak - math::log(state.sum);
    const double p = math::exp(log_p);
    return reading[row].slope_at(z) *
           (incoming_gradient(of_logprobs, row) * of_logprob -
            incoming_gradient(of_entropy, row) * (p > 0 ? p * (log_p + state.entropy()) : 0));
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double listed(index_t row, listed_token token,
                                                    double z) const {
    return slope(row, token.id == states[row].token, z);
  }
};

template <class Token, class Real>
struct plan_gradient : row_slopes<Real> {
  strided<const Token> tokens;
  strided<const Real> thresholds;
  bool supported;
  row_gradient* plans;
  check known_token;
  completeness check_complete;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const softmax_state state = this->states[row];
    const vocabulary_part& part = this->reading.part;
    const row_reading read = this->reading[row];
    check_complete(row, state);
    plans[row] = {{0, 0, 0}, 0, -1, true};
    if (state.masked) return;
    const auto token = static_cast<index_t>(tokens[row]);
    if (!part.knows(token)) return known_token.report(row, 0, cause::out_of_range);
    if (state.temperature != 0) {
      if (token != state.token) check_complete.same_token.report(row);
      if (!read.stamped(state) || supported == math::is_missing(state.support))
        check_complete.same_settings.report(row);
    }

    const double g = incoming_gradient(this->of_logprobs, row) * read.slope();
    const double h = incoming_gradient(this->of_entropy, row) * read.slope();
    const double constant = (h * state.weighted / state.sum - (supported ? 0 : g)) / state.sum;
    row_gradient plan{{read.capped_at(state.peak), static_cast<float>(constant),
                       static_cast<float>(-h / read.temperature() / state.sum)},
                      static_cast<float>(this->slope(row, true, state.chosen)),
                      token - part.first,
                      false};
    if (thresholds.data != nullptr) {
      plan.line.least_supported = read.least_within(thresholds[row]);
      // The peak is in the support if any token but the sampled one is.
      const double share =
          math::exp(math::min(state.peak - log_add(state.chosen, state.support), 0.0));
      plan.line.supported_constant = static_cast<float>(constant - g * share);
    }
    plans[row] = plan;
  }
};

template <class T>
struct differentiate_slice {
  logit_rows<const T> logits;
  logit_rows<T> gradient;
  logit_reading reading;
  const row_gradient* plans;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t task) const {
    const index_t row = task / logits.slices();
    const index_t which = task % logits.slices();
    const row_gradient plan = plans[row];
    const logit_slice<T> target = gradient.slice(row, which);
    if (plan.masked) return clear_logits(team, target);

    const row_reading read = reading[row];
    differentiate_logits(team, gradient_term{plan.line, read.scale}, target,
                         capped_slice<T>{logits.slice(row, which), read.cap});
    const index_t token = plan.token - which * logits.slice_length;
    team.once([&] {
      if (token >= 0 && token < target.length) target[token] = T(plan.at_token);
    });
  }
};

template <class T>
void fill_gradient(auto& work, index_t rows, logit_rows<const T> logits, logit_rows<T> gradient,
                   const logit_reading& reading, const row_gradient* plans) {
  work.for_each_team(rows * logits.slices(),
                     differentiate_slice<T>{logits, gradient, reading, plans},
                     math::min(logits.length, logits.slice_length));
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
