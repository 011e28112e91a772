// What a policy's function can ask for: columns through its `reads`, and notes through `reports`.
#pragma once

#include <cstddef>
#include <limits>

#include <calibrant/core/columns.hpp>
#include <calibrant/core/group.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

template <class Name>
struct optional_read : Name {
  static constexpr bool optional = true;
};

template <class Name, int Value>
struct defaulted_read : optional_read<Name> {
  static_assert(contains<typename Name::extent, list<per_rollout, per_turn>>,
                "calibrant: `column::given_or` is for a column by rollout or by turn");
};

/// What a policy reads if the batch lacks the column.
template <class Name>
inline constexpr double if_absent = std::numeric_limits<double>::quiet_NaN();
template <class Name, int Value>
inline constexpr double if_absent<defaulted_read<Name, Value>> = Value;

template <class Name>
inline constexpr bool has_default = false;
template <class Name, int Value>
inline constexpr bool has_default<defaulted_read<Name, Value>> = true;

template <class Name, reading How, class... Ends>
struct special_read : Name {
  static constexpr reading how = How;
  using ends = list<Ends...>;
};

template <class Name>
struct last_read : optional_read<Name> {
  static constexpr reading how = reading::last;
  using extent = per_rollout;
};

template <std::size_t Size>
struct fixed_text {
  char letters[Size]{};

  constexpr fixed_text(const char (&text)[Size]) {  // NOLINT(google-explicit-constructor)
    for (std::size_t i = 0; i < Size; ++i) letters[i] = text[i];
  }
};

enum class note_kind { mean, share, group_share, ratio, refusal, output, only_where };

/// nvcc loses a text that passes through an alias or a kernel's template arguments. So the notes
/// with a name are structs, and kernels name the policy.
template <note_kind Kind, class Column = void>
struct note_type {
  static constexpr note_kind kind = Kind;
  using column = Column;
  using needs = list<>;
  static constexpr const char* name = "";
  static constexpr const char* complaint = nullptr;
  static constexpr double tolerated = 0;
};

}  // namespace detail

namespace column {

/// A column that the batch may lack. It then arrives as NaN, or as a row of no features.
template <const auto& Column>
inline constexpr detail::keyword<detail::optional_read<detail::name_of<Column>>> if_given{};

/// A column by rollout or by turn that is Value throughout if the batch lacks it. So NaN still
/// means that a value is missing.
template <const auto& Column, int Value>
inline constexpr detail::keyword<detail::defaulted_read<detail::name_of<Column>, Value>> given_or{};

/// A rollout's features with no copy, as `const auto&`. `[i]` checks the value that it reads.
template <const auto& Column>
inline constexpr detail::keyword<
    detail::special_read<detail::name_of<Column>, detail::reading::in_place>>
    in_place{};

/// A rollout column, summed over the rows of the rollout's episode.
template <const auto& Column>
inline constexpr detail::keyword<
    detail::special_read<detail::name_of<Column>, detail::reading::episode_total>>
    episode_total{};

}  // namespace column

/// How a `per_feature` column arrives: one rollout's values. A source may write over them.
class feature_row : public group<double> {
 public:
  /// The library makes these.
  CALIBRANT_HOST_DEVICE feature_row(double* values, index_t size)
      : group(values, size), values_(values) {}

  /// The value of one feature.
  CALIBRANT_HOST_DEVICE double& operator[](index_t i) const { return values_[i]; }

 private:
  double* values_;
};

/// Lists what a policy reports, as in `using reports = notes<note::share<"clipped">>;`. Each entry
/// is a last parameter of its function, by reference.
template <class... Notes>
using notes = detail::list<Notes...>;

namespace note {

/// `Real&`: a diagnostic, the mean of the values that are set.
template <detail::fixed_text Name>
struct mean : detail::note_type<detail::note_kind::mean> {
  static constexpr const char* name = Name.letters;
};

/// `bool&`: a diagnostic, the share of rollouts, tokens or turns at which it is set.
template <detail::fixed_text Name>
struct share : detail::note_type<detail::note_kind::share> {
  static constexpr const char* name = Name.letters;
};

/// `bool&`: a `share` that, if it is above Percent, is also the warning "Name: Advice".
template <detail::fixed_text Name, detail::fixed_text Advice, int Percent = 0>
struct warning : share<Name> {
  /// The share above which it warns.
  static constexpr double tolerated = Percent / 100.0;
  /// The warning's words.
  static constexpr const char* complaint = Advice.letters;
};

/// `bool&`: a `share` of groups, as each one's first rollout sets it. For estimators.
template <detail::fixed_text Name>
struct group_share : detail::note_type<detail::note_kind::group_share> {
  static constexpr const char* name = Name.letters;
};

/// `summands<2>&`: a diagnostic, the total of the first over that of the second. Not for tokens.
template <detail::fixed_text Name>
struct ratio : detail::note_type<detail::note_kind::ratio> {
  static constexpr const char* name = Name.letters;
};

/// `bool&`: if set, the call ends in the `data_error` "Argument, rollout 3: Complaint".
template <detail::fixed_text Argument, detail::fixed_text Complaint>
struct refusal : detail::note_type<detail::note_kind::refusal> {
  static constexpr const char* name = Argument.letters;
  /// The error's words.
  static constexpr const char* complaint = Complaint.letters;
};

/// `Real&`: a value of a further output, if the caller asks for that.
template <const auto& Output>
using output = detail::note_type<detail::note_kind::output, detail::name_of<Output>>;

/// `bool&`: the token column is checked only where this is set, and may hold anything elsewhere.
template <const auto& Column>
using only_where = detail::note_type<detail::note_kind::only_where, detail::name_of<Column>>;

/// A diagnostic that is reported only if the batch has the column.
template <const auto& Column, class Note>
struct if_given : Note {
  /// The column that must be there.
  using needs = columns<Column>;
};

}  // namespace note

}  // namespace calibrant::inline CALIBRANT_RELEASE
