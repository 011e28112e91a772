// The kinds of parameter that a policy for spans has: how each is filled from the batch, and how
// the result is written back.
#pragma once

#include <calibrant/detail/engine/groups.hpp>
#include <calibrant/detail/engine/spans.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// A parameter that the policy only reads.
template <class T, class Extent>
struct span_input : span_parameter<T, Extent> {
  template <class Members, class Axis>
  [[nodiscard]] CALIBRANT_INLINE span_argument<const T, Extent, Members::by_group> argument(
      const Members& members, const Axis& axis) const {
    return span_parameter<T, Extent>::template argument<const T>(members, axis);
  }
};

/// The 16-bit floats convert only to float.
template <class Element>
CALIBRANT_INLINE double widened(Element value) {
  return static_cast<double>(
      static_cast<std::conditional_t<std::is_class_v<Element>, float, Element>>(value));
}

/// A column or a signal along tokens or turns. Name says what it accepts.
template <class Name, class Element, class Extent>
struct ragged_input : span_input<double, Extent> {
  /// Null for an optional column that is absent.
  token_stream<const Element> given;
  /// What the policy gets in that case.
  double otherwise = math::missing();
  check in_domain{};

  void declare(auto& work) {
    in_domain = work.add_check({Name::text, Name::accepted.description, "rollout", Extent::unit,
                                work.template layout<Extent>().width},
                               work.rollouts());
  }

  /// Whether the episode at a position has values, and lacks none.
  template <class Members, class Axis>
  [[nodiscard]] CALIBRANT_INLINE bool is_whole(const Members& members, const Axis& axis,
                                               index_t position) const {
    bool any = false;
    bool all = true;
    members.each_row(position, [&](index_t row) {
      axis.each(row, [&](const segment& whole, index_t at) {
        any = true;
        all = all && is_present(widened(given.at(whole, at)));
      });
    });
    return any && all;
  }

  template <class Members, class Axis>
  CALIBRANT_INLINE bool load(const Members& members, const Axis& axis) const {
    const span_of<double> all = this->flat(members, axis);
    if (given.data == nullptr) {
      for (double& value : all) value = otherwise;
      return true;
    }
    double* next = all.begin();
    bool sound = true;
    for (index_t member = 0; member < members.size; ++member) {
      members.each_row_of(member, [&](index_t row) {
        axis.each(row, [&](const segment& whole, index_t at) {
          const double value = *next++ = widened(given.at(whole, at));
          if (!rejects<Name>(value)) return;
          in_domain.report(row, at, cause_of(value));
          sound = false;
        });
      });
    }
    return sound;
  }
};

/// `turn_begin` or `turn_end` beside spans of tokens. It becomes a place in the rollout's span,
/// which has no masked token, and goes on over the rows of an episode.
template <class Name, class Element, class Mask>
struct bound_input : ragged_input<Name, Element, per_turn> {
  token_layout tokens;
  token_stream<const Mask> mask;

  void declare(auto& work) {
    ragged_input<Name, Element, per_turn>::declare(work);
    add_turn_check(work, Name::text, "is not a whole number, or is past the rollout's last token");
  }

  template <class Members, class Axis>
  CALIBRANT_INLINE bool load(const Members& members, const Axis& axis) const {
    bool sound = ragged_input<Name, Element, per_turn>::load(members, axis);
    double* bound = this->flat(members, axis).begin();
    for (index_t member = 0; sound && this->given.data != nullptr && member < members.size;
         ++member) {
      index_t unmasked = 0;
      members.each_row_of(member, [&](index_t row) {
        const segment whole = tokens.whole_row(row);
        index_t reached = 0;
        const auto move_to = [&](index_t token) {
          while (reached < token) unmasked += is_unmasked(whole, reached++);
          while (reached > token) unmasked -= is_unmasked(whole, --reached);
        };
        axis.each(row, [&](const segment& /*turns*/, index_t turn) {
          if (*bound > static_cast<double>(whole.end) || math::has_fraction(*bound)) {
            this->in_domain.next(1).report(row, turn);
            sound = false;
          } else {
            move_to(static_cast<index_t>(*bound));
          }
          *bound++ = static_cast<double>(unmasked);
        });
        move_to(whole.end);
      });
    }
    return sound;
  }

  [[nodiscard]] CALIBRANT_INLINE index_t is_unmasked(const segment& row, index_t token) const {
    return mask.data == nullptr || mask.at(row, token) != 0 ? 1 : 0;
  }
};

/// Reports each row that `differs` from the one before it in its episode.
template <class Members, class Differs>
CALIBRANT_INLINE void check_episodes(const Members& members, const check& agrees,
                                     const Differs& differs) {
  if (members.size == members.end - members.first) return;
  for (index_t position = members.first + 1; position < members.end; ++position) {
    const index_t row = members.row_at(position);
    if (members.continues(position) && differs(row, members.row_at(position - 1)))
      agrees.report(row);
  }
}

