// A policy's function for a rollout or a turn, bound to its columns and its notes.
#pragma once

#include <calibrant/detail/stages/policy_stage.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

struct rollout_reader {
  const double* values;

  CALIBRANT_HOST_DEVICE double operator()(const site& at) const {
    return values == nullptr ? math::missing() : values[at.of.row];
  }
};

struct feature_reader {
  double* values = nullptr;
  index_t width = 0;

  CALIBRANT_HOST_DEVICE feature_row operator()(const site& at) const {
    return {values + at.of.row * width, width};
  }
};

/// A rollout's features, or an array that all rollouts share. It is also what the policy gets.
template <class Name, class Element>
struct in_place_reader {
  token_stream<const Element> given;
  index_t width;
  check in_domain{};
  index_t row = 0;

  void declare(auto& work) {
    const char* const unit = Name::extent::unit;
    check_text text{Name::text, Name::accepted.description, unit};
    if (has_features<Name>) text = {text.argument, text.expectation, "rollout", unit, width};
    in_domain = work.add_check(text, work.rollouts());
  }

  CALIBRANT_HOST_DEVICE in_place_reader operator()(const site& at) const {
    return {given, width, in_domain, at.of.row};
  }
  [[nodiscard]] CALIBRANT_HOST_DEVICE index_t size() const { return width; }
  CALIBRANT_INLINE double operator[](index_t i) const {
    const auto value = static_cast<double>(given.at({row, 0, 0, width}, i));
    return checked<Name>(value, in_domain, has_features<Name> ? row : i,
                         has_features<Name> ? i : 0);
  }
};

template <class Reader>
struct copy_features {
  Reader from;
  feature_reader to;

  CALIBRANT_HOST_DEVICE void operator()(index_t item) const {
    to.values[item] = from(site_of(item / to.width))[item % to.width];
  }
};

/// What a function is called for.
enum class scope { rollout, turn, batch };

template <class Name, scope Scope = scope::rollout, class Context>
auto reader_of([[maybe_unused]] Context& work) {
  constexpr bool is_array = has_features<Name> || Name::how == reading::in_place;
  constexpr bool by_turn = Scope == scope::turn && std::is_same_v<typename Name::extent, per_turn>;
  static_assert(
      is_array || by_turn || is_per_rollout<Name>,
      "calibrant: a policy for whole rollouts cannot read a column of tokens or turns, nor "
      "one for turns a column of tokens; concepts/row_reduction.hpp has the shapes that can");
  if constexpr (is_array && Context::template has<Name>) {
    const auto given = work.template input<Name>();
    if (!has_features<Name>)
      check_shape(Name::text, given.shape(), {given.size()}, "one list of values");
    in_place_reader<typename Name::stored, element_of<decltype(given)>> reader{
        as_stream(given), given.shape()[has_features<Name> ? 1 : 0]};
    if constexpr (Name::how == reading::in_place) {
      return reader;
    } else {
      const feature_reader copy{work.template scratch<double>(given.size()), reader.width};
      reader.declare(work);
      work.for_each(given.size(), copy_features<decltype(reader)>{reader, copy});
      return copy;
    }
  } else if constexpr (is_array) {
    return feature_reader{};
  } else if constexpr (by_turn && Context::template has<Name>) {
    return turn_reader_of<Name>(work);
  } else {
    return rollout_reader{row_column<Name>(work)};
  }
}

/// Where one note goes. A row's turns add to the same record.
struct note_sink {
  double* records = nullptr;
  bool is_output = false;
  check refused{};

  template <class Note, scope Scope>
  static note_sink declare(auto& work) {
    static_assert(Note::kind != note_kind::only_where &&
                      (Note::kind != note_kind::output || Scope == scope::rollout),
                  "calibrant: one of this policy's `reports` has no meaning for its shape");
    if constexpr (Note::kind == note_kind::output) {
      static_assert(is_per_rollout<typename Note::column>,
                    "calibrant: only a scan or a loss `reports` an output by token");
      return {work.template scratch<double>(work.rollouts()), true};
    } else if constexpr (Note::kind == note_kind::refusal && Scope == scope::turn) {
      return {.refused = add_turn_check(work, Note::name, Note::complaint)};
    } else if constexpr (Note::kind == note_kind::refusal) {
      return {.refused = work.add_check(
                  {Note::name, Note::complaint, Scope == scope::batch ? nullptr : "rollout"})};
    } else {
      if (!has_all(work, typename Note::needs{})) return {};
      if (Scope == scope::batch)
        return {work.add_shared_mean(Note::name, 1, {Note::complaint, Note::tolerated}).records};
      return {
          work.add_mean(Note::name, work.rollouts(), {Note::complaint, Note::tolerated}).records};
    }
  }

  CALIBRANT_HOST_DEVICE void enter(index_t row) const {
    if (is_output) {
      records[row] = math::missing();
    } else if (records != nullptr) {
      mean_terms{records}.set_sum(row, 0, 0);
    }
  }

