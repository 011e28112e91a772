// The stage that hands a policy a whole group or row, and writes its result back.
#pragma once

#include <calibrant/detail/engine/span_parameters.hpp>
#include <calibrant/detail/stages/rollout_stages.hpp>
#include <calibrant/detail/stages/turn_stages.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

template <class Extent>
inline constexpr signal_kind kind_for =
    std::is_void_v<Extent>                ? signal_kind::none
    : std::is_same_v<Extent, per_rollout> ? signal_kind::rollouts
    : std::is_same_v<Extent, per_token>   ? signal_kind::tokens
                                          : signal_kind::turns;

template <role Part, class Takes, class Gives>
struct span_role {
  static_assert(contains<Gives, list<per_rollout, per_token, per_turn>> &&
                    (contains<Takes, list<per_rollout, per_token, per_turn>> ||
                     (std::is_void_v<Takes> && (Part == role::source || Part == role::estimator))),
                "calibrant: a `role` takes and gives per_rollout, per_token or per_turn");
  static constexpr role part = Part;
  using takes = Takes;
  using gives = Gives;
};

template <class T, class Extent>
struct scratch_type {
  using element = T;
  template <class Usual>
  using extent = std::conditional_t<std::is_void_v<Extent>, Usual, Extent>;
};

/// A bare type is scratch like the result.
template <class Entry>
struct scratch_entry : std::type_identity<scratch_type<Entry, void>> {};
template <class T, class Extent>
struct scratch_entry<scratch_type<T, Extent>> : std::type_identity<scratch_type<T, Extent>> {};

template <class Extent>
struct list_parameter : span_parameter<double, Extent> {
  double rounding;

  template <class Members, class Axis>
  [[nodiscard]] CALIBRANT_INLINE reward_list argument(const Members& members,
                                                      const Axis& axis) const {
    return {this->flat(members, axis).begin(), rounding};
  }
};

/// It takes only the note's kind, since nvcc loses a text in a kernel's template arguments.
template <note_kind Kind>
struct note_parameter : span_parameter<note_argument<Kind, double>, per_rollout> {
  note_sink sink{};

  template <class Members>
  CALIBRANT_INLINE bool load(const Members& members, no_axis /*axis*/) const {
    for (index_t member = 0; member < members.size; ++member)
      this->data[members.first + member] = unset_note<Kind, double>();
    return true;
  }

  /// An episode counts once, but each of its rows gets an output.
  template <class Members>
  CALIBRANT_INLINE void store(const Members& members, no_axis axis) const {
    if constexpr (Kind == note_kind::refusal) {
      unsigned char any = 0;
      for (const bool refused : this->flat(members, axis)) any |= refused ? 1 : 0;
      if (any == 0) return;
    }
    for (index_t position = members.first; position < members.end; ++position) {
      const index_t row = members.own(members.row_at(position));
      if (row < 0) continue;
      sink.enter(row);
      const index_t place = members.places[members.row_at(position)];
      if (place >= 0 && (Kind == note_kind::output || !members.continues(position)))
        sink.template keep<Kind>(site_of(row, place == 0), this->flat(members, axis)[place]);
    }
  }
};

template <class Policy>
concept fills_missing = requires {
  requires Policy::fills_missing;
};

/// Axes holds one `span_axis` for each of Extents. Parameters are in the function's order.
template <class Member, class Policy, class Extents, class Axes, class... Parameters>
struct map_spans {
  static constexpr bool by_group = std::is_same_v<Member, member::map_group>;
  static constexpr bool has_signal = !std::is_void_v<typename Policy::role::takes>;
  static constexpr int result = has_signal ? 1 : 0;
  /// Whether the policy sees rollouts that are missing, but must give them no advantage.
  static constexpr bool hides_missing = has_signal && sees_missing<Policy> &&
                                        !fills_missing<Policy> &&
                                        Policy::role::part == role::estimator;

  Policy policy;
  span_members<by_group> all;
  Axes axes;
  tuple<Parameters...> parameters;
  /// The terms of `lone_groups`, by position. Only an estimator of groups has them.
  mean_terms lone{};

  CALIBRANT_HOST_DEVICE void operator()(index_t first) const {
    span_members<by_group> members = all;
    members.first = first;
    members.end = by_group ? members.table.group_end[first] : first + 1;
    if (members.end == 0) return;
    choose(members);
    run(members, indices<Extents::size>{}, indices<sizeof...(Parameters)>{});
    if (lone.records == nullptr) return;
    index_t present = 0;
    for (index_t member = 0; member < members.size && present < 2; ++member)
      present += get<result>(parameters).is_present(members, member) ? 1 : 0;
    for (index_t position = first; position < members.end; ++position)
      lone.set(position, present == 1 ? 1 : 0, position == first && present > 0);
  }

