// Gives each turn's advantage to its tokens.
#pragma once

#include <calibrant/detail/engine/stage_traits.hpp>
#include <calibrant/detail/engine/turn_fill.hpp>

namespace calibrant::advantage {

/// A turn's tokens are `column::turn_begin` to `turn_end` − 1 of its row. Turns are in order and do
/// not overlap. Tokens between them, and masked ones, get 0.
struct onto_tokens {
  static constexpr detail::stage_traits traits{detail::role::finisher, detail::signal_kind::turns,
                                               detail::signal_kind::tokens};
  using reads = detail::turn_bounds;
  using writes = detail::list<>;

  static detail::stored_tokens run(auto& work, const detail::turn_signal& advantages) {
    return detail::fill_turns(
        work, [&](const auto& /*slots*/) { return detail::signal_values{advantages.values}; });
  }
};

}  // namespace calibrant::advantage
