// What the token engines and the teams agree on: a pass's columns, and a body's interface.
#pragma once

#include <calibrant/core/domain.hpp>
#include <calibrant/detail/engine/token_layout.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// A token body is the arithmetic of one pass: a chain of steps (token_chain.hpp) that ends in one
/// derived from this. Its `operator()(inputs, sink)` gets one value of each column, and calls:
///   sink.flag_input(i, bad), sink.flag_rule(i, broken)
///   sink.count(i, yes), sink.add(i, value)      for sum i, one of them and once
///   sink.write(i, value)                        for output i
///   sink.is_token(t)                            whether this is token t of its row
///   sink.pass_left(gain)                        in a scan only
/// A scan starts from `body.last_carry()`. It adds the carry from the token's right to the first
/// written value, adds that sum to the later ones, and hands `body.decay() * carry + gain` on.
/// If the body `restarts`, it calls `sink.restart(yes)`, and such a token takes no carry. If it
/// `varies`, it calls `sink.scale_carry(factor)`, which scales the carry that it hands on, and
/// if it `scales_output`, `sink.scale_output(share)` for the one that it adds. If it
/// `observes_output`, `body.observe(value, sink)` then sees its first output, carry included, and
/// `body.recentre(sums)` may ask for a second run. A masked token arrives as zeros, and its calls
/// have no effect.
template <class Real, class Sum, int Outputs, class Term = Real>
struct token_body {
  using real = Real;
  using sum_type = Sum;
  /// Holds whatever `sink.add` is given.
  using term_type = Term;
  static constexpr int output_count = Outputs;
  static constexpr bool may_write_missing = false;
  static constexpr bool restarts = false;
  static constexpr bool varies = false;
  static constexpr bool scales_output = false;
  static constexpr bool observes_output = false;
};

/// A sink that takes values for finite, and raises an alarm at any that is not. Its loop then hands
/// the tokens to one that assumes nothing.
template <class Sink>
concept assumes_finite = requires(Sink& sink) {
  sink.assume_finite(0.0F);
};

/// `math::is_missing` of a token's signal, which folds away where the sink assumes it finite.
template <class Sink, class Real>
CALIBRANT_INLINE bool lacks([[maybe_unused]] Sink& sink, Real signal) {
  if constexpr (assumes_finite<Sink>) {
    sink.assume_finite(signal);
    return false;
  } else {
    return math::is_missing(signal);
  }
}

template <class Sink, class Real>
CALIBRANT_INLINE Real signal_or(Sink& sink, Real signal, std::type_identity_t<Real> otherwise) {
  return math::select(lacks(sink, signal), otherwise, signal);
}

/// x ↦ gain + decay·x
struct affine_map {
  double decay;
  double gain;
};

template <int Sums>
struct scan_result {
  array<double, Sums> sums;
  /// The carry that leaves the first token, and how it would change with the one that came in.
  affine_map leaving;
};

/// Ignores all that a body tells it. A sink for one purpose derives from it.
struct idle_sink {
  index_t token;

  CALIBRANT_INLINE void flag_input(int /*input*/, bool /*bad*/) const {}
  CALIBRANT_INLINE void flag_rule(int /*rule*/, bool /*broken*/) const {}
  CALIBRANT_INLINE void count(int /*sum*/, bool /*yes*/) const {}
  CALIBRANT_INLINE void add(int /*sum*/, double /*value*/) const {}
  CALIBRANT_INLINE void write(int /*output*/, double /*value*/) const {}
  CALIBRANT_INLINE void pass_left(double /*gain*/) const {}
  CALIBRANT_INLINE void restart(bool /*yes*/) const {}
  CALIBRANT_INLINE void scale_carry(double /*factor*/) const {}
  CALIBRANT_INLINE void scale_output(double /*share*/) const {}
  [[nodiscard]] CALIBRANT_INLINE bool is_token(index_t other) const { return token == other; }
};

template <class Body, class Real>
CALIBRANT_INLINE bool is_bad_output(Real output) {
  return Body::may_write_missing ? math::abs(output) == math::infinity<Real>()
                                 : !math::is_finite(output);
}

template <class Real, class Mask, int Inputs, int Outputs, int Rules>
struct token_pass {
  using real = Real;
  using mask_type = Mask;
  static constexpr int input_count = Inputs;
  static constexpr int output_count = Outputs;

  token_layout layout;
  token_stream<const Mask> mask;
  array<token_stream<const Real>, Inputs> inputs;
  array<token_stream<Real>, Outputs> outputs;
  /// One check for each input, one for each rule, and one for the outputs.
  check first_check;
  bool is_transposed = false;

  /// For arrays of [steps, environments], whose neighbours in memory are in different rows.
  [[nodiscard]] token_pass transposed() const {
    token_pass other{layout.transposed(), mask.transposed(), {}, {}, first_check, !is_transposed};
    for (int i = 0; i < Inputs; ++i) other.inputs[i] = inputs[i].transposed();
    for (int i = 0; i < Outputs; ++i) other.outputs[i] = outputs[i].transposed();
    return other;
  }

  [[nodiscard]] CALIBRANT_INLINE bool is_active(const segment& part, index_t token) const {
    return mask.data == nullptr || mask.at(part, token) != 0;
  }

  [[nodiscard]] CALIBRANT_INLINE array<Real, Inputs> load(const segment& part,
                                                          index_t token) const {
    array<Real, Inputs> values{};
    unroll<Inputs>([&](int i) { values[i] = inputs[i].at(part, token); });
    return values;
  }

  /// The fast loops only notice that something is wrong. This runs a token again to say what.
  template <class Body>
  CALIBRANT_HOST_DEVICE void report_flags(const segment& part, index_t token,
                                          const Body& body) const {
    if (!is_active(part, token)) return;
    reporting_sink sink{{token}, first_check, part.row, load(part, token)};
    body(sink.values, sink);
  }

  CALIBRANT_HOST_DEVICE void report_output(const segment& part, index_t token) const {
    first_check.next(Inputs + Rules).report(part.row, token);
  }

  /// Takes the token as this pass numbers it, and reports it as the caller does.
  CALIBRANT_HOST_DEVICE void report_rule(int rule, const segment& part, index_t token) const {
    first_check.next(Inputs + rule)
        .report(is_transposed ? token : part.row, is_transposed ? part.row : token);
  }

 private:
  struct reporting_sink : idle_sink {
    check first;
    index_t row;
    array<Real, Inputs> values;

    CALIBRANT_INLINE void flag_input(int i, bool bad) const {
      if (bad) first.next(i).report(row, token, cause_of(values[i]));
    }
    CALIBRANT_INLINE void flag_rule(int i, bool broken) const {
      if (broken) first.next(Inputs + i).report(row, token);
    }
  };
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
