// A policy's function for a token, bound to its columns and its notes: the base of a chain's step.
#pragma once

#include <calibrant/detail/engine/shifted_tokens.hpp>
#include <calibrant/detail/stages/policy_stage.hpp>
#include <calibrant/detail/stages/row_signals.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

template <class... Notes>
constexpr int count_notes(list<Notes...> /*notes*/, note_kind first, note_kind last, int end) {
  const note_kind kinds[] = {Notes::kind..., first};
  int count = 0;
  for (int i = 0; i < end; ++i) count += kinds[i] >= first && kinds[i] <= last ? 1 : 0;
  return count;
}

/// Counts the first End notes that are of this Kind. All diagnostics count as one kind.
template <class Notes, note_kind Kind, int End = Notes::size>
inline constexpr int notes_like = Kind <= note_kind::ratio
                                      ? count_notes(Notes{}, note_kind::mean, note_kind::ratio, End)
                                      : count_notes(Notes{}, Kind, Kind, End);

template <class Needs, class Streams>
inline constexpr bool may_have = true;
template <class Name, class Streams>
inline constexpr bool may_have<list<Name>, Streams> =
    !is_on_tokens<Name> || contains<Name, Streams>;

template <class Name>
using stream_name =
    std::conditional_t<Name::how == reading::next || Name::how == reading::at_truncation, Name,
                       typename Name::stored>;

template <class Names>
inline constexpr bool any_per_rollout = false;
template <class... Names>
inline constexpr bool any_per_rollout<list<Names...>> = (is_per_rollout<Names> || ...);

template <class Policy>
concept takes_densities = requires(const Policy policy) {
  policy.continuous_actions;
};

/// Streams are the token columns that the batch has. Any other is a constant NaN, which folds away.
template <class Member, class Policy, class Real, class Streams, class Plan>
struct token_call : token_step {
  using reads = Streams;
  using names = typename Member::template columns<Policy>;
  using notes = typename Member::template notes<Policy>;
  using logprobs = logprob_columns_of<Policy>;
  static constexpr int refusal_count = notes_like<notes, note_kind::refusal>;
  static constexpr int rule_count = refusal_count + logprobs::size;
  static constexpr int sum_count = 2 * notes_like<notes, note_kind::mean>;
  static constexpr int further_outputs = notes_like<notes, note_kind::output>;
  static constexpr bool takes_missing = sees_missing<Policy>;
  static constexpr bool reads_row = any_per_rollout<names>;

  Policy policy;
  const Plan* planned;
  Plan plan{};
  array<row_value<Real>, names::size> row_values{};

  CALIBRANT_INLINE void enter(index_t row) {
    if constexpr (fits<Plan>) plan = *planned;
    unroll<names::size>([&](int i) { row_values[i].enter(row); });
  }

  /// Where the signal is not `present`, the columns may hold anything. Further outputs are scaled.
  template <class At, class Inputs, class Sink, class... Leading>
  CALIBRANT_INLINE auto evaluate(const Inputs& inputs, Sink& sink, bool present, Real scale,
                                 Leading... leading) const {
    using n = indices<notes::size>;
    if constexpr (fits<Plan>) {
      return invoke<At>(inputs, sink, present, scale, names{}, indices<names::size>{}, notes{}, n{},
                        leading..., plan);
    } else {
      return invoke<At>(inputs, sink, present, scale, names{}, indices<names::size>{}, notes{}, n{},
                        leading...);
    }
  }

  void describe_rules([[maybe_unused]] check_text* rules) const {
    each_type(notes{}, [&]<class Note, int>() {
      if (Note::kind == note_kind::refusal) *rules++ = {Note::name, Note::complaint};
    });
    each_type(logprobs{}, [&]<class Name, int>() {
      *rules++ = {Name::text,
                  takes_densities<Policy>
                      ? "is above 0, so it is a probability or a logit and not a log-probability; "
                        "if it is a density, set `continuous_actions`"
                      : "is above 0, so it is a probability or a logit and not a log-probability"};
    });
  }