  CALIBRANT_INLINE void choose(span_members<by_group>& members) const {
    for (index_t position = members.first; position < members.end;) {
      bool whole = true;
      if constexpr (has_signal && !sees_missing<Policy>)
        whole = get<0>(parameters).is_whole(members, axis_of<0>(), position);
      const index_t place = whole ? members.size++ : -1;
      if (place >= 0) members.starts[members.first + place] = position;
      position = members.each_row(position, [&](index_t row) { members.places[row] = place; });
    }
  }

  template <int... A, int... P>
  CALIBRANT_INLINE void run(const span_members<by_group>& members, index_list<A...> /*axes*/,
                            index_list<P...> /*parameters*/) const {
    (get<A>(axes).measure(members), ...);
    bool sound = true;
    ((sound = math::both(sound, get<P>(parameters).load(members, axis_of<P>()))), ...);
    if (!sound) return;
    if (members.size > 0)
      Member::call(policy, get<P>(parameters).argument(members, axis_of<P>())...);
    if constexpr (hides_missing) {
      for (index_t member = 0; member < members.size; ++member) {
        if (!get<0>(parameters)
                 .is_whole(members, axis_of<0>(), members.starts[members.first + member]))
          get<1>(parameters).leave_out(members, axis_of<1>(), member);
      }
    }
    (get<P>(parameters).store(members, axis_of<P>()), ...);
  }

  template <int P>
  [[nodiscard]] CALIBRANT_INLINE auto axis_of() const {
    using extent = typename type_at<P, Parameters...>::extent;
    if constexpr (is_ragged<extent>) {
      return get<position_in<extent, Extents>>(axes);
    } else {
      return no_axis{};
    }
  }
};

struct count_missing_rewards {
  const double* rewards;
  mean_terms missing;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    missing.set(row, is_present(rewards[row]) ? 0 : 1);
  }
};

template <class Entry, class Role, bool ByGroup>
using scratch_argument = std::conditional_t<
    std::is_same_v<typename Entry::element, reward_list>, reward_list,
    span_argument<typename Entry::element, typename Entry::template extent<typename Role::gives>,
                  ByGroup>>;

template <class Name>
using column_element =
    std::conditional_t<Name::how == reading::place, index_t,
                       std::conditional_t<has_features<Name>, feature_row, double>>;

template <class Role, bool ByGroup, class... Names, class... Scratch, class... Notes>
join<list_if<!std::is_void_v<typename Role::takes>,
             span_argument<const double, typename Role::takes, ByGroup>>,
     list<span_argument<double, typename Role::gives, ByGroup>,
          span_argument<const column_element<Names>, typename Names::extent, ByGroup>...,
          scratch_argument<Scratch, Role, ByGroup>...,
          span_argument<note_argument<Notes::kind, double>, per_rollout, ByGroup>...>>
    span_arguments(list<Names...>, list<Scratch...>, list<Notes...>);

template <class Policy, class Member>
struct span_signature {
  /// Whether it would take its Kth argument as a copy, although it is meant to set that.
  template <int K, class... Given, int... I>
  static constexpr bool loses(index_list<I...> /*places*/) {
    using meant = type_at<K, std::remove_reference_t<Given>...>;
    return (... || (I == K && std::is_same_v<Given, meant&>)) &&
           callable_with<Member, Policy, std::conditional_t<I == K, meant, Given>...>;
  }

  template <class... Given, int... I>
  static constexpr bool takes(list<Given...> /*arguments*/, index_list<I...> places) {
    if constexpr (callable_with<Member, Policy, Given...>) {
      return std::is_void_v<call_result<Member, Policy, Given...>> &&
             !(loses<I, Given...>(places) || ...);
    } else {
      return false;
    }
  }

  using arguments =
      decltype(span_arguments<typename Policy::role, std::is_same_v<Member, member::map_group>>(
          reads_of<Policy>{}, scratch_of<Policy>{}, reports_of<Policy>{}));
  static constexpr bool fits = takes(arguments{}, indices<arguments::size>{});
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
          slots.stream(work.template scratch<double>(slots.count())),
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
      return ragged_input<stored_values, double, takes>{{room}, signal.slots.stream(signal.values)};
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
      const ragged_input<typename Name::stored, element, extent> input{{room}, given};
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
      return ragged_input<typename Name::stored, double, extent>{{room}, {}};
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
