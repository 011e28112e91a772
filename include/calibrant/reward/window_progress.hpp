// A reward for each step of a control task, from a judge's view of its window. Published (DC-Jev).
#pragma once

#include <calibrant/engine/spread.hpp>
#include <calibrant/engine/stage_traits.hpp>

namespace calibrant {
namespace detail {

struct judge_window {
  turn_column progress;
  turn_column healthy;
  tally missing;

  CALIBRANT_HOST_DEVICE double operator()(index_t /*row*/, index_t /*turn*/, index_t slot) const {
    const double reward = progress.masked(slot) ? math::missing() : progress[slot] * healthy[slot];
    missing.set(slot, math::is_missing(reward) ? 1 : 0, !progress.masked(slot));
    return reward;
  }
};

}  // namespace detail

namespace reward {

/// Each step gets its window's `column::progress` · `column::healthy`, or 0 if either is missing.
/// `judge::cut_windows` makes the windows.
struct window_progress {
  static constexpr detail::stage_traits traits{detail::role::source, detail::signal_kind::none,
                                               detail::signal_kind::tokens};
  using reads = detail::join<columns<column::progress, column::healthy>, detail::turn_bounds>;
  using writes = detail::list<>;

  static detail::stored_tokens run(auto& work, detail::no_signal /*start*/) {
    const detail::judge_window window{
        detail::load_turns<column::progress>(work), detail::load_turns<column::healthy>(work),
        work.add_tally("missing_verdicts", detail::slots_of(work).count())};
    return detail::spread_turns(work, detail::map_turns(work, window));
  }
};

}  // namespace reward
}  // namespace calibrant
