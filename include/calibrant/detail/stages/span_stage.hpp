// The stage that hands a policy a whole group or row, and writes its result back.
#pragma once

#include <calibrant/detail/stages/rollout_stages.hpp>
#include <calibrant/detail/stages/span_call.hpp>
#include <calibrant/detail/stages/span_signature.hpp>
#include <calibrant/detail/stages/turn_stages.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

template <class Extent>
inline constexpr signal_kind kind_for =
    std::is_void_v<Extent>                ? signal_kind::none
    : std::is_same_v<Extent, per_rollout> ? signal_kind::rollouts
    : std::is_same_v<Extent, per_token>   ? signal_kind::tokens
                                          : signal_kind::turns;

struct count_missing_rewards {
  const double* rewards;
  mean_terms missing;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    missing.set(row, is_present(rewards[row]) ? 0 : 1);
  }
};

template <one_of<member::map_group, member::map_row> Member, class Part>
struct stage_for<Member, Part> : stage_base<Member, Part> {
  using policy = policy_of<Part>;
  using takes = typename policy::role::takes;
  using gives = typename policy::role::gives;
  static constexpr role own_role = policy::role::part;
  static constexpr bool by_group = std::is_same_v<Member, member::map_group>;
  static constexpr stage_traits traits{own_role,
                                       kind_for<takes>,
                                       kind_for<gives>,
                                       by_group || reads_episodes(reads_of<policy>{}),
                                       also_takes::nothing,
                                       effects_of<policy>()};

  template <class Context, class Signal>
  auto run(Context& work, const Signal& signal, const upstream& before) const {
    return run_with(work, signal, before, reads_of<policy>{}, indices<reads_of<policy>::size>{},
                    scratch_of<policy>{}, reports_of<policy>{});
  }

 private:
  template <class Context, class Signal, class... Names, int... C, class... Scratch, class... Notes>
  auto run_with(Context& work, const Signal& signal, const upstream& before, list<Names...> names,
                index_list<C...> /*places*/, list<Scratch...> /*scratch*/,
                list<Notes...> /*notes*/) const {
    const policy& own = this->policy_in(work);
    using extents =
        distinct<join<list_if<is_ragged<takes>, takes>, list_if<is_ragged<gives>, gives>,
                      list_if<is_ragged<typename Names::extent>, typename Names::extent>...,
                      list_if<is_ragged<typename Scratch::template extent<gives>>,
                              typename Scratch::template extent<gives>>...>>;
    group_table table{.rollouts = work.rollouts(), .own_rollouts = work.rollouts()};
    if constexpr (by_group) {
      // Ranks exchange values of rollouts, but no tokens, and a row's number means nothing there.
      constexpr bool exchanges = extents::size == 0 && ((Names::how != reading::place) && ...);
      table = exchanges ? work.groups_on_any_rank() : work.groups();
    }
    [[maybe_unused]] const double rounding = math::max(before.rounding, work.rounding_of(names));
    const double* rewards = nullptr;
    if constexpr (std::is_same_v<takes, per_rollout>) rewards = signal.values;
    const auto result = result_for(work, table, rewards, before);
    // In braces, so that the columns are checked in their order.
    [[maybe_unused]] const tuple<decltype(input_for<Names, extents>(work, table))...> inputs{
        {input_for<Names, extents>(work, table)}...};
    const auto launch_with = [&](const auto&... given) {
      launch(work, own, table, extents{}, given..., result, get<C>(inputs)...,
             scratch_for<Scratch>(work, table, rounding)...,
             note_parameter<Notes::kind>{
                 span_parameter<note_argument<Notes::kind, double>, per_rollout>::allocate(
                     work, table)}...);
    };
    if constexpr (std::is_void_v<takes>) {
      launch_with();
    } else {
      launch_with(signal_for(work, table, signal, before));
    }
    if constexpr (own_role == role::source && !is_ragged<gives>) {
      work.for_each(
          work.rollouts(),
          count_missing_rewards{result.marks, work.add_mean("missing_rewards", work.rollouts())});
    } else if constexpr (by_group && own_role == role::estimator) {
      require_comparisons(work, is_ragged<gives> ? nullptr : rewards, result.marks);
    }

    row_marks marks = before.marks;
    if (own_role == role::estimator) marks.present = result.marks;
    if constexpr (std::is_same_v<gives, per_token>) {
      return with_marks(stored_in(result.output), marks);
    } else if constexpr (std::is_same_v<gives, per_turn>) {
      return with_marks(by_turn{{work.template layout<per_turn>()}, result.output.data}, marks);
    } else {
      by_rollout<double> values{result.marks, range_of(own)};
      if constexpr (std::is_same_v<takes, per_rollout>) values.range = range_of(own, signal.range);
      return with_marks(values, marks);
    }
  }

  template <class... Extents, class... Parameters>
  static void launch(auto& work, const policy& own, const group_table& table,
                     list<Extents...> extents, const Parameters&... parameters) {
    using own_axes = tuple<decltype(span_axis_of<Extents, by_group>(work, table))...>;
    map_spans<Member, policy, decltype(extents), own_axes, Parameters...> kernel{
        own,
        {table, work.template scratch<index_t>(table.rollouts),
         work.template scratch<index_t>(table.rollouts)},
        {{span_axis_of<Extents, by_group>(work, table)}...},
        {{parameters}...}};
    constexpr int first_note = static_cast<int>(sizeof...(Parameters)) - reports_of<policy>::size;
    // Of two faults the earlier check's is reported, so the result's comes last.
    constexpr int result = decltype(kernel)::result;
    each_type(list<Parameters...>{}, [&]<class, int P>() {
      if (P != result) get<P>(kernel.parameters).declare(work);
    });
    each_type(reports_of<policy>{}, [&]<class Note, int N>() {
      get<first_note + N>(kernel.parameters).sink = note_sink::declare<Note, scope::rollout>(work);
    });
    get<result>(kernel.parameters).declare(work);
    if (by_group && own_role == role::estimator) {
      kernel.lone = table.spans_ranks ? work.add_shared_mean("lone_groups", table.rollouts)
                                      : work.add_mean("lone_groups", table.rollouts);
    }
    work.for_each(table.rollouts, kernel,
                  (32 + ... + (8 * work.template layout<Extents>().tokens_per(table.rollouts))));
    each_type(reports_of<policy>{}, [&]<class Note, int N>() {
      if constexpr (Note::kind == note_kind::output)
        store_rollouts<typename Note::column>(work,
                                              get<first_note + N>(kernel.parameters).sink.records);
    });
  }

