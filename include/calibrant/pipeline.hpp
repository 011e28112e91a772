// Composes a reward source, calibrators, a filter and an estimator at compile time.
#pragma once

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include <calibrant/detail/engine/stage.hpp>
#include <calibrant/detail/engine/turns.hpp>
#include <calibrant/detail/stages/composition.hpp>
#include <calibrant/reward/given.hpp>
#include <calibrant/reward/judge_interval.hpp>

namespace calibrant {
namespace detail {

namespace by_rollout {
CALIBRANT_DETAIL_OUTPUT(advantages, per_rollout);
}  // namespace by_rollout
namespace by_token {
CALIBRANT_DETAIL_OUTPUT(advantages, per_token);
}  // namespace by_token
namespace by_turn {
CALIBRANT_DETAIL_OUTPUT(advantages, per_turn);
}  // namespace by_turn

/// A pipeline's stages, from its source on.
template <class... Stages>
struct stage_sequence {
  static constexpr composition whole = compose({Stages::traits...});
  static constexpr bool sound = require_sound<whole.fault>();
  using reads = join<typename Stages::reads...>;
  using writes = join<std::conditional_t<whole.reward_stage >= 0, columns<output::reward>, list<>>,
                      typename Stages::writes...>;
  using main_output = std::conditional_t<
      whole.gives == signal_kind::tokens, name_of<by_token::advantages>,
      std::conditional_t<whole.gives == signal_kind::turns, name_of<by_turn::advantages>,
                         name_of<by_rollout::advantages>>>;

  std::tuple<Stages...> stages;

  template <int Position = 0, class Context, class Signal>
  void run(Context& work, const Signal& signal) const {
    if constexpr (Position < static_cast<int>(sizeof...(Stages))) {
      const auto next = std::get<Position>(stages).run(work, signal);
      using reward = name_of<output::reward>;
      if constexpr (Position == whole.reward_stage && Context::template wants<reward>) {
        store_reals<reward>(work, next.values);
      }
      run<Position + 1>(work, next);
    } else if constexpr (whole.gives == signal_kind::tokens) {
      store_tokens<!whole.estimates>(work, signal);
    } else if constexpr (whole.gives == signal_kind::turns) {
      store_turns(work, signal);
    } else if constexpr (whole.gives == signal_kind::intervals) {
      store_point<main_output>(work, signal.values, interval_point::midpoint);
    } else {
      store_rollouts(work, signal.values, work.main_output(), main_output::text);
    }
  }
};

/// A pipeline that names no source reads the rewards that its first stage takes.
template <class First, class... Rest>
auto with_source(const First& first, const Rest&... rest) {
  if constexpr (First::traits.takes == signal_kind::none) {
    return stage_sequence<First, Rest...>{{first, rest...}};
  } else if constexpr (First::traits.takes == signal_kind::rollouts) {
    return with_source(as_stage(reward::outcome{}), first, rest...);
  } else if constexpr (First::traits.takes == signal_kind::intervals) {
    return with_source(as_stage(reward::judge_interval{}), first, rest...);
  } else if constexpr (First::traits.takes == signal_kind::turns) {
    return with_source(given_turns{}, first, rest...);
  } else {
    return with_source(as_stage(reward::given_tokens{}), first, rest...);
  }
}

}  // namespace detail

/// `pipeline(source, calibrators..., filter, estimator, broadcast, whiten)`. Each part may be left
/// out, so one stage can run alone; without an estimator the output is the rewards themselves, or
/// the midpoints of their intervals.
/// Throws `error` if a setting is out of range.
template <class... Parts>
class pipeline {
  static_assert(sizeof...(Parts) > 0 && (detail::pipeline_part<Parts> && ...),
                "calibrant: each part of a pipeline must be a trivially copyable reward source, "
                "calibrator, filter or estimator, with the members that core/concepts.hpp lists; "
                "a factor goes inside calibrate::reliability_product");

  using sequence = decltype(detail::with_source(std::declval<detail::stage_of<Parts>>()...));
  static constexpr bool sound = sequence::sound;

 public:
  explicit pipeline(const Parts&... parts)
      : sequence_(detail::with_source(detail::as_stage(parts)...)) {
    static_cast<void>(sound);
    (detail::validate(parts), ...);
  }

  /// Fills `advantages`, which has one value a rollout or, if the last stage works on tokens or
  /// turns, the shape of their columns. Further outputs are named: `output::returns = returns`.
  /// Throws `error` for a wrong shape. On a GPU it enqueues the work and does not wait.
  template <back_end Backend, class Batch, class Advantages, class... Outputs>
  result<Backend> operator()(Backend& on, const Batch& data, Advantages&& advantages,
                             const Outputs&... outputs) const {
    constexpr bool grouped = !sequence::whole.needs_groups ||
                             !std::is_same_v<typename Batch::group_space, detail::ungrouped>;
    static_assert(grouped, "calibrant: this pipeline needs groups; give the batch a group_index");
    constexpr bool complete =
        detail::require_all<typename Batch::inputs_type::names>(typename sequence::reads{}) &&
        detail::require_all<typename sequence::writes>(detail::list<typename Outputs::name...>{});

    const detail::keyword<typename sequence::main_output> main;
    detail::context work(on, data, main = std::forward<Advantages>(advantages), outputs...);
    // The condition keeps the compiler's report to the one sentence that explains it.
    if constexpr (sound && grouped && complete) sequence_.run(work, detail::no_signal{});
    return work.finish();
  }

 private:
  sequence sequence_;
};

}  // namespace calibrant
