// What a pipeline's call needs, and how its last signal reaches the outputs.
#pragma once

#include <calibrant/detail/stages/sequence.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

namespace of_rollouts {
CALIBRANT_DETAIL_OUTPUT(advantages, per_rollout);
}  // namespace of_rollouts
namespace of_tokens {
CALIBRANT_DETAIL_OUTPUT(advantages, per_token);
}  // namespace of_tokens
namespace of_turns {
CALIBRANT_DETAIL_OUTPUT(advantages, per_turn);
}  // namespace of_turns

template <signal_kind Kind>
using main_output =
    std::conditional_t<Kind == signal_kind::tokens, name_of<of_tokens::advantages>,
                       std::conditional_t<Kind == signal_kind::turns, name_of<of_turns::advantages>,
                                          name_of<of_rollouts::advantages>>>;

template <class Sequence>
using outputs_of = join<typename Sequence::writes,
                        list_if<Sequence::whole.reward_stages >= 0, name_of<output::reward>>,
                        list_if<Sequence::whole.estimates, name_of<output::missing>>,
                        std::conditional_t<Sequence::whole.makes_intervals,
                                           columns<output::lower, output::upper>, list<>>>;

template <class... Names>
join<list_if<!Names::optional, typename Names::stored>...> required_in(list<Names...>);

template <class Batch, bool NeedsGroups, class Reads, class Writes, class... Outputs>
constexpr bool require_arguments() {
  constexpr bool grouped = !NeedsGroups || !std::is_same_v<typename Batch::group_space, ungrouped>;
  static_assert(grouped, "calibrant: this pipeline needs groups; give the batch a group_index");
  return grouped &&
         require_all<typename Batch::inputs_type::names>(decltype(required_in(Reads{})){}) &&
         require_all<Writes>(list<typename Outputs::name...>{});
}

template <class... Names>
list<typename Names::stored...> stored_names(list<Names...>);

template <class... Names>
join<list<typename Names::stored...>, decltype(stored_names(typename Names::ends{}))...> touched_by(
    list<Names...>);

/// Throws if the batch has one of Names, and Reads has not. Any other spare column changes nothing.
template <class Reads, class... Names>
void refuse_unread(const auto& work, list<Names...> /*names*/, const char* remedy) {
  each_type(list<Names...>{}, [&]<class Name, int>() {
    if (!contains<Name, decltype(touched_by(Reads{}))> && work.template given<Name>())
      fail("no stage reads `", Name::text, "`, so it would be lost; ", remedy);
  });
}

/// A source that runs alone may share its batch with other pipelines.
template <class Sequence>
void refuse_unread_rewards(const auto& work) {
  using reads = typename Sequence::reads;
  if constexpr (Sequence::whole.estimates || Sequence::each[0].takes != signal_kind::none) {
    refuse_unread<reads>(work,
                         columns<column::reward, column::token_rewards, column::turn_rewards,
                                 column::reward_parts>{},
                         "add its source with reward::sum, or leave it out of the batch");
  }
  refuse_unread<reads>(work, columns<column::label>{},
                       "labels count only for intervals and label budgets");
}

template <bool MayBeMissing, class Value>
void write_signal(auto& work, const by_rollout<Value>& signal) {
  store_rollouts<name_of<of_rollouts::advantages>>(work, midpoints(work, signal),
                                                   MayBeMissing ? math::missing() : 0);
}

template <bool MayBeMissing, class Context, class Signal>
void store(Context& work, const marked<Signal>& last) {
  write_signal<MayBeMissing>(work, last.signal);
  store_rollouts<name_of<output::kept>, false>(work, last.marks.kept, 0);
  if constexpr (Context::template wants<name_of<output::missing>>) {
    store_rollouts<name_of<output::missing>, false>(
        work, map_rollouts(work, mark_present{last.marks.present, 0}), 1);
  }
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
