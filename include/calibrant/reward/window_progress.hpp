// A reward for each step of a control task, from a judge's view of its window. Published (DC-Jev).
#pragma once

#include <calibrant/concepts/turn_map.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::reward {

/// Each step gets its window's `column::progress` · `column::healthy`, which is missing if either
/// is. `judge::cut_windows` makes the windows.
struct window_progress {
  using reads = columns<column::progress, column::healthy>;
  using reports = notes<note::share<"missing_verdicts">>;

  CALIBRANT_HOST_DEVICE static double span_reward(double progress, double healthy, bool& missing) {
    missing = math::is_missing(progress * healthy);
    return progress * healthy;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::reward