/// A column or a signal with one value a rollout.
struct rollout_input : span_input<double, per_rollout> {
  /// By row. Null for an optional column that is absent.
  const double* given;
  /// For the host alone.
  const char* name;
  /// If it is not 0, values that differ by no larger a share are made equal.
  double rounding = 0;
  check agrees{};

  void declare(auto& work) { agrees = work.add_check({name, episode_disagrees.expectation}); }

  template <class Members>
  [[nodiscard]] CALIBRANT_INLINE bool is_whole(const Members& members, no_axis /*axis*/,
                                               index_t position) const {
    return is_present(given[members.row_at(position)]);
  }

  template <class Members>
  CALIBRANT_INLINE bool load(const Members& members, no_axis axis) const {
    const span_of<double> all = flat(members, axis);
    for (index_t member = 0; member < members.size; ++member)
      all[member] = given == nullptr ? math::missing() : given[members.first_row_of(member)];
    if (given == nullptr) return true;
    if (rounding > 0) level_rounding(all, rounding);
    check_episodes(members, agrees, [&](index_t row, index_t earlier) {
      return !same_reward(given[row], given[earlier]);
    });
    return true;
  }
};

/// A column with several values a rollout. One that is `per_peer` is rearranged by member.
template <class Name>
struct feature_input : span_input<feature_row, per_rollout> {
  /// A checked copy, row after row.
  double* given;
  index_t width;
  /// Room for the rearranged rows, or null if the column is not by peer.
  double* by_member;
  check agrees{};

  void declare(auto& work) {
    agrees = work.add_check({Name::text, episode_disagrees.expectation});
    work.add_check({Name::text, "has fewer values than its group has rollouts"});
  }

  template <class Members>
  CALIBRANT_INLINE bool load(const Members& members, no_axis axis) const {
    check_episodes(members, agrees, [&](index_t row, index_t earlier) {
      index_t k = 0;
      while (k < width && same_reward(given[row * width + k], given[earlier * width + k])) ++k;
      return k < width;
    });
    const span_of<feature_row> all = flat(members, axis);
    for (index_t member = 0; member < members.size; ++member) {
      const index_t start = members.first_row_of(member) * width;
      all[member] = by_member == nullptr ? feature_row(given + start, width)
                                         : feature_row(by_member + start, members.size);
    }
    for (index_t other = 0; by_member != nullptr && other < members.size; ++other) {
      // Peers count in the order of their first rows, whatever the ids of their episodes.
      index_t peer = 0;
      for (index_t position = members.first; position < members.end; ++position)
        peer +=
            !members.continues(position) && members.row_at(position) < members.first_row_of(other)
                ? 1
                : 0;
      if (math::max(peer, other) >= width) {
        agrees.next(1).report(members.first_row_of(other));
        return false;
      }
      for (index_t member = 0; member < members.size; ++member)
        all[member][other] = given[members.first_row_of(member) * width + peer];
    }
    return true;
  }
};

/// What `column::place` reads.
template <class Name>
struct place_input : span_input<index_t, per_rollout> {
  const double* given;
  check exists{};

  void declare(auto& work) {
    exists = work.add_check({Name::text, "is missing: it is not the number of a row"});
    work.add_check({Name::text, "is in another group"});
    work.add_check({Name::text, episode_disagrees.expectation});
  }

  template <class Members>
  CALIBRANT_INLINE bool load(const Members& members, no_axis axis) const {
    const group_table& table = members.table;
    for (index_t member = 0; member < members.size; ++member) {
      const index_t row = members.first_row_of(member);
      const double number = given[row];
      const bool is_row =
          number < static_cast<double>(table.rollouts) && !math::has_fraction(number);
      const index_t other = is_row && number >= 0 ? static_cast<index_t>(number) : -1;
      if (!is_row || (other >= 0 && table.group_start[other] != members.first)) {
        exists.next(is_row ? 1 : 0).report(row);
        return false;
      }
      flat(members, axis)[member] = other < 0 ? -1 : members.places[other];
    }
    check_episodes(members, exists.next(2),
                   [&](index_t row, index_t earlier) { return given[row] != given[earlier]; });
    return true;
  }
};

/// Scratch that arrives as a `reward_list`.
template <class Extent>
struct list_parameter : span_parameter<double, Extent> {
  double rounding;

  template <class Members, class Axis>
  [[nodiscard]] CALIBRANT_INLINE reward_list argument(const Members& members,
                                                      const Axis& axis) const {
    return {this->flat(members, axis).begin(), rounding};
  }
};

