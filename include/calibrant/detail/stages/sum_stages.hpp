// The stages that add up what whole sequences give: rewards, advantages, or a signal to an
// advantage.
#pragma once

#include <calibrant/detail/stages/sequence.hpp>
#include <calibrant/detail/stages/turn_stages.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

template <class Value>
struct add_values {
  const Value* first;
  const Value* second;

  CALIBRANT_HOST_DEVICE Value operator()(index_t row) const {
    if constexpr (std::is_same_v<Value, interval>) {
      return {first[row].lower + second[row].lower, first[row].upper + second[row].upper};
    } else {
      return first[row] + second[row];
    }
  }
  CALIBRANT_HOST_DEVICE double operator()(const site& at) const {
    return first[at.slot] + second[at.slot];
  }
};

/// A whole chain as one step, which adds its signal.
template <class Chain>
struct add_chain : Chain {
  template <class At, class Real, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real signal, const Inputs& inputs, Sink& sink) const {
    return signal + Chain::template apply<At>(Real{0}, inputs, sink);
  }
};

template <class Real, class Chain>
with_inputs<Real, add_chain<Chain>> as_term(const with_inputs<Real, Chain>& tokens) {
  return {{tokens.body}, tokens.inputs};
}

template <class First, class Second>
auto add_signals(auto& work, const First& first, const Second& second) {
  if constexpr (kind_of<First> == signal_kind::tokens || kind_of<Second> == signal_kind::tokens) {
    const auto earlier = as_tokens(work, first);
    return then(earlier, as_term(as_tokens(work, second)));
  } else if constexpr (kind_of<First> == signal_kind::turns) {
    return by_turn{first.slots,
                   map_turns(work, first.slots, add_values<double>{first.values, second.values})};
  } else {
    const reward_range range{first.range.lowest + second.range.lowest,
                             first.range.highest + second.range.highest};
    return First{map_rollouts(work, add_values<pointee<decltype(first.values)>>{first.values,
                                                                                second.values}),
                 range};
  }
}

struct point_in_range {
  by_rollout<double> rewards;
  check fits;

  CALIBRANT_HOST_DEVICE interval operator()(index_t row) const {
    if (is_outside(rewards.range, rewards.values[row])) fits.report(row);
    return {rewards.values[row], rewards.values[row]};
  }
};

template <class Value>
struct scale_values {
  const Value* values;
  double weight;

  CALIBRANT_HOST_DEVICE Value operator()(index_t row) const { return scaled(values[row]); }
  CALIBRANT_HOST_DEVICE double operator()(const site& at) const { return scaled(values[at.slot]); }
  [[nodiscard]] CALIBRANT_HOST_DEVICE double scaled(double value) const { return weight * value; }
  [[nodiscard]] CALIBRANT_HOST_DEVICE interval scaled(interval value) const {
    return weight < 0 ? interval{weight * value.upper, weight * value.lower}
                      : interval{weight * value.lower, weight * value.upper};
  }
};

/// Whether a sequence can be a term with this role.
template <role Role, class Term>
constexpr bool require_term() {
  if constexpr (Role == role::source) {
    return require_source<Term>();
  } else {
    constexpr bool sound = require_sound<Term::whole.fault>();
    static_assert(
        !sound || Term::whole.estimates,
        "calibrant: each term of advantage::sum or advantage::weighted needs an estimator");
    return sound && Term::whole.estimates;
  }
}

template <role Role>
inline constexpr nesting nesting_of = Role == role::source ? nesting::term : nesting::base;

/// Its signal is what all the terms can become without a loss.
template <role Role, class... Terms>
constexpr composition compose_sum() {
  const signal_kind kinds[] = {Terms::whole.gives...};
  composition sum{.gives = signal_kind::rollouts};
  for (const signal_kind kind : kinds) {
    if (sum.gives != signal_kind::tokens && kind != signal_kind::rollouts) sum.gives = kind;
  }
  for (const signal_kind kind : kinds) {
    const bool is_copied = Role == role::estimator && kind == signal_kind::rollouts;
    if (sum.fault == misfit::none && !is_copied) sum.fault = misfit_of(kind, sum.gives);
  }
  if (sum.fault == misfit::needs_turns) sum.fault = misfit::turns_to_rollouts;
  // With several terms, a trust changes their relative weights, and standardising keeps that.
  sum.effects.scales_groups = sizeof...(Terms) == 1 && (Terms::whole.effects.scales_groups && ...);
  sum.effects.right_on_average = (Terms::whole.effects.right_on_average || ...);
  return sum;
}

template <role Role, class Term>
struct weighted_stage {
  static constexpr stage_traits traits{require_term<Role, Term>() ? Role : role::broken,
                                       signal_kind::none,
                                       Term::whole.gives,
                                       Term::whole.needs_groups,
                                       also_takes::nothing,
                                       Term::whole.effects};
  using reads = typename Term::reads;
  using writes = typename Term::writes;

  Term term;
  double weight;

  void validate() const {
    check_setting(
        Role == role::source ? "reward::weighted's weight" : "advantage::weighted's weight", weight,
        accepts::finite);
  }
  [[nodiscard]] double assumed_discount() const { return term.assumed_discount(); }

