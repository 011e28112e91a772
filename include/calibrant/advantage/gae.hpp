// Estimators that look ahead along a row. Masked tokens are skipped, and use up no discount step.
// Both take token rewards, or a rollout's reward, which they pay at its last unmasked token.
#pragma once

#include <type_traits>

#include <calibrant/detail/engine/scan.hpp>
#include <calibrant/detail/engine/stage.hpp>

namespace calibrant {
namespace detail {

/// With C_t = γ(V_t + λA_t), GAE is one affine scan:
///   A_t = r_t − V_t + C_next        C_t = γλ(r_t + C_next) + γ(1 − λ)V_t
/// It runs in double, because A is a difference of terms the size of V.
/// At the end of an episode within a row, C_next is replaced by γV_next, or 0 if it terminated.
/// Ends lists those of `terminated`, `truncated` and `next_values` that the batch has.
template <class Signal, class Real, bool HasValues, class Ends>
struct gae_body : consuming_body<Signal, Real, HasValues ? 2 : 1> {
  using own_reads = std::conditional_t<HasValues, columns<column::values>, list<>>;
  using reads = join<typename Signal::reads, own_reads, Ends>;
  static constexpr bool restarts = Ends::size > 0;

  double gamma;
  double lambda;
  row_value<double> final_reward;
  row_value<double> bootstrap;
  /// 0 for a rollout whose reward is missing: it gets no advantage, and its values as returns.
  double weight = 1;

  CALIBRANT_INLINE void enter(index_t row) {
    this->signal.enter(row);
    final_reward.enter(row);
    bootstrap.enter(row);
    weight = math::is_missing(final_reward.value) ? 0 : 1;
  }

  [[nodiscard]] CALIBRANT_INLINE double decay() const { return gamma * lambda; }

  [[nodiscard]] CALIBRANT_INLINE double last_carry() const {
    return weight == 0 ? 0 : final_reward.value + gamma * bootstrap.value;
  }

  template <class Inputs, class Sink>
  CALIBRANT_INLINE void operator()(const Inputs& inputs, Sink& sink) const {
    const Real given = this->value_of(inputs, sink);
    double reward = math::select(math::is_missing(given), Real{0}, given);
    if constexpr (restarts) reward += gamma * value_past_end(inputs, sink);
    if constexpr (HasValues) {
      check_inputs<own_reads, Signal::reads::size>(inputs, sink);
      const double value = inputs[Signal::reads::size];
      // Only a rollout's reward, which comes with no token signal, can leave a row without weight.
      const double used = Signal::length > 0 ? value : weight * value;
      sink.pass_left(gamma * lambda * reward + gamma * (1 - lambda) * used);
      sink.write(0, reward - used);
      sink.write(1, value);
    } else {
      sink.pass_left(gamma * reward);
      sink.write(0, reward);
    }
  }

 private:
  /// 0 if the batch lacks the column.
  template <const auto& Column, class Inputs, class Sink>
  CALIBRANT_INLINE static Real read(const Inputs& inputs, Sink& sink, bool applies = true) {
    constexpr int within = position_in<name_of<Column>, Ends>;
    if constexpr (within < 0) {
      return 0;
    } else {
      constexpr int at = reads::size - Ends::size + within;
      check_inputs<columns<Column>, at>(inputs, sink, applies);
      return math::select(applies, inputs[at], Real{0});
    }
  }

  template <class Inputs, class Sink>
  CALIBRANT_INLINE static Real value_past_end(const Inputs& inputs, Sink& sink) {
    const bool terminated = read<column::terminated>(inputs, sink) != 0;
    const bool truncated = read<column::truncated>(inputs, sink) != 0;
    sink.restart(math::either(terminated, truncated));
    return read<column::next_values>(inputs, sink, math::both(truncated, !terminated));
  }
};

template <bool HasValues, class Context, class Signal>
stored_tokens look_ahead(Context& work, const Signal& rewards, double gamma, double lambda,
                         const double* final_rewards = nullptr) {
  if constexpr (std::is_same_v<Signal, rollout_signal>) {
    static_assert(columns_present<Context, column::terminated, column::truncated>::size == 0,
                  "calibrant: rows with several episodes need token rewards, not one a rollout");
    return look_ahead<HasValues>(work, no_tokens{}, gamma, lambda, rewards.values);
  } else {
    constexpr bool truncates = Context::template has<name_of<column::truncated>>;
    static_assert(!HasValues || !truncates || Context::template has<name_of<column::next_values>>,
                  "calibrant: GAE needs the column `next_values` beside `truncated`");
    using ends = std::conditional_t<
        truncates,
        columns_present<Context, column::terminated, column::truncated, column::next_values>,
        columns_present<Context, column::terminated>>;
    using body_type = gae_body<Signal, typename Context::real, HasValues, ends>;
    const body_type body{typename body_type::signal_body(rewards),
                         gamma,
                         lambda,
                         {final_rewards},
                         {optional_rollout_column<name_of<column::bootstrap_value>>(work)}};
    output_streams<body_type> outputs{{as_stream(work.main_output())}};
    if constexpr (HasValues) outputs[1] = work.template optional_stream<name_of<output::returns>>();
    rewards.add_diagnostics(work, scan_tokens(work, body, outputs));
    return {};
  }
}

}  // namespace detail

namespace advantage {

/// δ_t = r_t + γV_next − V_t and A_t = δ_t + γλA_next. After a row's last token V is
/// `column::bootstrap_value`, or 0. Within a row, an episode ends where `column::terminated` is
/// set, with V = 0, or `truncated`, with V from `next_values`. Published (Schulman et al., arXiv
/// 1506.02438).
struct gae {
  double gamma = 1;
  double lambda = 1;

  void validate() const {
    check_setting("gae::gamma", gamma, accepts::probability);
    check_setting("gae::lambda", lambda, accepts::probability);
  }

  static constexpr detail::stage_traits traits{detail::role::estimator, detail::signal_kind::either,
                                               detail::signal_kind::tokens};
  using reads = columns<column::values>;
  using writes = columns<output::returns>;

  detail::stored_tokens run(auto& work, const auto& rewards) const {
    return detail::look_ahead<true>(work, rewards, gamma, lambda);
  }
};

/// R_t = r_t + γR_next. After a row's last token R is `column::bootstrap_value`, or 0. Published.
struct discounted_return {
  double gamma = 1;

  void validate() const { check_setting("discounted_return::gamma", gamma, accepts::probability); }

  static constexpr detail::stage_traits traits = gae::traits;
  using reads = detail::list<>;
  using writes = detail::list<>;

  detail::stored_tokens run(auto& work, const auto& rewards) const {
    return detail::look_ahead<false>(work, rewards, gamma, 1);
  }
};

}  // namespace advantage
}  // namespace calibrant
