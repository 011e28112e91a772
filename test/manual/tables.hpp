// Holds the manual's tables to what the compiler knows. tables.py writes one call for each row.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include <calibrant/calibrant.hpp>

#include "expect.hpp"

namespace calibrant {

struct table_row {
  const char* file;
  int line;

  static table_row here(const char* in = __builtin_FILE(), int at = __builtin_LINE()) {
    return {in, at};
  }

  void expect(const std::string& got, const char* said) const {
    ++checks_made;
    if (got == said) return;
    std::printf("%s:%d: the code has \"%s\", but the table says \"%s\"\n", file, line, got.c_str(),
                said);
    ++failures;
  }
};

inline std::string in_words(const domain& values) {
  if (values.whole_numbers) return "flags";
  if (std::isinf(values.highest)) return "any number";
  const bool capped = values.highest < accepts::finite.highest;
  const char* range = "finite";
  if (std::isinf(values.lowest)) {
    range = capped ? "−inf to 0" : "finite or −inf";
  } else if (capped) {
    range = values.lowest == 0 && values.highest == 1 ? "0 to 1" : values.description;
  } else if (values.lowest > 0) {
    range = "above 0";
  } else if (values.lowest >= -accepts::rounding_slack) {
    range = "0 or above";
  } else if (values.lowest > accepts::finite.lowest) {
    range = values.lowest == -1 ? "−1 or above" : values.description;
  }
  return std::string(range) + (values.may_be_missing ? ", or NaN" : "");
}

template <class Extent>
std::string extent_in_words() {
  if constexpr (std::is_same_v<Extent, per_rollout>) {
    return "row";
  } else if constexpr (std::is_same_v<Extent, detail::per_listed_token>) {
    return "token and listed id";
  } else if constexpr (std::is_same_v<Extent, detail::any_shape>) {
    return "entry";
  } else {
    return std::string(std::is_base_of_v<per_feature, Extent> ? "row and " : "") + Extent::unit;
  }
}

template <class Name>
void expect_column(detail::keyword<Name> /*column*/, const char* extent, const char* accepted,
                   table_row row = table_row::here()) {
  using kind = detail::keyword_kind;
  constexpr bool offsets = Name::kind == kind::offsets;
  constexpr bool ids = std::is_same_v<typename Name::extent, detail::per_listed_token>;
  row.expect(offsets ? "row, and one more" : extent_in_words<typename Name::extent>(), extent);
  if (Name::kind == kind::output) return;
  const domain values = Name::kind == kind::mask ? accepts::flag : Name::accepted;
  row.expect(offsets || ids ? "integers" : in_words(values), accepted);
}

inline const char* in_words(const detail::composition& whole) {
  constexpr const char* kinds[] = {"tokens", "nothing", "rollouts", "intervals", "turns"};
  return whole.fault == detail::misfit::none ? kinds[static_cast<int>(whole.gives) + 1] : "-";
}

template <class Stage>
inline constexpr detail::stage_traits traits_of = detail::sequence_for<Stage>::each[0];

template <class Stage>
void expect_source(const char* gives, table_row row = table_row::here()) {
  const bool starts = traits_of<Stage>.takes == detail::signal_kind::none;
  row.expect(starts ? in_words(detail::compose({traits_of<Stage>})) : "no source", gives);
}

/// What Stage gives after a source of rollouts, of intervals, of tokens and of turns.
template <class Stage>
void expect_joins(const char* gives, table_row row = table_row::here()) {
  const auto after = [](const detail::stage_traits& source) {
    return std::string(in_words(detail::compose({source, traits_of<Stage>})));
  };
  // A rollout's reward cannot be paid at the last token of a batch that has this column.
  constexpr bool has_episodes = detail::contains<detail::name_of<column::terminated>,
                                                 typename detail::sequence_for<Stage>::own_reads>;
  row.expect((has_episodes ? "-" : after(traits_of<reward::outcome>)) + " " +
                 after(traits_of<reward::judge_interval>) + " " +
                 after(traits_of<reward::given_tokens>) + " " +
                 after(traits_of<reward::given_turns>),
             gives);
}

struct column_names {
  std::set<std::string_view> needed;
  std::set<std::string_view> optional;

  template <class... Names>
  void add(detail::list<Names...> /*names*/, [[maybe_unused]] bool all_optional = false) {
    ((Names::optional || all_optional ? optional : needed).insert(Names::text), ...);
    (add(typename Names::ends{}, true), ...);
  }

  static std::string joined(const std::set<std::string_view>& names) {
    std::string all;
    for (const std::string_view name : names) all.append(all.empty() ? "" : " ").append(name);
    return all;
  }
};

template <class Stage>
void expect_reads(const char* needed, const char* optional, table_row row = table_row::here()) {
  column_names names;
  names.add(typename detail::sequence_for<Stage>::own_reads{});
  if (traits_of<Stage>.needs_groups) names.needed.insert("groups");
  row.expect(column_names::joined(names.needed), needed);
  row.expect(column_names::joined(names.optional), optional);
}

}  // namespace calibrant
