// Adds token rewards to a rollout-level advantage.
#pragma once

#include <calibrant/detail/engine/stage.hpp>
#include <calibrant/reward/given.hpp>

namespace calibrant {
namespace detail {

template <class Real>
struct reshape_step : token_step {
  row_value<Real> base;
  Real beta;

  CALIBRANT_INLINE void enter(index_t row) { base.enter(row); }
  CALIBRANT_INLINE step_result<Real> operator()(Real reward) const {
    return {base.value + beta * math::select(math::is_missing(reward), Real{0}, reward)};
  }
};

}  // namespace detail

namespace advantage {

struct reshaping {
  double beta = 0.1;
};

/// A_it = base(`column::reward`)_i + β · r_it. A token without a reward gets the base alone, and a
/// rollout without one keeps its token term. The sum is published (TRAC); β's default is ours.
template <class Base>
class reshaped {
  using base_stage = detail::stage_of<Base>;
  static_assert(base_stage::traits.part == detail::role::estimator &&
                    base_stage::traits.takes == detail::signal_kind::rollouts &&
                    base_stage::traits.gives == detail::signal_kind::rollouts,
                "calibrant: advantage::reshaped needs an estimator for whole rollouts, like grpo");

 public:
  explicit reshaped(const Base& base, const reshaping& settings = {})
      : base_(base), settings_(settings) {}

  void validate() const {
    detail::validate(base_);
    check_setting("reshaping::beta", settings_.beta, accepts::non_negative);
  }

  static constexpr detail::stage_traits traits{detail::role::estimator, detail::signal_kind::tokens,
                                               detail::signal_kind::tokens,
                                               base_stage::traits.needs_groups};
  using reads = detail::join<reward::outcome::reads, typename base_stage::reads>;
  using writes = detail::list<>;

  template <class Context, class Signal>
  auto run(Context& work, const Signal& token_rewards) const {
    using real = typename Context::real;
    const auto outcomes = detail::as_stage(reward::outcome{}).run(work, detail::no_signal{});
    const auto base = detail::as_stage(base_).run(work, outcomes);
    return then(token_rewards,
                detail::reshape_step<real>{{}, {base.values}, static_cast<real>(settings_.beta)});
  }

 private:
  Base base_;
  reshaping settings_;
};

}  // namespace advantage
}  // namespace calibrant