template <class Extent>
struct span_result : span_parameter<double, Extent> {
  /// By row: NaN if the rollout is missing, and else not 0 if any of its results is not.
  double* marks;
  bool may_be_missing;
  check finite{};

  void declare(auto& work) {
    check_text text{"the policy's result", accepts::finite.description};
    if constexpr (is_ragged<Extent>) {
      text.position_unit = Extent::unit;
      text.width = work.template layout<Extent>().width;
    }
    finite = work.add_check(text, work.rollouts());
  }

  template <class Members, class Axis>
  CALIBRANT_INLINE bool load(const Members& members, const Axis& axis) const {
    const span_of<double> all = this->flat(members, axis);
    // GCC takes the end of a range loop for a size that may be negative, and warns.
    for (index_t i = 0; i < all.size(); ++i) all[i] = 0;  // NOLINT(modernize-loop-convert)
    return true;
  }

  template <class Real>
  [[nodiscard]] CALIBRANT_INLINE Real checked(Real value, index_t row, index_t at = 0) const {
    if (!math::is_finite(value) && !(may_be_missing && math::is_missing(value)))
      finite.report(row, at, cause_of(value));
    return value;
  }
};

/// One result a rollout. A result of NaN also marks the rollout as missing.
struct rollout_result : span_result<per_rollout> {
  template <class Members>
  CALIBRANT_INLINE void store(const Members& members, no_axis axis) const {
    const span_of<double> results = flat(members, axis);
    for (index_t position = members.first; position < members.end; ++position) {
      const index_t row = members.own(members.row_at(position));
      const index_t place = members.places[members.row_at(position)];
      if (row >= 0) marks[row] = place < 0 ? math::missing() : checked(results[place], row);
    }
  }

  template <class Members>
  CALIBRANT_INLINE void leave_out(const Members& members, no_axis axis, index_t member) const {
    flat(members, axis)[member] = math::missing();
  }

  template <class Members>
  [[nodiscard]] CALIBRANT_INLINE bool is_present(const Members& members, index_t member) const {
    return !math::is_missing(data[members.first + member]);
  }
};

/// Results along tokens or turns, whose rows are all on this rank.
template <class Element, class Extent>
struct ragged_result : span_result<Extent> {
  token_stream<Element> output;
  const double* kept;
  /// The signal by row, or null if it is not by rollout.
  const double* signal;
  /// Whether a rollout that lacks one result lacks all, as it does after an estimator.
  bool all_or_none;
  /// What the tokens or turns of a missing rollout get.
  Element if_missing;

  template <class Members, class Axis>
  CALIBRANT_INLINE void store(const Members& members, const Axis& axis) const {
    const spans_of<double> results = by_member(members, axis);
    for (index_t position = members.first; position < members.end;) {
      const index_t first_row = members.row_at(position);
      const index_t place = members.places[first_row];
      const span_of<double> own = place < 0 ? span_of<double>() : results[place];
      bool lacks = false;
      bool moves = false;
      for (const double value : own) {
        lacks = math::either(lacks, math::is_missing(value));
        moves = math::either(moves, math::abs(value) > 0);
      }
      // With no result that could be NaN, the signal says whether the rollout is missing.
      const bool missing = place < 0 || is_left_out(kept, first_row) || (lacks && all_or_none) ||
                           (own.size() == 0 && is_left_out(signal, first_row));
      const double* next = own.begin();
      position = members.each_row(position, [&](index_t row) {
        this->marks[row] = missing ? math::missing() : moves ? 1 : 0;
        const segment whole = axis.slots.layout.whole_row(row);
        for (index_t at = 0; at < whole.end; ++at) {
          Element value = std::is_same_v<Extent, per_turn> ? math::missing<Element>() : 0;
          if (!axis.is_masked(whole, at)) {
            if (place >= 0) value = this->checked(static_cast<Element>(*next++), row, at);
            value = missing ? if_missing : math::value_or(value, if_missing);
          }
          output.at(whole, at) = value;
        }
      });
    }
  }

  template <class Members, class Axis>
  CALIBRANT_INLINE void leave_out(const Members& members, const Axis& axis, index_t member) const {
    for (double& value : by_member(members, axis)[member]) value = math::missing();
  }

  template <class Members, class Axis>
  [[nodiscard]] CALIBRANT_INLINE spans_of<double> by_member(const Members& members,
                                                            const Axis& axis) const {
    return {this->flat(members, axis).begin(), axis.bounds + 2 * members.first, members.size};
  }

  template <class Members>
  [[nodiscard]] CALIBRANT_INLINE bool is_present(const Members& members, index_t member) const {
    return !is_left_out(this->marks, members.first_row_of(member));
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
