// Adds a hint that leaves the best policy unchanged. Published (Ng, Harada and Russell, 1999).
#pragma once

#include <calibrant/detail/engine/stage.hpp>

namespace calibrant {
namespace detail {

struct zero_if_missing : token_step {
  template <class Real>
  CALIBRANT_INLINE step_result<Real> operator()(Real reward) const {
    return {math::select(math::is_missing(reward), Real{0}, reward)};
  }
};

template <class Real>
struct shaping_step : token_step {
  using reads = columns<column::potential, column::next_potential, column::terminated>;

  Real gamma;

  CALIBRANT_INLINE step_result<Real> operator()(Real reward, Real now, Real next,
                                                Real terminated) const {
    return {reward + (math::select(terminated != 0, Real{0}, gamma * next) - now)};
  }
};

}  // namespace detail

namespace calibrate {

/// r ← r + γ(1 − `terminated`) · `next_potential` − `potential`. A missing reward counts as 0, so
/// that the terms still cancel along an episode. Use the estimator's γ.
struct potential_shaping {
  double gamma = 0.99;

  void validate() const { check_setting("potential_shaping::gamma", gamma, accepts::probability); }

  static constexpr detail::stage_traits traits{
      detail::role::calibrator, detail::signal_kind::tokens, detail::signal_kind::tokens};
  using reads = detail::shaping_step<float>::reads;
  using writes = detail::list<>;

  template <class Context>
  auto run(Context& /*work*/, const auto& rewards) const {
    using real = typename Context::real;
    return then(then(rewards, detail::zero_if_missing{}),
                detail::shaping_step<real>{{}, static_cast<real>(gamma)});
  }
};

}  // namespace calibrate
}  // namespace calibrant
