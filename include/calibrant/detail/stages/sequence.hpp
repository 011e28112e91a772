// Runs stages one after another: a whole pipeline, or one inside a combinator.
#pragma once

#include <calibrant/detail/stages/roles.hpp>

namespace calibrant {

template <class... Parts>
class pipeline;

namespace detail {

/// The source of a sequence that names none. Its stage picks the function.
template <class Reads, bool AreAdvantages = false>
struct given_columns {
  using reads = Reads;
  static constexpr bool are_advantages = AreAdvantages;
  reward_range range{};

  CALIBRANT_HOST_DEVICE static double reward(double given) { return given; }
  CALIBRANT_HOST_DEVICE static double turn_reward(double given) { return given; }
  CALIBRANT_HOST_DEVICE static interval bounds(double lower, double upper) {
    return {lower, upper};
  }
  template <class Real>
  CALIBRANT_INLINE static Real token_reward(Real given) {
    return given;
  }
};

struct zero_if_missing : token_step {
  template <class At, class Real, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real signal, const Inputs& /*inputs*/, Sink& sink) const {
    return signal_or(sink, signal, 0);
  }
};

/// Token advantages hold 0 where a rollout is missing. A finisher must find NaN there again, to
/// keep that rollout out of its statistics.
template <class Context, class Signal>
auto missing_again(Context& work, const Signal& advantages) {
  if constexpr (std::is_same_v<Signal, with_inputs<real_of<Context>, stored_step>>) {
    fill_missing_rows(work, work.token_buffer(), work.present, math::missing<real_of<Context>>());
    return advantages;
  } else {
    return weigh(work, advantages, map_rollouts(work, mark_present{work.present}));
  }
}

struct no_stage {
  using reads = list<>;

  static auto run(auto& /*work*/, const auto& signal) { return signal; }
};

template <signal_kind Kind, bool AreAdvantages>
using implied_source =
    type_at<static_cast<int>(Kind) + 1,
            token_source_stage<given_columns<columns<column::token_rewards>, AreAdvantages>>,
            no_stage, rollout_source_stage<given_columns<columns<column::reward>>>,
            interval_source_stage<given_columns<columns<column::lower, column::upper>>>,
            turn_source_stage<given_columns<columns<column::turn_rewards>, AreAdvantages>>>;

/// A filter anywhere inside a stage drops its rollouts from the whole call.
template <class Stage>
inline constexpr bool filters = contains<name_of<output::kept>, typename Stage::writes>;

template <class Stage>
void agree_on_stage(const auto& work, const Stage& stage) {
  if constexpr (requires { typename Stage::policy_type; }) {
    work.template agree_on_method<typename Stage::policy_type>([&] { validate(stage.part); });
  } else {
    work.template agree_on_method<Stage>([&] { validate(stage); });
  }
}

/// The one discount of two stages, either of which may have none, as NaN.
inline double one_discount(double earlier, double later) {
  if (is_present(earlier + later) && static_cast<float>(earlier) != static_cast<float>(later)) {
    fail("rewards that are shaped or scaled for a gamma of ", earlier,
         " meet a stage whose gamma is ", later, "; give these stages the same gamma");
  }
  return math::value_or(earlier, later);
}

/// Takes the discount that the rewards so far assume, and gives that after this stage. A stage that
/// adds rewards up with its `gamma` settles it.
template <class Stage>
double discount_after(const Stage& stage, double assumed) {
  constexpr stage_traits traits = Stage::traits;
  if constexpr (requires { stage.assumed_discount(); }) {
    return stage.assumed_discount();
  } else if constexpr (requires { unwrap(stage.part).assumed_discount(); }) {
    return one_discount(assumed, unwrap(stage.part).assumed_discount());
  } else if constexpr (traits.takes == signal_kind::tokens &&
                       (traits.part == role::estimator || traits.gives == signal_kind::rollouts)) {
    if constexpr (requires { one_discount(0, unwrap(stage.part).gamma); })
      one_discount(assumed, unwrap(stage.part).gamma);
    return math::missing();
  } else {
    return assumed;
  }
}

/// A label is the whole reward, so a `term` of a sum gets none. Only the `outermost` writes
/// `output::reward` and the bounds.
enum class nesting { outermost, base, term };

template <class... Stages>
struct stage_sequence {
  static constexpr int size = sizeof...(Stages);
  static constexpr stage_traits each[] = {Stages::traits..., {role::finisher, {}, {}}};
  static constexpr composition whole = compose({Stages::traits...});
  using source = implied_source<each[0].takes, each[0].part == role::finisher>;
  using own_reads = join<typename Stages::reads...>;
  using reads = join<typename source::reads, own_reads,
                     list_if<whole.makes_intervals, name_of<column::if_given<column::label>>>>;
  using writes = join<list<>, typename Stages::writes...>;
  /// The columns that the rewards are made from.
  using reward_reads =
      join<typename source::reads, std::conditional_t<(Stages::traits.part < role::estimator ||
                                                       Stages::traits.takes == signal_kind::none),
                                                      typename Stages::reads, list<>>...>;

