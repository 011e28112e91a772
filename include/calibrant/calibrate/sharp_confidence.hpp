// Trust a teacher only where it is all but certain. The factor is TRAC's; this formula is ours.
#pragma once

#include <calibrant/concepts/token_map.hpp>

namespace calibrant::calibrate {

/// c = exp(−H / entropy_scale), where H is the teacher's entropy; a scale of 1 gives `confidence`.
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

}  // namespace calibrant::calibrate
