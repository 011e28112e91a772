// A divergence as a sum over buckets, each a token or a set of tokens. No term is below 0 but for
// its own rounding, so a small divergence does not drown in the rounding of large terms that
// cancel. Logs are in base 2, and so divergences and pulls are in bits.
#pragma once

#include <calibrant/detail/logits/divergence_state.hpp>
#include <calibrant/detail/logits/reading.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// The gradient by a bucket's z is its pull, less p times the sum of all pulls.
template <class Real>
struct bucket {
  Real divergence;
  Real pull;
  Real p;
};

/// What the student's p and the teacher's q have in common, by the larger of the two.
template <class Math>
struct two_shares {
  using real = typename Math::real;

  /// log p − log q, which is NaN if both are 0.
  real lead;
  real larger;
  /// |lead|, but only up to where the ratio is 0, which avoids 0 · inf.
  real gap;
  /// The smaller over the larger.
  decayed<real> ratio;

  CALIBRANT_INLINE two_shares(real log_p, real log_q)
      : lead(log_p - log_q),
        larger(Math::larger_power(log_p, log_q)),
        gap(Math::at_most(lead, Math::underflow)),
        ratio(Math::decay(gap)) {}

  /// The share of the side that leads by this much.
  [[nodiscard]] CALIBRANT_INLINE real share(real by) const {
    return math::select(by > 0, larger, larger * ratio.power);
  }
};

/// Of KL(a ‖ b), the term is a log(a/b) − (a − b) log e.
struct kl_buckets {
  bool forward;

  template <class Math, class Real>
  CALIBRANT_INLINE bucket<Real> operator()(Math /*arithmetic*/, Real log_p, Real log_q) const {
    const two_shares<Math> s(log_p, log_q);
    const Real log_ratio = s.lead * math::select(forward, Real{-1}, Real{1});
    const Real a = s.share(log_ratio);
    const Real weighted = math::select(a > 0, a * log_ratio, Real{0});
    const Real excess =
        s.larger * static_cast<Real>(log2_e) * std::copysign(s.ratio.less_one, log_ratio);
    return {weighted - excess, math::select(forward, -excess, weighted), s.share(s.lead)};
  }
};

/// With m = βq + (1 − β)p, the term is βq log(q/m) + (1 − β)p log(p/m).
template <class Real>
struct jsd_buckets {
  Real of_teacher;
  Real of_student;
  /// Taylor's series of log(m/p) in log(q/p), from its second term. They are the cumulants of a
  /// coin.
  array<Real, 5> series;

  CALIBRANT_HOST_DEVICE explicit jsd_buckets(double beta)
      : of_teacher(static_cast<Real>(beta)), of_student(static_cast<Real>(1 - beta)), series{} {
    const double variance = beta * (1 - beta);
    const double skew = 1 - 2 * beta;
    const array<double, 5> cumulants{{1, skew, 1 - 6 * variance, skew * (1 - 12 * variance),
                                      1 - variance * (30 - 120 * variance)}};
    double factor = variance;
    unroll<5>([&](int k) {
      factor *= ln_2 / (k + 2);
      series[k] = static_cast<Real>(factor * cumulants[k]);
    });
  }

  template <class Math>
  CALIBRANT_INLINE bucket<Real> operator()(Math /*arithmetic*/, Real log_p, Real log_q) const {
    const two_shares<Math> s(log_p, log_q);
    const bool student_is_larger = s.lead > 0;
    const Real behind = math::select(student_is_larger, Real{0}, s.gap);
    const Real smaller = math::select(student_is_larger, of_teacher, of_student) * s.ratio.power;
    // m over the larger share. Near 1 it has too few digits for its log.
    const Real mixed = math::select(student_is_larger, of_student, of_teacher) + smaller;
    const Real near = -s.lead * polynomial(-s.lead, of_teacher, series[0], series[1], series[2],
                                           series[3], series[4]) -
                      behind;
    const Real log_mixed = math::select(s.gap < Real{0.5}, near, Math::log2(mixed));
    const Real p = s.share(s.lead);
    return {-s.larger * (mixed * log_mixed + smaller * s.gap),
            -of_student * (log_mixed + behind) * p, p};
  }
};

/// Either kind, for the few buckets that are worked out in double.
struct any_buckets {
  /// 0 is the forward KL, and 1 the reverse.
  double beta;

  [[nodiscard]] CALIBRANT_HOST_DEVICE bool mixes() const { return beta > 0 && beta < 1; }
  [[nodiscard]] CALIBRANT_HOST_DEVICE kl_buckets kl() const { return {beta == 0}; }
  /// From natural logs.
  CALIBRANT_HOST_DEVICE bucket<double> operator()(double log_p, double log_q) const {
    return mixes() ? jsd_buckets<double>(beta)(exact_math{}, log_p * log2_e, log_q * log2_e)
                   : kl()(exact_math{}, log_p * log2_e, log_q * log2_e);
  }
};

/// What the parts of a row add up.
struct bucket_sums {
  double divergence = 0;
  double pull = 0;
  softmax_state tail;

  CALIBRANT_HOST_DEVICE void add(const bucket<double>& more) {
    divergence += more.divergence;
    pull += more.pull;
  }
  CALIBRANT_HOST_DEVICE void merge(const bucket_sums& other) {
    add({other.divergence, other.pull, 0});
    tail.merge_sums(other.tail);
  }
};

CALIBRANT_HOST_DEVICE inline normalizer normalizer_of(const softmax_state& state) {
  return {state.peak, math::log(state.sum)};
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
