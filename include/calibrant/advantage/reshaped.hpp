// Adds any signal to a rollout-level advantage.
#pragma once

#include <calibrant/detail/stages/sequence.hpp>
#include <calibrant/reward/given.hpp>

namespace calibrant {
namespace detail {

/// base + β · signal, for a rollout or a turn.
struct reshape_value {
  const double* base;
  double beta;
  const double* values;

  CALIBRANT_HOST_DEVICE double operator()(const site& at) const {
    return base[at.of.row] + beta * math::value_or(values[at.slot], 0);
  }
  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    return (*this)(site{{row, 0, 0, 0}, 0, row});
  }
};

template <class Real>
struct reshape_step : token_step {
  static constexpr bool reads_row = true;

  reshape_value rows;
  Real base = 0;
  Real beta = 0;

  CALIBRANT_INLINE void enter(index_t row) {
    const bool missing = math::is_missing(rows.base[row]);
    base = static_cast<Real>(missing ? 0 : rows.base[row]);
    beta = static_cast<Real>(missing ? 0 : rows.beta);
  }
  template <class At, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real reward, const Inputs& /*inputs*/, Sink& sink) const {
    return base + beta * signal_or(sink, reward, 0);
  }
};

}  // namespace detail

namespace advantage {

/// The settings of `reshaped`.
struct reshaping {
  /// β, the signal's weight beside the base's advantage.
  double beta = 0.1;
};

///   A = base advantage + β r
/// The signal r is by token, turn or rollout, or is an interval's midpoint. Base is an estimator
/// for `column::reward`, or a whole pipeline; a filter just before `reshaped` judges the base's
/// rewards. Where r is missing the base stands alone, and a rollout without a base reward is
/// missing. The sum is published (TRAC); β's default is ours.
template <class Base>
class reshaped {
  using base = detail::sequence_for<Base>;
  static constexpr bool sound = detail::require_sound<base::whole.fault>();
  static_assert(!sound ||
                    (base::whole.estimates && base::whole.gives == detail::signal_kind::rollouts),
                "calibrant: advantage::reshaped needs an estimator for whole rollouts, like grpo");

 public:
  /// Takes the base.
  explicit reshaped(const Base& estimator, const reshaping& settings = {})
      : base_(detail::sequence_of(estimator)), settings_(settings) {}

  void validate() const { check_setting("reshaping::beta", settings_.beta, accepts::non_negative); }

  static constexpr detail::stage_traits traits{detail::role::estimator, detail::signal_kind::tokens,
                                               detail::signal_kind::none, base::whole.needs_groups,
                                               detail::also_takes::any_signal};
  using reads = typename base::reads;
  using writes = typename base::writes;

  template <class Context, class Signal, class Filter = detail::no_stage>
  auto run(Context& work, const Signal& rewards, const Filter& filter = {}) const {
    const double* const advantages = base_.template run<detail::nesting::base>(work, filter).values;
    detail::reshape_value rows{advantages, settings_.beta, nullptr};
    if constexpr (detail::kind_of<Signal> == detail::signal_kind::tokens) {
      return then(rewards, detail::reshape_step<typename Context::real>{{}, rows});
    } else if constexpr (detail::kind_of<Signal> == detail::signal_kind::turns) {
      rows.values = rewards.values;
      return Signal{rewards.slots, map_turns(work, rewards.slots, rows)};
    } else {
      rows.values = midpoints(work, rewards);
      return detail::by_rollout<double>{map_rollouts(work, rows)};
    }
  }

 private:
  base base_;
  reshaping settings_;
};

}  // namespace advantage
}  // namespace calibrant
