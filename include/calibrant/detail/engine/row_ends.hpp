// Finds each row's last unmasked token, and what a column holds there.
#pragma once

#include <calibrant/detail/engine/rollouts.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

struct last_index {
  index_t index = -1;

  CALIBRANT_HOST_DEVICE void merge(last_index other) { index = math::max(index, other.index); }
};

template <class Mask>
struct find_last_token {
  token_layout layout;
  token_stream<const Mask> mask;
  index_t* last;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t row) const {
    constexpr index_t chunk = 64;
    const segment whole = layout.whole_row(row);
    last_index found{mask.data == nullptr ? whole.end - 1 : -1};
    for (index_t end = whole.end; end > 0 && found.index == -1; end -= chunk) {
      found = team.template merge_range<last_index>(
          math::max<index_t>(end - chunk, 0), end,
          [&](index_t token) { return last_index{mask.at(whole, token) != 0 ? token : -1}; });
    }
    team.once([&] { last[row] = found.index; });
  }
};

/// Each row's last unmasked token, or -1 if it has none.
const index_t* last_tokens(auto& work) {
  const token_layout layout = work.template layout<per_token>();
  const auto mask = work.template mask<per_token>();
  auto* const last = work.template scratch<index_t>(layout.rows);
  work.for_each_team(layout.rows, find_last_token<pointee<decltype(mask.data)>>{layout, mask, last},
                     layout.tokens_per(layout.rows));
  return last;
}

template <class Name, class Real>
struct load_open_end {
  token_layout layout;
  const index_t* last;
  token_stream<const Real> values;
  token_stream<const Real> terminated;
  token_stream<const Real> truncated;
  check in_domain;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    const segment whole = layout.whole_row(row);
    const index_t token = last[row];
    const auto is_set = [&](token_stream<const Real> flags) {
      return flags.data != nullptr && flags.at(whole, token) != 0;
    };
    if (token < 0 || is_set(terminated) || is_set(truncated)) return math::missing();
    const double value = values.at(whole, token);
    return math::is_missing(value) ? value : checked<Name>(value, in_domain, row, token);
  }
};

/// What `column::last` reads, or null if the batch lacks the column.
template <class Name, class Context>
const double* at_open_ends([[maybe_unused]] Context& work) {
  if constexpr (Context::template has<Name>) {
    const token_layout layout = work.template layout<per_token>();
    return map_rollouts(work, load_open_end<Name, typename Context::real>{
                                  layout, last_tokens(work), work.template stream<Name>(),
                                  work.template stream<name_of<column::terminated>>(),
                                  work.template stream<name_of<column::truncated>>(),
                                  work.add_check({Name::text, Name::accepted.description, "rollout",
                                                  per_token::unit, layout.width},
                                                 layout.rows)});
  } else {
    return nullptr;
  }
}

/// A flag under the mask is skipped. That loses nothing if its episode has ended already.
template <class Mask, class Real>
struct check_masked_ends {
  token_layout layout;
  token_stream<const Mask> mask;
  /// `terminated`, and then `truncated`.
  array<token_stream<const Real>, 2> ends;
  /// Whether the search goes through memory, step by step, and not along the rows.
  bool by_step;
  /// Whether something is taken to follow a row's last token.
  bool bootstraps;
  check harmless;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t slot) const {
    const segment part = (by_step ? layout.transposed() : layout).at_slot(slot);
    for (int k = 0; k < 2; ++k) {
      if (ends[k].data == nullptr) continue;
      if (team.count(masked_nonzero{}, by_step ? mask.transposed() : mask,
                     by_step ? ends[k].transposed() : ends[k], part) == 0)
        continue;
      team.each(part.begin, part.end, [&](index_t at) {
        const segment row = layout.whole_row(by_step ? at : part.row);
        const index_t token = by_step ? part.row : at;
        if (mask.at(row, token) == 0 && is_set(k, row, token) && is_lost(row, token))
          harmless.next(k).report(row.row, token);
      });
    }
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE bool is_set(int k, const segment& row, index_t token) const {
    return ends[k].data != nullptr && masked_nonzero::holds(ends[k].at(row, token));
  }

  /// Of several flags under one stretch of the mask, only the first is reported.
  [[nodiscard]] CALIBRANT_HOST_DEVICE bool is_lost(const segment& row, index_t token) const {
    for (index_t before = token - 1;; --before) {
      if (before < 0 || is_set(0, row, before) || is_set(1, row, before)) return false;
      if (mask.at(row, before) != 0) break;
    }
    while (token < row.end && mask.at(row, token) == 0) ++token;
    return bootstraps || token < row.end;
  }
};

template <class Context>
void refuse_masked_ends([[maybe_unused]] Context& work) {
  using terminated = name_of<column::terminated>;
  using truncated = name_of<column::truncated>;
  // NOLINTNEXTLINE(misc-redundant-expression): it cannot tell the two columns apart
  if constexpr (Context::template has<terminated> || Context::template has<truncated>) {
    const auto mask = work.template mask<per_token>();
    if (mask.data == nullptr || work.data.settings().masked_is_padding) return;
    const token_layout layout = work.template layout<per_token>();
    check_masked_ends<pointee<decltype(mask.data)>, typename Context::real> kernel{
        layout,
        mask,
        {{work.template stream<terminated>(), work.template stream<truncated>()}},
        work.is_time_major(),
        work.template given<name_of<column::bootstrap_value>>() ||
            work.template given<name_of<column::next_values>>() ||
            work.template given<name_of<column::next_potential>>(),
        {}};
    const auto declare = [&](const char* flag) {
      return work.add_check({flag,
                             "is set under the mask, where it would end nothing; set it at the "
                             "episode's last unmasked step, or set `masked_is_padding`",
                             "rollout", per_token::unit, layout.width},
                            layout.rows);
    };
    kernel.harmless = declare(terminated::text);
    declare(truncated::text);
    const index_t slots = (kernel.by_step ? layout.transposed() : layout).slots();
    work.for_each_team(slots, kernel, layout.tokens_per(slots) / 8);
  }
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
