// Gives every unmasked token its rollout's advantage.
#pragma once

#include <calibrant/detail/engine/stage.hpp>

namespace calibrant {
namespace detail {

template <class Real>
struct broadcast_step : token_step {
  row_value<Real> advantage;

  CALIBRANT_INLINE void enter(index_t row) { advantage.enter(row); }
  CALIBRANT_INLINE step_result<Real> operator()(Real /*signal*/) const { return {advantage.value}; }
};

}  // namespace detail

namespace advantage {

struct broadcast {
  static constexpr detail::stage_traits traits{
      detail::role::finisher, detail::signal_kind::rollouts, detail::signal_kind::tokens};
  using reads = detail::list<>;
  using writes = detail::list<>;

  template <class Context>
  auto run(Context& /*work*/, detail::rollout_signal advantages) const {
    return then(detail::no_tokens{},
                detail::broadcast_step<typename Context::real>{{}, {advantages.values}});
  }
};

}  // namespace advantage
}  // namespace calibrant
