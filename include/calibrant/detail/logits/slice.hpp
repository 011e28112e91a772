// What the logits engines hand to a team: a run of one row, and the numbers to apply to it.
#pragma once

#include <calibrant/core/half.hpp>
#include <calibrant/detail/logits/functions.hpp>
#include <calibrant/detail/logits/softmax_state.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Kernels start their maximum here, not at -inf. Then a logit of -inf needs no special case, a
/// sum of 0 means that all were -inf, and a sum of NaN means that one was NaN or +inf.
inline constexpr float lowest_logit = -0x1.fffffep127F;

template <class T>
struct logit_slice {
  T* data;
  index_t length;
  index_t stride;

  CALIBRANT_HOST_DEVICE T& operator[](index_t i) const { return data[i * stride]; }

  /// Up to `most` entries from `first` on.
  [[nodiscard]] CALIBRANT_HOST_DEVICE logit_slice part(index_t first, index_t most) const {
    return {data + first * stride, math::min(most, length - first), stride};
  }
};

/// Takes a logit x to tanh(gain · x), unless the gain is 0.
struct logit_cap {
  float gain = 0;

  [[nodiscard]] CALIBRANT_INLINE bool applies() const { return gain > 0; }
  CALIBRANT_INLINE float operator()(float logit) const {
    return applies() ? hyperbolic_tangent(gain * logit) : logit;
  }
  /// A GPU's tanh(x) = 1 − 2 / (1 + e^2x) is right only absolutely, to 3e-7 / gain of a logit. So
  /// it takes that form only for a cap as narrow as models have.
  [[nodiscard]] CALIBRANT_INLINE bool is_narrow() const { return gain >= 1.0F / 64; }
  [[nodiscard]] CALIBRANT_INLINE double absolute_error() const { return is_narrow() ? 3e-7 : 0; }
  /// The derivative of tanh, from its value.
  CALIBRANT_INLINE static float slope(float capped) { return 1 - capped * capped; }
};

/// What a team reads. A function takes the team's `Math` and one capped logit from each slice,
/// which is -inf for an entry that is left out or not there.
///   summarize_logits(team, slice, scale, least_supported)  its `softmax_state`, whose sum is NaN
///                                                          if a logit is NaN or +inf
///   sum_logits(team, function, slices...)                  adds up the function's `terms`
///   map_logits(team, function, gradient, slices...)        stores it, times the first cap's slope
///   differentiate_logits(team, term, gradient, slice)      the same for a `gradient_term`
template <class T>
struct capped_slice {
  logit_slice<const T> logits;
  logit_cap cap;
  index_t left_out = -1;
};

/// Turns d = logit − maximum into e^(d / temperature) = 2^(d · to_exponent). The maximum comes off
/// before any scaling, so that large logits lose no digits.
struct softmax_scale {
  double temperature;
  float to_exponent;
  /// Where the exponent is -127, and the exponential is taken as 0.
  float least_distance;

  CALIBRANT_HOST_DEVICE explicit softmax_scale(double tau)
      : temperature(tau),
        to_exponent(static_cast<float>(log2_e / tau)),
        least_distance(static_cast<float>(-127 * tau / log2_e)) {}

  /// From Σ e, Σ d·e, and Σ e over the support, of logits other than the sampled one. A missing
  /// `least_supported` means that there is no support.
  [[nodiscard]] CALIBRANT_HOST_DEVICE softmax_state state(
      float maximum, array<double, 3> sums, float least_supported = math::missing<float>()) const {
    softmax_state part{maximum / temperature, sums[0], sums[1] / temperature};
    part.others = part.sum;
    if (!math::is_missing(least_supported)) part.support = part.peak + math::log(sums[2]);
    return part;
  }

  /// The e and the d of a logit that is not NaN, and not above the maximum.
  template <class Math>
  [[nodiscard]] CALIBRANT_INLINE array<float, 2> term(float logit, float maximum) const {
    const float gap = Math::at_most(maximum - logit, least_distance);
    return {{Math::decay(gap * to_exponent).power, -gap}};
  }
};

/// Away from the sampled token, a logit's gradient is e · (constant + slope · d).
struct gradient_line {
  float maximum;
  float constant;
  float slope;
  /// From this capped logit on, the line has another constant.
  float least_supported = math::infinity<float>();
  float supported_constant = 0;
};

struct gradient_term {
  gradient_line line;
  softmax_scale scale;

  template <class Math>
  CALIBRANT_INLINE float operator()(Math /*arithmetic*/, float logit) const {
    const array<float, 2> term = scale.term<Math>(logit, line.maximum);
    const float constant =
        math::select(logit >= line.least_supported, line.supported_constant, line.constant);
    return term[0] * (constant + line.slope * term[1]);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
