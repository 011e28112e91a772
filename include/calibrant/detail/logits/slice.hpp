// What the logits engines hand to a team: a run of one row, and the numbers to apply to it.
#pragma once

#include <calibrant/core/half.hpp>
#include <calibrant/detail/logits/functions.hpp>
#include <calibrant/detail/logits/softmax_state.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

inline constexpr double log2_e = 1.4426950408889634;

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

/// Takes a logit x to limit · tanh(gain · x), unless the limit is 0.
struct logit_cap {
  float limit = 0;
  float gain = 0;

  [[nodiscard]] CALIBRANT_INLINE bool applies() const { return limit > 0; }
  CALIBRANT_INLINE float operator()(float logit) const {
    return applies() ? limit * hyperbolic_tangent(gain * logit) : logit;
  }
  /// Its derivative, from its value.
  [[nodiscard]] CALIBRANT_INLINE float slope(float capped) const {
    return applies() ? (limit - capped) * (limit + capped) * (gain / limit) : 1;
  }
};

/// What a team's `sum_logits` and `map_logits` read. Their function takes one capped logit from
/// each slice, and must take -inf for an entry that is not there.
///   sum_logits(team, function, slices...)            adds up its `logit_terms`
///   map_logits(team, function, gradient, slices...)  stores it, times the first cap's slope
template <class T>
struct capped_slice {
  logit_slice<const T> logits;
  logit_cap cap;
  index_t left_out = -1;

  CALIBRANT_INLINE float operator[](index_t i) const {
    return i == left_out ? -math::infinity<float>() : cap(static_cast<float>(logits[i]));
  }
};

template <class Real>
using logit_terms = array<Real, 3>;

/// Turns d = logit − maximum into e^(d / temperature) = 2^(d · to_exponent). The maximum comes off
/// before any scaling, so that large logits lose no digits.
struct softmax_scale {
  double temperature;
  float to_exponent;
  /// Where the exponent is -127, and the exponential is taken as 0.
  float least_distance;

  explicit softmax_scale(double tau)
      : temperature(tau),
        to_exponent(static_cast<float>(log2_e / tau)),
        least_distance(static_cast<float>(-127 * tau / log2_e)) {}

  /// From Σ e and Σ d·e, over logits other than the sampled one.
  [[nodiscard]] CALIBRANT_HOST_DEVICE softmax_state state(float maximum, double sum,
                                                          double weighted) const {
    softmax_state part{maximum / temperature, sum, weighted / temperature};
    part.others = sum;
    return part;
  }
};

/// Away from the sampled token, a logit's gradient is e · (constant + slope · d).
struct gradient_line {
  float maximum;
  float constant;
  float slope;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
