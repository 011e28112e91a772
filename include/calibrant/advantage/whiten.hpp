// Standardises token values over the whole batch.
#pragma once

#include <calibrant/concepts/token_map.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

///   x ← (x − mean) / √(variance + ε)
/// Both are over the batch's unmasked tokens, and the variance has the divisor n − 1. A lone token
/// is left as it is, and counted in `unwhitened_tokens`. Published.
struct whiten {
  using plan_reports = notes<note::mean<"unwhitened_tokens">,
                             note::refusal<"whiten", "the variance overflows a double">>;

  /// What a token needs to know of the batch.
  struct plan {
    /// What is taken from each value.
    double mean = 0;
    /// What the rest is multiplied by.
    double scale = 1;
  };

  /// ε, which keeps the divisor above 0.
  double epsilon = 1e-8;

  void validate() const { check_setting("whiten::epsilon", epsilon, accepts::positive); }

  CALIBRANT_HOST_DEVICE plan batch_plan(const moments& batch, double& unwhitened,
                                        bool& overflows) const {
    overflows = !math::is_finite(batch.sample_variance());
    unwhitened = batch.count > 1 ? 0 : batch.count;
    return batch.count > 1 ? plan{batch.mean, 1 / math::sqrt(batch.sample_variance() + epsilon)}
                           : plan{};
  }
  template <class Real>
  CALIBRANT_INLINE static Real finish_token(Real value, const plan& standard) {
    return static_cast<Real>((value - standard.mean) * standard.scale);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