  tuple<Stages...> stages;

  /// The discount that its last signal assumes, or NaN. Throws `error` if two stages disagree.
  [[nodiscard]] double assumed_discount() const {
    double assumed = math::missing();
    each_type(list<Stages...>{},
              [&]<class, int K>() { assumed = discount_after(get<K>(stages), assumed); });
    return assumed;
  }

  /// Returns the last signal. In a base, the filter `before_estimator` runs there.
  template <nesting Nesting, class Extra = no_stage>
  auto run(auto& work, const Extra& before_estimator = {}) const {
    each_type(list<Stages...>{}, [&]<class, int K>() { agree_on_stage(work, get<K>(stages)); });
    const bool owned = work.owns_output;
    work.owns_output = owned && Nesting == nesting::outermost;
    const double rounding = std::exchange(work.rounding, work.rounding_of(reward_reads{}));
    const auto last =
        resume<Nesting, 0, false>(work, source{}.run(work, no_signal{}), before_estimator);
    work.owns_output = owned;
    work.rounding = rounding;
    return last;
  }

 private:
  /// Done stages have given `signal`.
  template <nesting Nesting, int Done, bool Filtered, class Context, class Signal, class Extra>
  auto resume(Context& work, Signal signal, const Extra& extra) const {
    constexpr stage_traits next = each[Done];
    constexpr bool is_new = Done == 0 || each[Done > 0 ? Done - 1 : 0].part != role::filter;
    constexpr bool widens = next.part == role::calibrator &&
                            given_by(next, signal_kind::intervals) == signal_kind::intervals;
    if constexpr (kind_of<Signal> == signal_kind::intervals && is_new && !widens &&
                  Nesting != nesting::term) {
      signal.values = label_intervals(work, signal.values, signal.range);
      if constexpr (Filtered) signal = weigh(work, signal, work.kept);
      if constexpr (Nesting == nesting::outermost) store_bounds(work, signal.values);
    }
    if constexpr (Nesting == nesting::outermost && Done == whole.reward_stages) {
      store_rollouts<name_of<output::reward>>(work, signal.values);
    }

    if constexpr (Done == size && whole.estimates && each[size - 1].part == role::finisher &&
                  each[size - 1].takes != signal_kind::turns) {
      return then(signal, zero_if_missing{});
    } else if constexpr (Done == size) {
      return signal;
    } else if constexpr (follows_zeros(Done)) {
      return resume<Nesting, Done + 1, Filtered>(
          work, get<Done>(stages).run(work, missing_again(work, signal)), extra);
    } else if constexpr (next.part == role::filter && has_base<Done + 1>) {
      // It judges the rewards that the base's estimator compares.
      return resume<Nesting, Done + 2, true>(
          work, get<Done + 1>(stages).run(work, signal, get<Done>(stages)), extra);
    } else {
      constexpr bool filtered = Filtered || filters<type_at<Done, Stages...>>;
      auto given = run_stage<Nesting, Done>(work, signal, extra);
      if constexpr (next.part == role::estimator &&
                    kind_of<decltype(given)> == signal_kind::rollouts) {
        // An estimator with a source of its own has not seen what a filter dropped.
        const auto advantages = weigh(work, given, work.kept);
        work.present = advantages.values;
        return resume<Nesting, Done + 1, filtered>(work, advantages, extra);
      } else if constexpr (filtered && next.part < role::estimator &&
                           (next.part == role::source || filters<type_at<Done, Stages...>>)) {
        return resume<Nesting, Done + 1, true>(work, weigh(work, given, work.kept), extra);
      } else {
        return resume<Nesting, Done + 1, filtered>(work, given, extra);
      }
    }
  }

