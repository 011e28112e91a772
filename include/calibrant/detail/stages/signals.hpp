// What one stage hands to the next: a signal, in which NaN is missing, and marks for the rollouts
// that have been left out. The signals along tokens and turns are in row_signals.hpp.
#pragma once

#include <calibrant/detail/engine/groups.hpp>
#include <calibrant/detail/stages/composition.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Both are by row, with NaN for a rollout that is left out. Each is null while none can be.
struct row_marks {
  /// 1 where no filter has dropped the rollout.
  const double* kept = nullptr;
  /// A number where the estimator has given the rollout an advantage.
  const double* present = nullptr;
};

/// What a stage is told of its place in the call.
struct upstream {
  row_marks marks;
  /// Rewards that differ by at most this share of their size are equal but for rounding.
  double rounding = 0;
  /// False inside a combinator, whose other signals may lie in the call's output.
  bool may_use_output = true;
  /// Whether the tokens that the stage gives will be added up, so that a copied value would count
  /// many times.
  bool is_added_up = false;

  auto token_buffer(auto& work) const { return work.token_buffer(may_use_output); }
  /// For the next stage, after one that has given these marks.
  [[nodiscard]] upstream after(row_marks given) const {
    return {given, rounding, may_use_output, is_added_up};
  }
};

template <class Signal>
struct marked {
  Signal signal;
  row_marks marks;
};

/// A signal that has marks keeps its own.
template <class Signal>
marked<Signal> with_marks(const Signal& signal, row_marks marks) {
  return {signal, marks};
}
template <class Signal>
marked<Signal> with_marks(const marked<Signal>& given, row_marks /*otherwise*/) {
  return given;
}

struct no_signal {};

template <class Value>
struct by_rollout {
  const Value* values;
  /// In the reward's own units. For plain rewards it is a guess, which only a sum uses.
  reward_range range{};
};

struct by_turn;

template <class Signal>
inline constexpr signal_kind kind_of = static_cast<signal_kind>(
    position_in<Signal, list<no_signal, by_rollout<double>, by_rollout<interval>, by_turn>>);

template <class Context>
using real_of = typename std::remove_cvref_t<Context>::real;

struct as_point {
  const double* values;

  CALIBRANT_HOST_DEVICE interval operator()(index_t row) const {
    return {values[row], values[row]};
  }
};

template <class Value>
by_rollout<interval> as_intervals(auto& work, const by_rollout<Value>& signal) {
  if constexpr (std::is_same_v<Value, interval>) {
    return signal;
  } else {
    return {map_rollouts(work, as_point{signal.values})};
  }
}

struct midpoint_of {
  const interval* values;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const { return values[row].midpoint(); }
};

template <class Value>
const double* midpoints(auto& work, const by_rollout<Value>& signal) {
  if constexpr (std::is_same_v<Value, interval>) {
    return map_rollouts(work, midpoint_of{signal.values});
  } else {
    return signal.values;
  }
}

template <class Value>
struct weigh_rollout {
  by_rollout<Value> signal;
  const double* weights;

  CALIBRANT_HOST_DEVICE Value operator()(index_t row) const {
    const double trust = weights[row];
    const Value value = signal.values[row];
    if constexpr (std::is_same_v<Value, interval>) {
      const reward_range range = signal.range;
      return {range.clamp(trust * value.lower + (1 - trust) * range.lowest),
              range.clamp(trust * value.upper + (1 - trust) * range.highest)};
    } else {
      return trust * value;
    }
  }
};

/// Scales each rollout's signal, and widens an interval towards its range. Null changes nothing,
/// and a weight of NaN makes the rollout missing.
template <class Value>
by_rollout<Value> weigh(auto& work, by_rollout<Value> signal, const double* weights) {
  if (weights != nullptr) signal.values = map_rollouts(work, weigh_rollout<Value>{signal, weights});
  return signal;
}

no_signal weigh(auto& /*work*/, no_signal none, const double* /*weights*/) {
  return none;
}

/// A signal that later stages can read again, with one value for each rollout.
template <class Signal, class Value>
struct summed_signal {
  Signal signal;
  const Value* values;
};

/// What a filter judges.
template <class Value>
auto with_rollout_values(auto& work, const by_rollout<Value>& signal, const upstream& /*before*/) {
  return summed_signal<by_rollout<Value>, double>{signal, midpoints(work, signal)};
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
