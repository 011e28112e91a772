// Checks masks, looks under them, and turns flags of any type into numbers.
#pragma once

#include <type_traits>

#include <calibrant/core/domain.hpp>
#include <calibrant/detail/engine/token_layout.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// A plain char counts as signed on every processor.
template <class Mask>
inline constexpr bool may_be_negative = std::is_signed_v<Mask> || std::is_same_v<Mask, char>;

inline constexpr const char* negative_mask =
    "is negative; expected 0 to ignore a position, and 1 or more to use it";

/// The tests of `team.count`: it counts the values that `holds`, where the mask `concerns` it.
struct negative_flag {
  template <class Mask>
  CALIBRANT_INLINE static bool concerns(Mask flag) {
    if constexpr (may_be_negative<Mask>) return static_cast<std::make_signed_t<Mask>>(flag) < 0;
    return false;
  }
  template <class Value>
  CALIBRANT_INLINE static bool holds(Value /*value*/) {
    return true;
  }
};

struct masked_nonzero {
  template <class Mask>
  CALIBRANT_INLINE static bool concerns(Mask flag) {
    return flag == 0;
  }
  template <class Real>
  CALIBRANT_INLINE static bool holds(Real value) {
    return math::both(value != 0, math::is_finite(value));
  }
};

template <class Mask>
struct check_mask {
  token_layout layout;
  token_stream<const Mask> mask;
  check not_negative;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t slot) const {
    const segment part = layout.at_slot(slot);
    if (team.count(negative_flag{}, mask, mask, part) == 0) return;
    team.each(part.begin, part.end, [&](index_t token) {
      if (negative_flag::concerns(mask.at(part, token))) not_negative.report(part.row, token);
    });
  }
};

template <class From, class Real>
struct convert_tokens {
  token_layout layout;
  token_stream<const From> from;
  token_stream<Real> to;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t slot) const {
    const segment part = layout.at_slot(slot);
    team.convert(from, to, part);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
