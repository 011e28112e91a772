// Token stages are formulas, not arrays: each appends a step to a chain, and the whole chain runs
// fused in the one pass that consumes it.
#pragma once

#include <calibrant/detail/engine/tokens.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Where a step's inputs, rules and sums start within its pass. A pass that only looks at a signal
/// leaves the diagnostics to the one that Observes it.
template <int Input, int Rule, int Sum, bool Observes>
struct step_place {
  static constexpr int input = Input;
  static constexpr int rule = Rule;
  static constexpr int sum = Sum;
  static constexpr bool observes = Observes;

  template <class Step>
  using after = step_place<Input + Step::reads::size, Rule + Step::rule_count,
                           Sum + Step::sum_count, Observes>;
  using silenced = step_place<Input, Rule, Sum, false>;
};

/// The defaults of a step, and also the empty chain. NaN is a missing signal.
struct token_step {
  using reads = list<>;
  static constexpr int rule_count = 0;
  static constexpr int sum_count = 0;
  /// Whether it reads stored values, which a pass may be writing over.
  static constexpr bool is_stored = false;
  /// Whether `apply` depends on the row. If none does, a pass may run across rows.
  static constexpr bool reads_row = false;

  /// Called on a copy before each segment, to load what belongs to the row.
  CALIBRANT_INLINE void enter(index_t /*row*/) {}
  template <class At, class Real, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real signal, const Inputs& /*inputs*/, Sink& /*sink*/) const {
    return signal;
  }
  /// Called after each segment, while its mask is in the cache.
  template <class At, class Team, class Pass>
  CALIBRANT_INLINE void look_under_mask(Team /*team*/, const Pass& /*pass*/,
                                        const segment& /*part*/) const {}
  void describe_rules(check_text* /*rules*/) const {}
  void add_diagnostics(auto& /*work*/, const auto& /*sums*/, int /*first_sum*/) const {}
};

/// Two steps in a row, which together are a step. If the second is a `token_body`, it ends the
/// chain, and a pass can run the whole.
template <class Earlier, class Step>
struct chain : Step {
  using reads = join<typename Earlier::reads, typename Step::reads>;
  static constexpr int rule_count = Earlier::rule_count + Step::rule_count;
  static constexpr int sum_count = Earlier::sum_count + Step::sum_count;
  static constexpr bool is_stored = Earlier::is_stored || Step::is_stored;
  static constexpr bool reads_row = Earlier::reads_row || Step::reads_row;

  Earlier earlier;

  CALIBRANT_INLINE void enter(index_t row) {
    earlier.enter(row);
    Step::enter(row);
  }

  template <class At, class Real, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real signal, const Inputs& inputs, Sink& sink) const {
    return Step::template apply<typename At::template after<Earlier>>(
        earlier.template apply<At>(signal, inputs, sink), inputs, sink);
  }

  template <class Inputs, class Sink>
  CALIBRANT_INLINE void operator()(const Inputs& inputs, Sink& sink) const {
    apply<step_place<0, 0, 0, true>>(typename Step::real{0}, inputs, sink);
  }

  template <class At = step_place<0, 0, 0, true>, class Team, class Pass>
  CALIBRANT_INLINE void look_under_mask(Team team, const Pass& pass, const segment& part) const {
    earlier.template look_under_mask<At>(team, pass, part);
    Step::template look_under_mask<typename At::template after<Earlier>>(team, pass, part);
  }

  void describe_rules(check_text* rules) const {
    earlier.describe_rules(rules);
    Step::describe_rules(rules + Earlier::rule_count);
  }

  void add_diagnostics(auto& work, const auto& sums, int first_sum) const {
    earlier.add_diagnostics(work, sums, first_sum);
    Step::add_diagnostics(work, sums, first_sum + Earlier::sum_count);
  }
};

template <class Real, class Earlier, class Step>
with_inputs<Real, chain<Earlier, Step>> then(const with_inputs<Real, Earlier>& earlier,
                                             const with_inputs<Real, Step>& step) {
  with_inputs<Real, chain<Earlier, Step>> both{{step.body, earlier.body}, {}};
  for (int i = 0; i < Earlier::reads::size; ++i) both.inputs[i] = earlier.inputs[i];
  for (int i = 0; i < Step::reads::size; ++i)
    both.inputs[Earlier::reads::size + i] = step.inputs[i];
  return both;
}

/// For a step that reads no column.
template <class Real, class Earlier, std::derived_from<token_step> Step>
auto then(const with_inputs<Real, Earlier>& earlier, const Step& step) {
  return then(earlier, with_inputs<Real, Step>{step, {}});
}

/// A chain without its diagnostics.
template <class Chain>
struct silent : Chain {
  static constexpr int sum_count = 0;

  template <class At, class Real, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real start, const Inputs& inputs, Sink& sink) const {
    return Chain::template apply<typename At::silenced>(start, inputs, sink);
  }
  template <class At, class Team, class Pass>
  CALIBRANT_INLINE void look_under_mask(Team /*team*/, const Pass& /*pass*/,
                                        const segment& /*part*/) const {}
  void add_diagnostics(auto& /*work*/, const auto& /*sums*/, int /*first_sum*/) const {}
};

template <class Real, class Chain>
with_inputs<Real, silent<Chain>> silenced(const with_inputs<Real, Chain>& signal) {
  return {{signal.body}, signal.inputs};
}

/// A rollout's value, held by a step while it runs over that rollout.
template <class Real>
struct row_value {
  /// Null leaves `value` as it is.
  const double* by_row = nullptr;
  Real value = math::missing<Real>();

  CALIBRANT_INLINE void enter(index_t row) {
    if (by_row != nullptr) value = static_cast<Real>(by_row[row]);
  }
};

/// Multiplies each token by its rollout's value.
template <class Real>
struct scale_step : token_step {
  static constexpr bool reads_row = true;

  row_value<Real> factor;

  CALIBRANT_INLINE void enter(index_t row) { factor.enter(row); }
  template <class At, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real signal, const Inputs& /*inputs*/, Sink& /*sink*/) const {
    return signal * factor.value;
  }
};

/// Names values that an earlier pass stored. They were checked when they were written.
struct stored_values {
  static constexpr const char* text = "an earlier stage's result";
  static constexpr domain accepted = anything;
};

struct stored_step : token_step {
  using reads = list<stored_values>;
  static constexpr bool is_stored = true;

  template <class At, class Real, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real /*signal*/, const Inputs& inputs, Sink& /*sink*/) const {
    return inputs[At::input];
  }
};

template <class Real>
with_inputs<Real, stored_step> stored_in(const token_stream<Real>& buffer) {
  return {{}, {{{buffer.data, buffer.row_stride, buffer.stride}}}};
}

template <class Real, bool MayBeMissing>
struct store_step : token_step, token_body<Real, Real, 1> {
  static constexpr bool may_write_missing = MayBeMissing;

  template <class At, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real signal, const Inputs& /*inputs*/, Sink& sink) const {
    sink.write(0, signal);
    return signal;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
