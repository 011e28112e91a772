// Trust a teacher as far as it is sure of the token. The factor is TRAC's; the formulas are ours.
#pragma once

#include <cmath>

#include <calibrant/concepts/token_map.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::calibrate {

/// Trusts a teacher only where it is all but certain. With H as the teacher's entropy:
///   c = exp(−H / entropy_scale)
/// Choose a scale between the teacher's usual entropy where it is right and where it is wrong.
struct sharp_confidence {
  static constexpr const char* name = "confidence";
  using reads = columns<column::teacher_entropy>;

  /// The entropy at which trust has fallen to 1/e.
  double entropy_scale = 0.1;

  void validate() const {
    check_setting("sharp_confidence::entropy_scale", entropy_scale, accepts::positive);
  }

  template <class Real>
  CALIBRANT_INLINE Real token_weight(Real entropy) const {
    return math::exp_of_minus(entropy * math::narrow<Real>(1 / entropy_scale));
  }
};

/// `sharp_confidence` at a scale of 1, where c is one over the number of tokens that the teacher
/// wavers between.
///   c = exp(−H)
struct confidence {
  static constexpr const char* name = "confidence";
  using reads = columns<column::teacher_entropy>;

  template <class Real>
  CALIBRANT_INLINE static Real token_weight(Real entropy) {
    return sharp_confidence{1}.token_weight(entropy);
  }
};

/// Trust that falls in a straight line with the teacher's entropy H.
///   c = clip(1 − H / log(vocabulary), 0, 1)
class linear_confidence {
 public:
  static constexpr const char* name = "confidence";
  using reads = columns<column::teacher_entropy>;

  /// Takes the size of the teacher's vocabulary.
  explicit linear_confidence(index_t vocabulary)
      : vocabulary_(static_cast<double>(vocabulary)), per_nat_(1 / std::log(vocabulary_)) {
    validate();
  }

  void validate() const {
    check_setting("linear_confidence's vocabulary", vocabulary_,
                  {.lowest = 2, .description = "2 or more"});
  }

  template <class Real>
  CALIBRANT_INLINE Real token_weight(Real entropy) const {
    return math::clamp(1 - entropy * static_cast<Real>(per_nat_), Real{0}, Real{1});
  }

 private:
  double vocabulary_;
  double per_nat_;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::calibrate
