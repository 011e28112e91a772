// Runs stages one after another: a whole pipeline, or one inside a combinator.
#pragma once

#include <calibrant/detail/stages/roles.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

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

struct no_stage {
  using reads = list<>;

  static auto run(auto& /*work*/, const auto& signal, const upstream& /*before*/) { return signal; }
};

template <signal_kind Kind, bool AreAdvantages>
using implied_source = type_at<
    static_cast<int>(Kind) + 1,
    stage_for<member::token_reward, given_columns<columns<column::token_rewards>, AreAdvantages>>,
    no_stage, stage_for<member::reward, given_columns<columns<column::reward>>>,
    stage_for<member::bounds, given_columns<columns<column::lower, column::upper>>>,
    stage_for<member::turn_reward, given_columns<columns<column::turn_rewards>, AreAdvantages>>>;

/// A filter anywhere inside a stage drops its rollouts from the whole call.
template <class Stage>
inline constexpr bool filters = contains<name_of<output::kept>, typename Stage::writes>;

/// Whether a stage can give a value to a rollout that arrives missing.
template <class Stage>
concept may_revive = sees_missing<typename Stage::policy_type>;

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

/// Takes the discount that the rewards so far assume, and gives that after this stage. After a
/// stage that adds rewards up with its `gamma`, later ones may have any.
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

/// Where a sequence stands. Only the `outermost` writes `output::reward` and the bounds. A `base`
/// gives advantages to a combinator. A `term` gives it a part of the reward, and so gets no label,
/// which stands for the whole.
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

  /// Returns the last signal, with its marks. In a base, `filter` runs just before the estimator.
  template <nesting Nesting, class Filter = no_stage>
  auto run(auto& work, const upstream& outer, const Filter& filter = {}) const {
    each_type(list<Stages...>{}, [&]<class, int K>() { agree_on_stage(work, get<K>(stages)); });
    const upstream start{
        {outer.marks.kept}, work.rounding_of(reward_reads{}), Nesting == nesting::outermost};
    return run_from<Nesting, 0, false>(work, source{}.run(work, no_signal{}, start), start, filter);
  }

 private:
  /// Runs the stages from the one at Position on. Filtered says whether an earlier one filters.
  template <nesting Nesting, int Position, bool Filtered>
  auto run_from(auto& work, const auto& given, upstream before, const auto& filter) const {
    const auto signal = settle<Nesting, Position, Filtered>(work, given, before.marks);
    if constexpr (Position == size) {
      if constexpr (ends_in_missing_tokens()) {
        return with_marks(zero_if_missing(signal), before.marks);
      } else {
        return with_marks(signal, before.marks);
      }
    } else if constexpr (each[Position].part == role::filter && has_base<Position + 1>) {
      // It judges the rewards that the base's estimator compares.
      const auto next = get<Position + 1>(stages).run(work, signal, before, get<Position>(stages));
      return run_from<Nesting, Position + 2, true>(work, next.signal, before.after(next.marks),
                                                   filter);
    } else {
      constexpr bool filtered = Filtered || filters<type_at<Position, Stages...>>;
      before.is_added_up = Nesting == nesting::term || is_added_up_after(Position);
      const auto next = leave_out<Position, filtered>(
          work, run_stage<Nesting, Position>(work, signal, before, filter));
      return run_from<Nesting, Position + 1, filtered>(work, next.signal, before.after(next.marks),
                                                       filter);
    }
  }

  /// Once the stages before Position have finished the rewards, replaces each labelled
  /// rollout's interval by its label, and writes the outputs for rewards and bounds.
  template <nesting Nesting, int Position, bool Filtered, class Signal>
  static Signal settle([[maybe_unused]] auto& work, Signal signal,
                       [[maybe_unused]] row_marks marks) {
    constexpr stage_traits next = each[Position];
    constexpr bool is_new =
        Position == 0 || each[Position > 0 ? Position - 1 : 0].part != role::filter;
    constexpr bool widens = next.part == role::calibrator &&
                            given_by(next, signal_kind::intervals) == signal_kind::intervals;
    if constexpr (kind_of<Signal> == signal_kind::intervals && is_new && !widens &&
                  Nesting != nesting::term) {
      signal.values = label_intervals(work, signal.values, signal.range);
      if constexpr (Filtered) signal = weigh(work, signal, marks.kept);
      if constexpr (Nesting == nesting::outermost) store_bounds(work, signal.values);
    }
    if constexpr (Nesting == nesting::outermost && Position == whole.reward_stages) {
      store_rollouts<name_of<output::reward>>(work, signal.values);
    }
    return signal;
  }

  template <nesting Nesting, int Position, class Signal>
  auto run_stage(auto& work, [[maybe_unused]] const Signal& signal, const upstream& before,
                 [[maybe_unused]] const auto& filter) const {
    const auto& stage = get<Position>(stages);
    if constexpr (each[Position].takes == signal_kind::none && !std::is_same_v<Signal, no_signal>) {
      // A source after a filter starts anew.
      return run_stage<Nesting, Position>(work, no_signal{}, before, filter);
    } else if constexpr (Nesting == nesting::base && each[Position].part == role::estimator) {
      const auto judged = with_marks(filter.run(work, signal, before), before.marks);
      return with_marks(stage.run(work, weigh(work, judged.signal, judged.marks.kept),
                                  before.after(judged.marks)),
                        judged.marks);
    } else if constexpr (follows_zeros(Position)) {
      return with_marks(stage.run(work, missing_again(work, signal, before), before), before.marks);
    } else {
      return with_marks(stage.run(work, signal, before), before.marks);
    }
  }

  /// Makes the rollouts that have been left out missing again in what the stage at Position gave.
  template <int Position, bool Filtered, class Signal>
  static auto leave_out([[maybe_unused]] auto& work, const marked<Signal>& given) {
    using stage = type_at<Position, Stages...>;
    constexpr role part = stage::traits.part;
    if constexpr (part == role::estimator && kind_of<Signal> == signal_kind::rollouts) {
      // An estimator with a source of its own has not seen what a filter dropped.
      const auto advantages = weigh(work, given.signal, given.marks.kept);
      return with_marks(advantages, {given.marks.kept, advantages.values});
    } else if constexpr (Filtered && part < role::estimator &&
                         (part == role::source || filters<stage> || may_revive<stage>)) {
      return with_marks(weigh(work, given.signal, given.marks.kept), given.marks);
    } else if constexpr (part == role::finisher && whole.estimates && may_revive<stage> &&
                         (each[Position].takes != signal_kind::turns ||
                          kind_of<Signal> != signal_kind::tokens)) {
      return with_marks(
          weigh(work, given.signal, map_rollouts(work, mark_present{given.marks.present})),
          given.marks);
    } else {
      return given;
    }
  }

  /// A finisher keeps a missing rollout's tokens NaN, unless it has put turns on them.
  static constexpr bool ends_in_missing_tokens() {
    const stage_traits last = each[size - 1];
    return whole.estimates && last.part == role::finisher && last.gives == signal_kind::tokens &&
           last.takes != signal_kind::turns;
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

  /// Whether a later stage scans or reduces the tokens.
  static constexpr bool is_added_up_after(int position) {
    for (int later = position + 1; later < size; ++later) {
      const stage_traits stage = each[later];
      const bool accumulates = stage.part == role::estimator && stage.gives == signal_kind::tokens;
      const bool reduces =
          stage.takes == signal_kind::tokens && stage.gives == signal_kind::rollouts;
      if (accumulates || reduces || stage.part == role::filter) return true;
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
}  // namespace calibrant::inline CALIBRANT_RELEASE
