// A divergence as a sum over buckets, each a token or a set of tokens. Every term is 0 or above, so
// a small divergence does not drown in the rounding of large terms that cancel.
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
template <class Real>
struct two_shares {
  bool student_is_larger;
  Real larger;
  /// gap = |log p − log q|, ratio = e^−gap and drop = ratio − 1. `finite_gap` avoids 0 · inf.
  Real gap;
  Real finite_gap;
  Real ratio;
  Real drop;
  Real p;

  CALIBRANT_INLINE two_shares(Real log_p, Real log_q)
      : student_is_larger(log_p > log_q),
        larger(probability_of(math::max(log_p, log_q))),
        gap(math::select(larger > 0, math::abs(log_p - log_q), Real{0})),
        finite_gap(math::min(gap, Real{1000})),
        ratio(probability_of(-gap)),
        drop(power_less_one(gap, ratio)),
        p(math::select(student_is_larger, larger, larger * ratio)) {}
};

/// Of KL(a ‖ b), the term is a log(a/b) − a + b.
struct kl_buckets {
  bool forward;

  template <class Real>
  CALIBRANT_INLINE bucket<Real> operator()(Real log_p, Real log_q) const {
    const two_shares<Real> s(log_p, log_q);
    const Real term = math::select(s.student_is_larger != forward, s.gap + s.drop,
                                   -s.drop - s.ratio * s.finite_gap);
    const Real forward_pull = s.larger * math::select(s.student_is_larger, -s.drop, s.drop);
    const Real reverse_pull = s.p * math::select(s.student_is_larger, s.gap, -s.finite_gap);
    return {s.larger * math::max(term, Real{0}), math::select(forward, forward_pull, reverse_pull),
            s.p};
  }
};

/// With m = βq + (1 − β)p, the term is βq log(q/m) + (1 − β)p log(p/m).
struct jsd_buckets {
  double of_teacher;
  double of_student;

  template <class Real>
  CALIBRANT_INLINE bucket<Real> operator()(Real log_p, Real log_q) const {
    const two_shares<Real> s(log_p, log_q);
    const auto teacher = static_cast<Real>(of_teacher);
    const auto student = static_cast<Real>(of_student);
    const Real of_smaller = math::select(s.student_is_larger, teacher, student);
    const Real mixed = math::select(s.student_is_larger, student, teacher) + of_smaller * s.ratio;
    const Real log_mixed = log_of_share(mixed, of_smaller * s.drop);
    const Real term = -mixed * log_mixed - of_smaller * s.ratio * s.finite_gap;
    const Real log_p_over_m = math::select(s.student_is_larger, Real{0}, -s.finite_gap) - log_mixed;
    return {s.larger * math::max(term, Real{0}), student * s.p * log_p_over_m, s.p};
  }
};

/// Either kind, for the few buckets that are worked out in double.
struct any_buckets {
  /// 0 is the forward KL, and 1 the reverse.
  double beta;

  [[nodiscard]] CALIBRANT_HOST_DEVICE bool mixes() const { return beta > 0 && beta < 1; }
  [[nodiscard]] CALIBRANT_HOST_DEVICE kl_buckets kl() const { return {beta == 0}; }
  [[nodiscard]] CALIBRANT_HOST_DEVICE jsd_buckets jsd() const { return {beta, 1 - beta}; }
  CALIBRANT_HOST_DEVICE bucket<double> operator()(double log_p, double log_q) const {
    return mixes() ? jsd()(log_p, log_q) : kl()(log_p, log_q);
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
