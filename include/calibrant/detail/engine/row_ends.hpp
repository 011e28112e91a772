// Finds each row's last unmasked token, and what a column holds there.
#pragma once

#include <calibrant/detail/engine/rollouts.hpp>

namespace calibrant::detail {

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

/// By row, and -1 for one that has none.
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

template <class Mask, class Real>
struct count_masked_ends {
  token_layout layout;
  token_stream<const Mask> mask;
  array<token_stream<const Real>, 2> ends;
  mean_terms found;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t slot) const {
    const segment part = layout.at_slot(slot);
    index_t count = 0;
    for (int k = 0; k < 2; ++k)
      count += ends[k].data == nullptr ? 0 : team.count(masked_nonzero{}, mask, ends[k], part);
    team.once([&] {
      found.set_sum(slot, static_cast<double>(count), static_cast<double>(part.end - part.begin));
    });
  }
};

template <class Context>
void look_for_masked_ends([[maybe_unused]] Context& work) {
  using terminated = name_of<column::terminated>;
  using truncated = name_of<column::truncated>;
  // NOLINTNEXTLINE(misc-redundant-expression): it cannot tell the two columns apart
  if constexpr (Context::template has<terminated> || Context::template has<truncated>) {
    const auto in_order = [&](auto part) {
      return work.is_time_major() ? part.transposed() : part;
    };
    token_layout layout = in_order(work.template layout<per_token>());
    const auto mask = in_order(work.template mask<per_token>());
    // With no mask nothing is read, so one task reports on all the tokens.
    if (const index_t all = layout.tokens_per(1); mask.data == nullptr && all > 0)
      layout = {1, all, nullptr, all};
    work.for_each_team(
        layout.slots(),
        count_masked_ends<pointee<decltype(mask.data)>, typename Context::real>{
            layout,
            mask,
            {{in_order(work.template stream<terminated>()),
              in_order(work.template stream<truncated>())}},
            work.add_mean("masked_episode_ends", layout.slots(),
                          {"`terminated` or `truncated` is set at masked steps, which are skipped; "
                           "set it at the episode's last unmasked step"})},
        layout.tokens_per(layout.slots()) / 8);
  }
}

}  // namespace calibrant::detail
