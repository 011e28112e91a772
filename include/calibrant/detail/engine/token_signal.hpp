// The signal between stages that work on tokens. It is a formula, not an array: each stage appends
// a step, and the whole chain runs fused in the one pass that consumes it.
#pragma once

#include <utility>

#include <calibrant/detail/engine/tokens.hpp>

namespace calibrant::detail {

template <class Real, class Observed = Real>
struct step_result {
  /// The signal after this step. NaN is missing.
  Real value;
  /// This token's part of the step's diagnostic, a number or a bool, if it is counted.
  Observed observed{};
  bool counted = false;
  bool breaks_rule = false;
};

/// The defaults of a step. It adds `step_result<Real> operator()(Real signal, Real... columns)`,
/// and `diagnostic()`, the name of its diagnostic, if it `observes`.
struct token_step {
  using reads = list<>;
  static constexpr bool observes = false;

  CALIBRANT_INLINE void enter(index_t /*row*/) {}
  [[nodiscard]] static check_text rule() { return {}; }
};

/// A rollout's value, held by a step while it maps that rollout.
template <class Real>
struct row_value {
  /// Null leaves `value` as it is.
  const double* by_row;
  Real value = 0;

  CALIBRANT_INLINE void enter(index_t row) {
    if (by_row != nullptr) value = static_cast<Real>(by_row[row]);
  }
};

/// The chain with no steps.
struct no_tokens {
  using reads = list<>;
  static constexpr int length = 0;
  static constexpr int sum_count = 0;

  CALIBRANT_INLINE void enter(index_t /*row*/) {}
  template <class Real, bool Observes, class Inputs, class Sink>
  CALIBRANT_INLINE Real evaluate(const Inputs& /*inputs*/, Sink& /*sink*/) const {
    return 0;
  }
  void describe_rules(check_text* /*rules*/) const {}
  void add_diagnostics(auto& /*work*/, const auto& /*sums*/) const {}
};

template <class Earlier, class Step>
struct token_signal {
  using reads = join<typename Earlier::reads, typename Step::reads>;
  static constexpr int length = Earlier::length + 1;
  static constexpr int sum_count = Earlier::sum_count + (Step::observes ? 2 : 0);

  Earlier earlier;
  Step step;

  CALIBRANT_INLINE void enter(index_t row) {
    earlier.enter(row);
    step.enter(row);
  }

  /// A pass that only looks at the signal leaves the diagnostics to the one that Observes it.
  template <class Real, bool Observes, class Inputs, class Sink>
  CALIBRANT_INLINE Real evaluate(const Inputs& inputs, Sink& sink) const {
    const Real signal = earlier.template evaluate<Real, Observes>(inputs, sink);
    // Not const: GCC 12 keeps a const struct in memory, and then cannot vectorise.
    auto after = apply(signal, inputs, std::make_integer_sequence<int, Step::reads::size>{});
    // Where the signal is missing, the columns of later steps may hold anything.
    const bool present = !math::is_missing(signal);
    check_inputs<typename Step::reads, Earlier::reads::size>(inputs, sink, present);
    sink.flag_rule(Earlier::length, math::both(present, after.breaks_rule));
    if constexpr (Observes && Step::observes) observe(after.observed, after.counted, sink);
    return after.value;
  }

  void describe_rules(check_text* rules) const {
    earlier.describe_rules(rules);
    rules[Earlier::length] = step.rule();
  }

  void add_diagnostics(auto& work, const auto& sums) const {
    earlier.add_diagnostics(work, sums);
    if constexpr (Step::observes) {
      work.add_diagnostic(step.diagnostic(),
                          sums.terms(Earlier::sum_count, Earlier::sum_count + 1));
    }
  }

 private:
  template <class Observed, class Sink>
  CALIBRANT_INLINE static void observe(Observed observed, bool counted, Sink& sink) {
    if constexpr (std::is_same_v<Observed, bool>) {
      sink.count(Earlier::sum_count, math::both(counted, observed));
    } else {
      sink.add(Earlier::sum_count, math::select(counted, observed, Observed{0}));
    }
    sink.count(Earlier::sum_count + 1, counted);
  }

  template <class Real, class Inputs, int... I>
  CALIBRANT_INLINE auto apply(Real signal, [[maybe_unused]] const Inputs& inputs,
                              std::integer_sequence<int, I...> /*indices*/) const {
    return step(signal, inputs[Earlier::reads::size + I]...);
  }
};

template <class Earlier, class Step>
token_signal<Earlier, Step> then(const Earlier& earlier, const Step& step) {
  return {earlier, step};
}

template <class Real>
struct clip_step : token_step {
  static constexpr bool observes = true;

  Real limit;

  static const char* diagnostic() { return "clipped_tokens"; }

  CALIBRANT_INLINE step_result<Real, bool> operator()(Real reward) const {
    return {math::clamp(reward, -limit, limit), math::abs(reward) > limit,
            !math::is_missing(reward)};
  }
};

struct stored_step : token_step {
  using reads = list<stored_signal>;

  template <class Real>
  CALIBRANT_INLINE step_result<Real> operator()(Real /*signal*/, Real stored) const {
    return {stored};
  }
};

/// The signal of a stage that has already written the call's first output.
using stored_tokens = token_signal<no_tokens, stored_step>;

/// The base of a body that takes a signal. The signal's columns come first in the pass, and if
/// the body Observes it, its sums are the signal's diagnostics.
template <class Signal, class Real, class Sum, int Outputs, int Sums, bool Observes>
struct signal_body : token_body<Real, Sum, Outputs, Sums, Signal::length> {
  using reads = typename Signal::reads;

  Signal signal;

  explicit signal_body(const Signal& tokens) : signal(tokens) {}
  CALIBRANT_INLINE void enter(index_t row) { signal.enter(row); }
  void describe_rules(check_text* rules) const { signal.describe_rules(rules); }

  template <class Inputs, class Sink>
  CALIBRANT_INLINE Real value_of(const Inputs& inputs, Sink& sink) const {
    return signal.template evaluate<Real, Observes>(inputs, sink);
  }
};

template <class Signal, class Real, int Outputs>
using consuming_body = signal_body<Signal, Real, Real, Outputs, Signal::sum_count, true>;

template <class Signal, class Real, bool MayBeMissing>
struct store_body : consuming_body<Signal, Real, 1> {
  static constexpr bool may_write_missing = MayBeMissing;

  explicit store_body(const Signal& tokens) : consuming_body<Signal, Real, 1>(tokens) {}

  template <class Inputs, class Sink>
  CALIBRANT_INLINE void operator()(const Inputs& inputs, Sink& sink) const {
    sink.write(0, this->value_of(inputs, sink));
  }
};

/// Writes a signal to the call's first output, and reports its steps' diagnostics.
template <bool MayBeMissing, class Context, class Signal>
void store_tokens(Context& work, const Signal& signal) {
  if constexpr (!std::is_same_v<Signal, stored_tokens>) {
    const store_body<Signal, typename Context::real, MayBeMissing> body(signal);
    signal.add_diagnostics(work, map_tokens(work, body, {{as_stream(work.main_output())}}));
  }
}

}  // namespace calibrant::detail
