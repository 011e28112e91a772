// A reward for each step of a control task, from a judge's view of its window. Published (DC-Jev).
#pragma once

#include <calibrant/detail/engine/stage_traits.hpp>
#include <calibrant/detail/engine/turn_fill.hpp>

namespace calibrant {
namespace detail {

template <class Progress, class Healthy>
struct window_values {
  Progress progress;
  Healthy healthy;
  mean_terms missing_share;

  CALIBRANT_HOST_DEVICE double operator()(const segment& row, index_t turn,
                                          index_t /*slot*/) const {
    return progress(row, turn) * healthy(row, turn);
  }
  CALIBRANT_HOST_DEVICE void finish(index_t row, index_t missing, index_t turns) const {
    missing_share.set_sum(row, static_cast<double>(missing), static_cast<double>(turns));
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
    return detail::fill_turns(work, [&](const detail::turn_slots& slots) {
      auto progress = detail::read_turns<column::progress>(work, slots);
      auto healthy = detail::read_turns<column::healthy>(work, slots);
      return detail::window_values<decltype(progress), decltype(healthy)>{
          progress, healthy, work.add_mean("missing_verdicts", work.rollouts())};
    });
  }
};

}  // namespace reward
}  // namespace calibrant