  template <class Context>
  auto run(Context& work, no_signal /*start*/, const upstream& before) const {
    using real = real_of<Context>;
    auto given = term.template run<nesting_of<Role>>(work, before);
    if constexpr (traits.gives == signal_kind::tokens) {
      return with_marks(
          then(given.signal, scale_step<real>{{}, {nullptr, static_cast<real>(weight)}}),
          given.marks);
    } else {
      auto& signal = given.signal;
      const scale_values<pointee<decltype(signal.values)>> scale{signal.values, weight};
      if constexpr (traits.gives == signal_kind::turns) {
        signal.values = map_turns(work, signal.slots, scale);
      } else {
        const interval range = scale.scaled(interval{signal.range.lowest, signal.range.highest});
        signal = {map_rollouts(work, scale), {range.lower, range.upper}};
      }
      return given;
    }
  }
};

struct present_in_all {
  row_marks earlier;
  row_marks later;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    const bool missing = is_left_out(earlier.present, row) || is_left_out(later.present, row);
    return missing ? math::missing() : 1;
  }
};

template <role Role, class... Terms>
struct sum_stage {
  // The earlier terms would have counted the rollouts that it drops.
  static_assert(
      Role == role::source || (0 + ... + int{filters<Terms>}) == int{filters<type_at<0, Terms...>>},
      "calibrant: only the first term of advantage::sum may have a filter, which then acts on all");
  static constexpr composition whole = compose_sum<Role, Terms...>();
  static constexpr signal_kind kind = whole.gives;
  static constexpr bool sound =
      (require_term<Role, Terms>() && ...) && require_sound<whole.fault>();
  static constexpr stage_traits traits{
      sound ? Role : role::broken,        signal_kind::none,   kind,
      (Terms::whole.needs_groups || ...), also_takes::nothing, whole.effects};
  using reads = join<typename Terms::reads...>;
  using writes = join<typename Terms::writes...>;

  tuple<Terms...> terms;

  [[nodiscard]] double assumed_discount() const {
    double assumed = math::missing();
    each_type(list<Terms...>{}, [&]<class, int K>() {
      const double own = get<K>(terms).assumed_discount();
      if (Role == role::source) assumed = one_discount(assumed, own);
    });
    return assumed;
  }

  auto run(auto& work, no_signal /*start*/, const upstream& before) const {
    const auto total = add_from<1>(work, term<0>(work, before), before);
    if constexpr (kind == signal_kind::intervals) total.signal.range.validate();
    if constexpr (Role == role::source || sizeof...(Terms) == 1) {
      return total;
    } else if constexpr (kind == signal_kind::tokens) {
      return with_marks(zero_if_missing(weigh(work, total.signal, total.marks.present)),
                        total.marks);
    } else {
      return with_marks(weigh(work, total.signal, total.marks.present), total.marks);
    }
  }

 private:
  /// The Kth term, as a signal that can be added to the others.
  template <int K, class Context>
  auto term(Context& work, const upstream& before) const {
    const auto own = get<K>(terms).template run<nesting_of<Role>>(work, before);
    constexpr bool is_plain = type_at<K, Terms...>::whole.gives == signal_kind::rollouts;
    if constexpr (is_plain && kind == signal_kind::intervals) {
      const check in_range =
          work.add_check({"a plain reward beside intervals",
                          "is outside its source's `range`, which is 0 to 1 unless it is set"});
      return with_marks(
          by_rollout<interval>{map_rollouts(work, point_in_range{own.signal, in_range}),
                               own.signal.range},
          own.marks);
    } else if constexpr (is_plain && Role == role::estimator && kind == signal_kind::tokens) {
      return with_marks(tokens_of(work, own.signal.values), own.marks);
    } else if constexpr (is_plain && kind == signal_kind::turns) {
      const turn_slots slots{work.template layout<per_turn>()};
      return with_marks(by_turn{slots, map_turns(work, slots, rollout_reader{own.signal.values})},
                        own.marks);
    } else {
      return own;
    }
  }

  template <int K>
  auto add_from([[maybe_unused]] auto& work, const auto& total,
                [[maybe_unused]] const upstream& before) const {
    if constexpr (K == sizeof...(Terms)) {
      return total;
    } else {
      auto next = term<K>(work, before.after(total.marks));
      if constexpr (Role == role::estimator)
        next.marks.present = map_rollouts(work, present_in_all{total.marks, next.marks});
      return add_from<K + 1>(
          work, with_marks(add_signals(work, total.signal, next.signal), next.marks), before);
    }
  }
};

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

template <class Base>
struct reshaping_stage {
  static_assert(!require_sound<Base::whole.fault>() ||
                    (Base::whole.estimates && Base::whole.gives == signal_kind::rollouts),
                "calibrant: advantage::reshaped needs an estimator for whole rollouts, like grpo");
  static constexpr stage_traits traits{role::estimator, signal_kind::tokens, signal_kind::none,
                                       Base::whole.needs_groups, also_takes::any_signal};
  using reads = typename Base::reads;
  using writes = typename Base::writes;

  Base base;
  double beta;

  void validate() const { check_setting("reshaping::beta", beta, accepts::non_negative); }

  template <class Context, class Signal, class Filter = no_stage>
  auto run(Context& work, const Signal& rewards, const upstream& before,
           const Filter& filter = {}) const {
    const auto advantages = base.template run<nesting::base>(work, before, filter);
    reshape_value rows{advantages.signal.values, beta, nullptr};
    if constexpr (kind_of<Signal> == signal_kind::tokens) {
      return with_marks(then(rewards, reshape_step<real_of<Context>>{{}, rows}), advantages.marks);
    } else if constexpr (kind_of<Signal> == signal_kind::turns) {
      rows.values = rewards.values;
      return with_marks(by_turn{rewards.slots, map_turns(work, rewards.slots, rows)},
                        advantages.marks);
    } else {
      rows.values = midpoints(work, rewards);
      return with_marks(by_rollout<double>{map_rollouts(work, rows)}, advantages.marks);
    }
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