  template <class Context>
  static auto result_for(Context& work, const group_table& table,
                         [[maybe_unused]] const double* rewards,
                         [[maybe_unused]] const upstream& before) {
    const span_result<gives> result{
        span_parameter<double, gives>::allocate(work, table),
        work.template scratch<double>(work.rollouts()),
        own_role == role::source || (sees_missing<policy> && own_role != role::finisher)};
    constexpr bool is_estimator = own_role == role::estimator;
    if constexpr (std::is_same_v<gives, per_token>) {
      using real = real_of<Context>;
      // The stage that first puts advantages on tokens gives 0 to those of a missing rollout.
      const bool zeros =
          is_estimator || (std::is_same_v<takes, per_turn> && before.marks.present != nullptr);
      return ragged_result<real, gives>{
          result,       before.token_buffer(work),        before.marks.kept, rewards,
          is_estimator, zeros ? 0 : math::missing<real>()};
    } else if constexpr (std::is_same_v<gives, per_turn>) {
      const turn_slots slots{work.template layout<per_turn>()};
      return ragged_result<double, gives>{
          result,
          dense_stream(work.template scratch<double>(slots.count()), slots.layout),
          before.marks.kept,
          rewards,
          is_estimator,
          math::missing()};
    } else {
      return rollout_result{result};
    }
  }

  template <class Context, class Signal>
  static auto signal_for(Context& work, const group_table& table, const Signal& signal,
                         const upstream& before) {
    const auto room = span_parameter<double, takes>::allocate(work, table);
    if constexpr (std::is_same_v<takes, per_token>) {
      return ragged_input<stored_values, real_of<Context>, takes>{
          {room}, stored(work, as_tokens(work, signal), before).inputs[0]};
    } else if constexpr (std::is_same_v<takes, per_turn>) {
      return ragged_input<stored_values, double, takes>{
          {room}, dense_stream(signal.values, signal.slots.layout)};
    } else {
      return rollout_input{{room},
                           on_all_ranks(work, table, signal.values),
                           "reward",
                           own_role == role::estimator ? before.rounding : 0};
    }
  }

  template <class Name, class Extents, class Context>
  static auto input_for(Context& work, const group_table& table) {
    static_assert(Name::how != reading::in_place && Name::how != reading::next &&
                      (Name::how != reading::place || by_group),
                  "calibrant: `column::in_place` and `column::next` have no meaning for spans, nor "
                  "`column::place` for a row");
    using extent = typename Name::extent;
    const auto room =
        span_parameter<column_element<Name>,
                       std::conditional_t<is_ragged<extent>, extent, per_rollout>>::allocate(work,
                                                                                             table);
    if constexpr (is_ragged<extent> && Context::template has<Name>) {
      const auto given = as_stream(work.template input<Name>());
      using element = pointee<decltype(given.data)>;
      const ragged_input<typename Name::stored, element, extent> input{
          {room}, given, if_absent<Name>};
      if constexpr (contains<typename Name::stored,
                             columns<column::turn_begin, column::turn_end>> &&
                    contains<per_token, Extents>) {
        const auto mask = work.template mask<per_token>();
        return bound_input<typename Name::stored, element, pointee<decltype(mask.data)>>{
            input, work.template layout<per_token>(), mask};
      } else {
        return input;
      }
    } else if constexpr (is_ragged<extent>) {
      return ragged_input<typename Name::stored, double, extent>{{room}, {}, if_absent<Name>};
    } else if constexpr (has_features<Name>) {
      constexpr bool by_peer = by_group && std::is_same_v<extent, per_peer>;
      feature_reader copy = reader_of<Name>(work);
      if (table.spans_ranks) copy.values = work.gather_rows(copy.values, copy.width);
      return feature_input<typename Name::stored>{
          {room},
          copy.values,
          copy.width,
          by_peer && copy.width > 0 ? work.template scratch<double>(table.rollouts * copy.width)
                                    : nullptr};
    } else if constexpr (Name::how == reading::place) {
      return place_input<typename Name::stored>{{room}, row_column<Name>(work)};
    } else {
      return rollout_input{{room}, on_all_ranks(work, table, row_column<Name>(work)), Name::text};
    }
  }

  template <class Entry>
  static auto scratch_for(auto& work, const group_table& table, [[maybe_unused]] double rounding) {
    using extent = typename Entry::template extent<gives>;
    if constexpr (std::is_same_v<typename Entry::element, reward_list>) {
      return list_parameter<extent>{span_parameter<double, extent>::allocate(work, table),
                                    rounding};
    } else {
      return span_parameter<typename Entry::element, extent>::allocate(work, table);
    }
  }

  static const double* on_all_ranks(auto& work, const group_table& table, const double* values) {
    return table.spans_ranks && values != nullptr ? work.gather_rows(values) : values;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