  void add_diagnostics(auto& work, const auto& sums, int first) const {
    each_type(notes{}, [&]<class Note, int N>() {
      static_assert(Note::kind != note_kind::ratio && Note::kind != note_kind::group_share,
                    "calibrant: one of this policy's `reports` has no meaning for its shape");
      const int at = first + 2 * notes_like<notes, note_kind::mean, N>;
      if (Note::kind <= note_kind::ratio && has_all(work, typename Note::needs{}))
        work.add_diagnostic(Note::name, sums.terms(at, at + 1), diagnostic_kind::mean,
                            {Note::complaint, Note::tolerated});
    });
  }

 private:
  template <class At, class Inputs, class Sink, class... Names, int... C, class... Notes, int... N,
            class... Leading>
  CALIBRANT_INLINE auto invoke(const Inputs& inputs, Sink& sink, bool present,
                               [[maybe_unused]] Real scale, list<Names...>, index_list<C...>,
                               list<Notes...>, index_list<N...>, Leading... leading) const {
    // Not const: GCC 12 keeps a const struct in memory, and then cannot vectorise.
    tuple<note_argument<Notes::kind, Real>...> noted{{unset_note<Notes::kind, Real>()}...};
    auto result = Member::call(policy, Leading(leading)..., argument<At, Names, C>(inputs)...,
                               get<N>(noted)...);
    check_streams<At>(inputs, sink, present, noted, Streams{});
    check_logprobs<At>(inputs, sink, present, logprobs{}, indices<logprobs::size>{});
    [[maybe_unused]] bool counted = present;
    if constexpr (std::is_same_v<Member, member::token_reward>) counted = !lacks(sink, result);
    (keep<At, Notes, N>(sink, get<N>(noted), Notes::kind == note_kind::refusal ? present : counted,
                        scale),
     ...);
    return result;
  }

  template <class At, class Name, int C, class Inputs>
  CALIBRANT_INLINE Real argument([[maybe_unused]] const Inputs& inputs) const {
    if constexpr (contains<stream_name<Name>, Streams>)
      return inputs[At::input + position_in<stream_name<Name>, Streams>];
    return is_per_rollout<Name> ? row_values[C].value : math::missing<Real>();
  }

  template <class At, class Inputs, class Sink, class... Names, int... K>
  CALIBRANT_INLINE void check_logprobs([[maybe_unused]] const Inputs& inputs,
                                       [[maybe_unused]] Sink& sink, [[maybe_unused]] bool present,
                                       list<Names...>, index_list<K...>) const {
    [[maybe_unused]] auto highest = static_cast<Real>(accepts::rounding_slack);
    // Through a number, since GCC cannot spread a bool over a vector.
    if constexpr (takes_densities<Policy>)
      highest = math::select(policy.continuous_actions, math::infinity<Real>(), highest);
    (sink.flag_rule(At::rule + refusal_count + K,
                    math::both(present, argument<At, Names, 0>(inputs) > highest)),
     ...);
  }

  template <class At, class Inputs, class Sink, class Noted, class... Names>
  CALIBRANT_INLINE static void check_streams([[maybe_unused]] const Inputs& inputs,
                                             [[maybe_unused]] Sink& sink,
                                             [[maybe_unused]] bool present,
                                             [[maybe_unused]] const Noted& noted,
                                             list<Names...> /*streams*/) {
    (check_stream<Names, At::input + position_in<Names, Streams>>(inputs, sink, present, noted),
     ...);
  }

  template <class Name, int Input, class Inputs, class Sink, class Noted>
  CALIBRANT_INLINE static void check_stream([[maybe_unused]] const Inputs& inputs,
                                            [[maybe_unused]] Sink& sink,
                                            [[maybe_unused]] bool present,
                                            [[maybe_unused]] const Noted& noted) {
    if constexpr (Name::how == reading::at_truncation) {
      // The scan checks this column, since only it knows which tokens use it.
    } else if constexpr (assumes_finite<Sink> && accepts_all_finite<Name, Real> &&
                         !contains<note_type<note_kind::only_where, Name>, notes>) {
      sink.assume_finite(inputs[Input]);
    } else {
      sink.flag_input(Input,
                      math::both(is_checked<Name>(present, noted), rejects<Name>(inputs[Input])));
    }
  }

