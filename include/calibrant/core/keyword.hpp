// Named arguments: `column::reward = rewards` binds an array to a name at compile time.
#pragma once

#include <type_traits>
#include <utility>

#include <calibrant/core/adapter.hpp>
#include <calibrant/core/domain.hpp>
#include <calibrant/detail/base/meta.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// The extent of a column with one value a rollout.
struct per_rollout {};
/// The extent of a column that is [rollouts, features].
struct per_feature {
  /// What an error calls one of them.
  static constexpr const char* unit = "feature";
};
/// The extent of a column that is [rollouts, G], such as verdicts on pairs. Feature j concerns the
/// j-th rollout of the group, in the order of their first rows.
struct per_peer : per_feature {
  /// What an error calls one of them.
  static constexpr const char* unit = "peer";
};
/// The extent of a column with one value a token, padded or packed.
struct per_token {
  /// What an error calls one of them.
  static constexpr const char* unit = "token";
};
/// The extent of a column with one value a turn, padded or packed.
struct per_turn {
  /// What an error calls one of them.
  static constexpr const char* unit = "turn";
};
/// The extent of a column with one value for each token of the reference answer.
struct per_reference_token {
  /// What an error calls one of them.
  static constexpr const char* unit = "reference token";
};

namespace detail {

/// The extent of an array whose shape has nothing to do with the batch.
struct any_shape {};

/// The same as `per_feature` and `any_shape`, but for the word in an error.
struct per_option : per_feature {
  static constexpr const char* unit = "option";
};
struct per_criterion : per_feature {
  static constexpr const char* unit = "criterion";
};
struct per_signal : per_feature {
  static constexpr const char* unit = "signal";
};
struct per_part : per_feature {
  static constexpr const char* unit = "part";
};
struct per_node : any_shape {
  static constexpr const char* unit = "node";
};

/// How a policy reads a column, unless concepts/arguments.hpp says otherwise.
enum class reading { plain, in_place, episode_total, next, last, place, at_truncation };

enum class keyword_kind { values, mask, offsets, output };

template <class Name>
inline constexpr bool is_per_rollout = std::is_same_v<typename Name::extent, per_rollout>;

template <class Name>
inline constexpr bool is_on_tokens =
    contains<typename Name::extent, list<per_token, per_reference_token>>;

template <class Name>
inline constexpr bool has_features = std::is_base_of_v<per_feature, typename Name::extent>;

template <class Name, class View>
struct binding {
  using name = Name;
  using view_type = View;
  View array;
};

template <class Name>
struct keyword {
  using name = Name;

  template <class Array>
  auto operator=(Array&& array) const {  // NOLINT(misc-unconventional-assign-operator)
    if constexpr (Name::kind == keyword_kind::output) {
      const auto bound = as_output(std::forward<Array>(array));
      return binding<Name, std::remove_const_t<decltype(bound)>>{bound};
    } else if constexpr (viewable<Array> || has_family<Array>) {
      const auto bound = hold_input(std::forward<Array>(array));
      return binding<Name, std::remove_const_t<decltype(bound)>>{bound};
    } else {
      refuse_view<Array>();
      // The stand-in has a type that the column takes, so that no further errors follow.
      constexpr bool whole = Name::kind != keyword_kind::values || holds_whole_numbers<Name>;
      return binding<Name, view<const std::conditional_t<whole, int, float>>>{};
    }
  }
};

template <class T>
inline constexpr bool is_binding = false;
template <class Name, class View>
inline constexpr bool is_binding<binding<Name, View>> = true;

/// Tells a call that is given its first output from one that returns it.
template <class T>
concept unnamed = !is_binding<std::remove_cvref_t<T>>;

template <class Name, class... Bindings>
inline constexpr int times_bound = (0 + ... + int{std::is_same_v<Name, typename Bindings::name>});

/// The engines see only plain views, whatever a binding holds beside them.
template <class Name, class View>
const view<typename View::element_type, typename View::space>& bound_to(
    const binding<Name, View>& bound) {
  return bound.array;
}

/// A set of named arguments, looked up by name.
template <class... Bindings>
struct named_arguments : Bindings... {
  static_assert(((times_bound<typename Bindings::name, Bindings...> == 1) && ...),
                "calibrant: the same name is given twice");

  using names = list<typename Bindings::name...>;

  template <class Name>
  static constexpr bool has = contains<Name, names>;

  template <class Space>
  static constexpr bool all_in = (std::is_same_v<typename Bindings::view_type::space, Space> &&
                                  ...);

  template <class Name>
  [[nodiscard]] const auto& get() const {
    return bound_to<Name>(*this);
  }

  /// Calls `visit(name, array)` for each, in the order given.
  template <class Visitor>
  void each([[maybe_unused]] Visitor visit) const {
    (visit(typename Bindings::name{}, get<typename Bindings::name>()), ...);
  }
};

/// Fails to compile, naming the first of Wanted that Given lacks.
template <class Given>
constexpr bool require_all(list<> /*wanted*/) {
  return true;
}

template <class Given, class First, class... Rest>
constexpr bool require_all(list<First, Rest...> /*wanted*/) {
  if constexpr (contains<First, Given>) {
    return require_all<Given>(list<Rest...>{});
  } else {
    return First::template require<false>();
  }
}

template <const auto& Keyword>
using name_of = typename std::remove_cvref_t<decltype(Keyword)>::name;

}  // namespace detail

/// The columns that a policy takes, in the order of its parameters:
/// `using reads = calibrant::columns<column::logprobs, column::teacher_logprobs>;`
template <const auto&... Columns>
using columns = detail::list<detail::name_of<Columns>...>;

}  // namespace calibrant::inline CALIBRANT_RELEASE

// A macro, because only a literal can put the name into a compiler's message.
#define CALIBRANT_DETAIL_KEYWORD(NAME, KIND, EXTENT, ABSENT, ...)         \
  struct NAME##_keyword {                                                 \
    using ends = ::calibrant::detail::list<>;                             \
    using stored = NAME##_keyword;                                        \
    static constexpr bool optional = false;                               \
    static constexpr auto how = ::calibrant::detail::reading::plain;      \
    using extent = EXTENT;                                                \
    static constexpr auto kind = ::calibrant::detail::keyword_kind::KIND; \
    static constexpr const char* text = #NAME;                            \
    static constexpr ::calibrant::domain accepted = __VA_ARGS__;          \
    template <bool Present>                                               \
    static constexpr bool require() {                                     \
      static_assert(Present, "calibrant: " ABSENT " `" #NAME "`");        \
      return Present;                                                     \
    }                                                                     \
  };                                                                      \
  inline constexpr ::calibrant::detail::keyword<NAME##_keyword> NAME {}

/// Declares a column of your own, at namespace scope:
/// `CALIBRANT_COLUMN(difficulty, calibrant::per_rollout, calibrant::accepts::probability);`
#define CALIBRANT_COLUMN(NAME, EXTENT, ...) \
  CALIBRANT_DETAIL_KEYWORD(NAME, values, EXTENT, "the batch lacks the column", __VA_ARGS__)

#define CALIBRANT_DETAIL_OUTPUT(NAME, EXTENT) \
  CALIBRANT_DETAIL_KEYWORD(NAME, output, EXTENT, "nothing in this call writes the output", {})
