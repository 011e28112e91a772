// The values that a column or a setting accepts.
#pragma once

#include <limits>

#include <calibrant/core/error.hpp>
#include <calibrant/core/math.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// A closed range, and whether NaN may stand for a missing value.
struct domain {
  /// The lowest value that is accepted.
  double lowest = std::numeric_limits<double>::lowest();
  /// The highest value that is accepted.
  double highest = std::numeric_limits<double>::max();
  /// Whether NaN is accepted.
  bool may_be_missing = false;
  /// Completes "expected ..." in an error message.
  const char* description = "a finite number";
  /// Whether a fraction is refused.
  bool whole_numbers = false;
};

namespace accepts {

/// Any finite number.
inline constexpr domain finite{};
/// Any finite number, or NaN.
inline constexpr domain finite_or_missing{.may_be_missing = true,
                                          .description = "a finite number, or NaN for missing"};
/// A finite number, 0 or above.
inline constexpr domain non_negative{.lowest = 0, .description = "a finite number, 0 or above"};
/// A finite number above 0.
inline constexpr domain positive{.lowest = std::numeric_limits<double>::min(),
                                 .description = "a finite number above 0"};
/// From 0 to 1.
inline constexpr domain probability{
    .lowest = 0, .highest = 1, .description = "a number from 0 to 1"};
/// From 0 to 1, or NaN.
inline constexpr domain probability_or_missing{0, 1, true,
                                               "a number from 0 to 1, or NaN for missing"};
/// A whole number from 0, where any but 0 means yes.
inline constexpr domain flag{
    .lowest = 0, .description = "0, or 1 or another whole number above 0", .whole_numbers = true};
/// Above 0 and below 1.
inline constexpr domain open_unit{.lowest = std::numeric_limits<double>::min(),
                                  .highest = 1 - 0x1p-53,
                                  .description = "a number above 0 and below 1"};

/// How far float32 rounding elsewhere may have pushed a log-prob above 0 or an entropy below it.
inline constexpr double rounding_slack = 1e-3;
/// At most `rounding_slack`, and -inf for probability 0.
inline constexpr domain logprob{
    .lowest = -std::numeric_limits<double>::infinity(),
    .highest = rounding_slack,
    .description = "a log-probability: 0 or below, or -inf for probability 0"};

}  // namespace accepts

/// Throws `error` unless the setting is in range. For a policy's `validate()`. Within `across`, the
/// ranks must also agree on it.
inline void check_setting(const char* name, double value, const domain& range) {
  if (!(value >= range.lowest && value <= range.highest) ||
      (range.whole_numbers && math::has_fraction(value))) {
    detail::fail(name, " is ", value, "; expected ", range.description);
  }
  detail::shared_settings::state(name, value);
}

namespace detail {

/// See detail/state_format.hpp.
struct state_access;

/// For an enumeration that counts from 0.
template <class Choice>
void check_choice(const char* name, Choice value, Choice last) {
  if (value < Choice{} || value > last) fail(name, " is not one of its choices");
  shared_settings::state(name, static_cast<double>(value));
}

inline constexpr domain anything{.lowest = -std::numeric_limits<double>::infinity(),
                                 .highest = std::numeric_limits<double>::infinity(),
                                 .may_be_missing = true};

/// A bound in Real. A finite one stays finite, or infinities would pass.
template <class Real>
constexpr Real narrow_bound(double bound) {
  constexpr double most = std::numeric_limits<Real>::max();
  constexpr double widest = std::numeric_limits<double>::max();
  const bool overflows = (bound > most && bound <= widest) || (bound < -most && bound >= -widest);
  return static_cast<Real>(!overflows ? bound : bound > 0 ? most : -most);
}

template <class Owner, class Real>
inline constexpr Real lowest_of = narrow_bound<Real>(Owner::accepted.lowest);
template <class Owner, class Real>
inline constexpr Real highest_of = narrow_bound<Real>(Owner::accepted.highest);
template <class Real>
inline constexpr Real infinite = std::numeric_limits<Real>::infinity();
template <class Real>
inline constexpr Real largest = std::numeric_limits<Real>::max();
template <class Owner>
inline constexpr bool allows_missing = Owner::accepted.may_be_missing;
template <class Owner>
inline constexpr bool holds_whole_numbers = Owner::accepted.whole_numbers;

template <class Owner, class Real>
inline constexpr bool accepts_all_finite =
    !holds_whole_numbers<Owner> && -largest<Real> == lowest_of<Owner, Real> &&
    largest<Real> == highest_of<Owner, Real>;

template <class Owner, class Real>
CALIBRANT_INLINE bool is_out_of_range(Real value) {
  constexpr Real lowest = lowest_of<Owner, Real>;
  constexpr Real highest = highest_of<Owner, Real>;
  if constexpr (allows_missing<Owner> && lowest == -infinite<Real>) {
    return highest != infinite<Real> && value > highest;
  } else if constexpr (lowest == -highest && highest == largest<Real>) {
    return allows_missing<Owner> ? math::abs(value) > highest : !math::is_finite(value);
  } else if constexpr (allows_missing<Owner>) {
    return math::either(lowest > value, value > highest);
  } else {
    return !math::both(value >= lowest, value <= highest);
  }
}

/// Whether `value` is outside the domain `Owner::accepted`.
template <class Owner, class Real>
CALIBRANT_INLINE bool rejects(Real value) {
  return math::either(is_out_of_range<Owner>(value),
                      holds_whole_numbers<Owner> && math::has_fraction(value));
}

}  // namespace detail
}  // namespace calibrant::inline CALIBRANT_RELEASE