  template <class Name, class Noted>
  CALIBRANT_INLINE static bool is_checked(bool present, [[maybe_unused]] const Noted& noted) {
    constexpr int at = position_in<note_type<note_kind::only_where, Name>, notes>;
    if constexpr (at >= 0) return math::both(present, get<at>(noted));
    return Name::how != reading::next && present;
  }

  template <class At, class Note, int N, class Sink, class Value>
  CALIBRANT_INLINE static void keep([[maybe_unused]] Sink& sink, [[maybe_unused]] Value value,
                                    [[maybe_unused]] bool counted, [[maybe_unused]] Real scale) {
    constexpr note_kind kind = Note::kind;
    [[maybe_unused]] constexpr int at = notes_like<notes, kind, N>;
    constexpr bool observed = At::observes && may_have<typename Note::needs, Streams>;
    if constexpr (kind == note_kind::refusal) {
      sink.flag_rule(At::rule + at, math::both(counted, value));
    } else if constexpr (kind == note_kind::output) {
      sink.write(1 + at, scale * value);
    } else if constexpr (kind == note_kind::mean && observed) {
      observe(sink, At::sum + 2 * at, value, math::both(counted, !math::is_missing(value)));
    } else if constexpr (kind == note_kind::share && observed) {
      observe(sink, At::sum + 2 * at, value, counted);
    }
  }

 public:
  /// Adds a number or a bool to the diagnostic whose two sums start `at`.
  template <class Sink, class Value>
  CALIBRANT_INLINE static void observe(Sink& sink, int at, Value value, bool counted) {
    if constexpr (std::is_same_v<Value, bool>) {
      sink.count(at, math::both(counted, value));
    } else {
      sink.add(at, math::select(counted, value, Value{0}));
    }
    sink.count(at + 1, counted);
  }
};

/// Defined in scan_stage.hpp.
template <class Name, class Context>
token_stream<typename Context::real> next_tokens(Context& work);

template <class Name, class Context>
token_stream<const real_of<Context>> stream_of(Context& work) {
  if constexpr (Name::how == reading::next) {
    return stored_in(next_tokens<Name>(work)).inputs[0];
  } else {
    return work.template stream<Name>();
  }
}

template <class Context, class... Names>
distinct<join<list_if<is_on_tokens<Names> && Context::template has<Names>, stream_name<Names>>...>>
    streams_in(list<Names...>);

template <class Step, class Call>
Step make_step(const Call& call) {
  if constexpr (requires { typename Step::sum_type; }) {
    return {call, {}};
  } else {
    return {call};
  }
}

/// Step<Call, Real> derives from Call and then, perhaps, `token_body`. It Also reads more columns.
template <template <class, class> class Step, class Member, class Axis = per_token,
          class Also = list<>, class Context, class Policy, class Plan>
auto bind_tokens(Context& work, const Policy& policy, const Plan* plan) {
  using real = real_of<Context>;
  using names = typename Member::template columns<Policy>;
  using streams = decltype(streams_in<Context>(join<names, Also>{}));
  using call = token_call<Member, Policy, real, streams, Plan>;
  static_assert(
      call::further_outputs == 0 || contains<Member, list<member::scan_back, member::token_loss>>,
      "calibrant: of the policies for tokens, only a scan or a loss `reports` an output");
  with_inputs<real, Step<call, real>> bound{make_step<Step<call, real>>(call{{}, policy, plan}),
                                            {}};
  each_type(names{}, [&]<class Name, int C>() {
    static_assert(
        is_per_rollout<Name> ||
            (std::is_same_v<typename Name::extent, Axis> && Name::kind == keyword_kind::values),
        "calibrant: a policy for tokens reads rollout columns, and columns of those tokens");
    if constexpr (is_per_rollout<Name>) bound.body.row_values[C].by_row = row_column<Name>(work);
  });
  each_type(streams{}, [&]<class Name, int S>() { bound.inputs[S] = stream_of<Name>(work); });
  if constexpr (same_tokens_of<Policy>::size > 0) refuse_shift(work, same_tokens_of<Policy>{});
  return bound;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