  template <nesting Nesting, int Position>
  auto run_stage(auto& work, const auto& signal, const auto& extra) const {
    if constexpr (each[Position].takes == signal_kind::none &&
                  !std::is_same_v<decltype(signal), const no_signal&>) {
      return run_stage<Nesting, Position>(work, no_signal{}, extra);
    } else if constexpr (Nesting == nesting::base && each[Position].part == role::estimator) {
      const auto judged = extra.run(work, signal);
      return get<Position>(stages).run(work, weigh(work, judged, work.kept));
    } else if constexpr (each[Position].part == role::finisher &&
                         each[Position].takes == signal_kind::turns &&
                         (Nesting == nesting::term || is_added_up_after(Position))) {
      return get<Position>(stages).run(work, signal, turn_value::reward);
    } else {
      return get<Position>(stages).run(work, signal);
    }
  }

  /// Whether this is a finisher of tokens, just after the stage that first gave their advantages.
  static constexpr bool follows_zeros(int position) {
    if (position == 0 || each[position].part != role::finisher ||
        each[position].takes != signal_kind::tokens)
      return false;
    const stage_traits before = each[position - 1];
    return before.part == role::estimator ||
           (whole.estimates && before.part == role::finisher && before.takes == signal_kind::turns);
  }

  /// Whether a later stage scans or reduces the tokens, and so would count a copied value many
  /// times.
  static constexpr bool is_added_up_after(int position) {
    for (int later = position + 1; later < size; ++later) {
      const stage_traits stage = each[later];
      const bool scans = stage.part == role::estimator && stage.gives == signal_kind::tokens;
      const bool reduces =
          stage.takes == signal_kind::tokens && stage.gives == signal_kind::rollouts;
      if (scans || reduces || stage.part == role::filter) return true;
    }
    return false;
  }

  template <int Position>
  static constexpr bool has_base = (each[Position].part == role::estimator) &&
                                   (each[Position].also == also_takes::any_signal);
};

template <class... First, class... Second, int... I, int... J>
auto splice(const stage_sequence<First...>& first, const stage_sequence<Second...>& second,
            index_list<I...>, index_list<J...>) {
  return stage_sequence<First..., Second...>{
      {{get<I>(first.stages)}..., {get<J>(second.stages)}...}};
}

/// Checks the part's settings.
template <class Part>
auto sequence_of(const Part& part) {
  validate(part);
  return stage_sequence<decltype(as_stage(part))>{{{as_stage(part)}}};
}

template <class... Parts>
auto sequence_of(const pipeline<Parts...>& stages) {
  return access::sequence(stages);
}

template <class First, class Second, class... Rest>
auto sequence_of(const First& first, const Second& second, const Rest&... rest) {
  const auto head = sequence_of(first);
  const auto tail = sequence_of(second, rest...);
  return splice(head, tail, indices<decltype(head)::size>{}, indices<decltype(tail)::size>{});
}

template <class... Parts>
using sequence_for = decltype(sequence_of(std::declval<const Parts&>()...));

/// For a combinator's source.
template <class Sequence>
constexpr bool require_source() {
  static_assert(!Sequence::whole.estimates,
                "calibrant: a pipeline that serves as a source has no estimator");
  return require_sound<Sequence::whole.fault>() && !Sequence::whole.estimates;
}

}  // namespace detail
}  // namespace calibrant
