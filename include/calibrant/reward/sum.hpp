// Sources add, with weights. Each may be a pipeline with its own calibrators.
#pragma once

#include <calibrant/detail/stages/sequence.hpp>

namespace calibrant {
namespace detail {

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

/// Its signal is what all the terms can become without a loss.
template <class... Terms>
constexpr composition compose_sum() {
  const signal_kind kinds[] = {Terms::whole.gives...};
  composition sum{.gives = signal_kind::rollouts};
  for (const signal_kind kind : kinds) {
    if (sum.gives != signal_kind::tokens && kind != signal_kind::rollouts) sum.gives = kind;
  }
  for (const signal_kind kind : kinds) {
    if (sum.fault == misfit::none) sum.fault = misfit_of(kind, sum.gives);
  }
  if (sum.fault == misfit::needs_turns) sum.fault = misfit::turns_to_rollouts;
  // Beside another term, a trust sets their ratio, which no estimator undoes.
  sum.effects.scales_groups = sizeof...(Terms) == 1 && (Terms::whole.effects.scales_groups && ...);
  sum.effects.right_on_average = (Terms::whole.effects.right_on_average || ...);
  return sum;
}

}  // namespace detail

namespace reward {

/// A source's reward, times a weight that may be negative.
template <class Source>
class weighted {
  using source = detail::sequence_for<Source>;

 public:
  /// The source may be a pipeline with no estimator.
  weighted(double weight, const Source& term)
      : source_(detail::sequence_of(term)), weight_(weight) {
    validate();
  }

  void validate() const { check_setting("reward::weighted's weight", weight_, accepts::finite); }
  [[nodiscard]] double assumed_discount() const { return source_.assumed_discount(); }

  static constexpr detail::stage_traits traits{
      detail::require_source<source>() ? detail::role::source : detail::role::broken,
      detail::signal_kind::none,
      source::whole.gives,
      source::whole.needs_groups,
      detail::also_takes::nothing,
      source::whole.effects};
  using reads = typename source::reads;
  using writes = typename source::writes;

  template <class Context>
  auto run(Context& work, detail::no_signal /*start*/) const {
    using real = typename Context::real;
    auto signal = source_.template run<detail::nesting::term>(work);
    if constexpr (traits.gives == detail::signal_kind::tokens) {
      return then(signal, detail::scale_step<real>{{}, {nullptr, static_cast<real>(weight_)}});
    } else {
      const detail::scale_values<detail::pointee<decltype(signal.values)>> scale{signal.values,
                                                                                 weight_};
      if constexpr (traits.gives == detail::signal_kind::turns) {
        signal.values = map_turns(work, signal.slots, scale);
      } else {
        const interval range = scale.scaled(interval{signal.range.lowest, signal.range.highest});
        signal = {map_rollouts(work, scale), {range.lower, range.upper}};
      }
      return signal;
    }
  }

 private:
  source source_;
  double weight_;
};

/// The reward is the sum of the sources'. Beside tokens, a rollout's reward is paid at its last
/// unmasked token. Beside intervals it is a point within its source's `range`, or 0 to 1, and the
/// ranges add up too. The sum is missing wherever any of its terms is.
template <class... Sources>
class sum {
  static constexpr detail::composition whole =
      detail::compose_sum<detail::sequence_for<Sources>...>();
  static constexpr detail::signal_kind kind = whole.gives;
  static constexpr bool sound = (detail::require_source<detail::sequence_for<Sources>>() && ...) &&
                                detail::require_sound<whole.fault>();

 public:
  /// Takes any number of sources.
  explicit sum(const Sources&... terms) : terms_{{detail::sequence_of(terms)}...} {}

  static constexpr detail::stage_traits traits{
      sound ? detail::role::source : detail::role::broken,
      detail::signal_kind::none,
      kind,
      (detail::sequence_for<Sources>::whole.needs_groups || ...),
      detail::also_takes::nothing,
      whole.effects};
  using reads = detail::join<typename detail::sequence_for<Sources>::reads...>;
  using writes = detail::join<typename detail::sequence_for<Sources>::writes...>;

  [[nodiscard]] double assumed_discount() const {
    double assumed = math::missing();
    detail::each_type(detail::list<Sources...>{}, [&]<class, int K>() {
      assumed = detail::one_discount(assumed, detail::get<K>(terms_).assumed_discount());
    });
    return assumed;
  }

  auto run(auto& work, detail::no_signal /*start*/) const {
    const auto total = add_from<1>(work, term<0>(work));
    if constexpr (kind == detail::signal_kind::intervals) total.range.validate();
    return total;
  }

 private:
  template <int K>
  auto term(auto& work) const {
    const auto own = detail::get<K>(terms_).template run<detail::nesting::term>(work);
    if constexpr (kind == detail::signal_kind::intervals && requires { own.values[0] + 1; }) {
      const detail::check fits =
          work.add_check({"a plain reward beside intervals",
                          "is outside its source's `range`, which is 0 to 1 unless it is set"});
      return detail::by_rollout<interval>{map_rollouts(work, detail::point_in_range{own, fits}),
                                          own.range};
    } else {
      return own;
    }
  }

  template <int K>
  auto add_from(auto& work, const auto& total) const {
    if constexpr (K == sizeof...(Sources)) {
      return total;
    } else {
      return add_from<K + 1>(work, add_signals(work, total, term<K>(work)));
    }
  }

  detail::tuple<detail::sequence_for<Sources>...> terms_;
};

}  // namespace reward
}  // namespace calibrant
