// Adds a hint that leaves the best policy unchanged. Published (Ng, Harada and Russell, 1999).
#pragma once

#include <calibrant/concepts/token_map.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::calibrate {

///   r ← r + γ (1 − terminated) · next_potential − potential
struct potential_shaping {
  using reads = columns<column::potential, column::next_potential, column::terminated>;

  /// The discount γ. A pipeline whose estimator has another is an error.
  double gamma = 0.99;

  void validate() const { check_setting("potential_shaping::gamma", gamma, accepts::probability); }
  [[nodiscard]] double assumed_discount() const { return gamma; }

  template <class Real>
  CALIBRANT_INLINE Real calibrate_token(Real reward, Real now, Real next, Real terminated) const {
    const Real later = math::select(terminated != 0, Real{0}, static_cast<Real>(gamma) * next);
    return reward + (later - now);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::calibrate