  template <note_kind Kind, class Value>
  CALIBRANT_INLINE void keep(const site& at, const Value& value) const {
    if constexpr (Kind == note_kind::refusal) {
      if (value) refused.report(at.of.row, at.turn);
    } else if constexpr (Kind == note_kind::output) {
      records[at.of.row] = value;
    } else if constexpr (Kind == note_kind::ratio) {
      add(at, value[0], value[1]);
    } else if constexpr (Kind == note_kind::mean) {
      if (is_present(value)) add(at, value, 1);
    } else if (Kind == note_kind::share || at.leads) {
      add(at, value ? 1 : 0, 1);
    }
  }

  CALIBRANT_INLINE void add(const site& at, double sum, double count) const {
    if (records == nullptr) return;
    records[2 * at.of.row] += sum;
    records[2 * at.of.row + 1] += count;
  }
};

/// Call `enter(row)` once for every row, whether or not the function is called for it.
template <class Member, class Policy, class Plan, class... Readers>
struct policy_call {
  using notes = typename Member::template notes<Policy>;
  static constexpr int column_count = sizeof...(Readers);
  static constexpr bool takes_missing = sees_missing<Policy>;

  Policy policy;
  const Plan* plan;
  tuple<Readers...> readers;
  array<note_sink, notes::size> sinks{};
  /// The rough cost of one call, as `for_each` takes it.
  index_t cost = 8;

  CALIBRANT_HOST_DEVICE void enter(index_t row) const {
    unroll<notes::size>([&](int i) { sinks[i].enter(row); });
  }

  template <class... Leading>
  CALIBRANT_INLINE auto operator()(const site& at, const Leading&... leading) const {
    if constexpr (fits<Plan>) {
      return invoke(at, indices<column_count>{}, notes{}, indices<notes::size>{}, leading...,
                    *plan);
    } else {
      return invoke(at, indices<column_count>{}, notes{}, indices<notes::size>{}, leading...);
    }
  }

  template <int... C, class... Notes, int... N, class... Leading>
  CALIBRANT_INLINE auto invoke([[maybe_unused]] const site& at, index_list<C...>, list<Notes...>,
                               index_list<N...>, const Leading&... leading) const {
    [[maybe_unused]] tuple<note_argument<Notes::kind, double>...> noted{
        {unset_note<Notes::kind, double>()}...};
    auto result =
        Member::call(policy, Leading(leading)..., get<C>(readers)(at)..., get<N>(noted)...);
    (sinks[N].template keep<Notes::kind>(at, get<N>(noted)), ...);
    return result;
  }

  /// Fills the outputs that the policy reports. Call it after the launch.
  void store_outputs(auto& work) const {
    each_type(notes{}, [&]<class Note, int N>() {
      if constexpr (Note::kind == note_kind::output)
        store_rollouts<typename Note::column>(work, sinks[N].records);
    });
  }
};

inline constexpr const unfit* no_plan = nullptr;

/// Loads the columns, and then declares the checks. So launch the kernel that calls it next.
template <class Member, scope Scope = scope::rollout, class Policy, class Plan, class... Names>
auto bind(auto& work, const Policy& policy, const Plan* plan, list<Names...> names) {
  policy_call<Member, Policy, Plan, decltype(reader_of<Names, Scope>(work))...> call{
      policy, plan, {{reader_of<Names, Scope>(work)}...}};
  each_type(names, [&]<class Name, int C>() {
    auto& reader = get<C>(call.readers);
    if constexpr (requires { reader.declare(work); }) reader.declare(work);
    if constexpr (has_features<Name>)
      call.cost += reader.width * (Name::how == reading::plain ? 16 : 1);
  });
  each_type(typename decltype(call)::notes{},
            [&]<class Note, int N>() { call.sinks[N] = note_sink::declare<Note, Scope>(work); });
  return call;
}

template <class Member, scope Scope = scope::rollout, class Policy, class Plan = unfit>
auto bind(auto& work, const Policy& policy, const Plan* plan = nullptr) {
  return bind<Member, Scope>(work, policy, plan, typename Member::template columns<Policy>{});
}

template <class Call, class Summary, class Plan>
struct make_plan {
  Call call;
  const Summary* summary;
  Plan* plan;

  CALIBRANT_HOST_DEVICE void operator()(index_t only) const {
    call.enter(only);
    *plan = call(site_of(only), *summary);
  }
};

/// The policy's `batch_plan`, in the back end's memory.
template <class Policy, class Summary>
const auto* plan_from(auto& work, const Policy& policy, const Summary* summary) {
  using plan = result_of<member::batch_plan, Policy, double, list<Summary>>;
  auto* const made = work.template scratch<plan>(1);
  auto call = bind<member::batch_plan, scope::batch>(work, policy);
  work.for_each(1, make_plan<decltype(call), Summary, plan>{call, summary, made});
  return made;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
