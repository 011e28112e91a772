// A teacher shares out a rollout's advantage among its tokens, but never changes its sign.
#pragma once

#include <calibrant/concepts/token_map.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

/// It stands in the place of `broadcast`. With δ as the teacher's log-prob less the student's:
///   A_t = A · (1 − λ + λ · clip(exp(sign(A) · δ_t), 1 − ε, 1 + ε))
/// Published (RLSD: Yang et al., arXiv 2604.03128), with the defaults of ms-swift. A token that the
/// teacher has not scored keeps A, which is our rule.
struct reweighted {
  using reads = columns<column::logprobs, column::teacher_logprobs>;
  using reports = notes<note::share<"clipped_tokens">>;
  using logprob_columns = columns<column::logprobs>;
  using same_tokens = reads;

  /// λ, the share of the advantage that the teacher reweights.
  double lambda = 0.5;
  /// ε, how far the teacher's weight may lie from 1.
  double clip = 0.2;

  void validate() const {
    check_setting("reweighted::lambda", lambda, accepts::probability);
    check_setting("reweighted::clip", clip, accepts::non_negative);
  }

  template <class Real>
  CALIBRANT_INLINE Real onto_token(Real advantage, Real student, Real teacher,
                                   bool& clipped) const {
    const Real lead = math::value_or(teacher - student, 0);
    const Real excess = math::exp(math::select(advantage < 0, -lead, lead)) - 1;
    const Real limit = math::narrow<Real>(clip);
    clipped = math::both(advantage != 0, math::abs(excess) > limit);
    return advantage * (1 + static_cast<Real>(lambda) * math::clamp(excess, -limit, limit));
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
