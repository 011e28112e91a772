// Cuts rows of steps into the windows that a judge is asked about.
#pragma once

#include <vector>

#include <calibrant/detail/host/host_data.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::judge {

/// The columns that lay out windows. To the library, a window is a turn.
struct windows {
  /// For `column::turn_offsets`.
  std::vector<index_t> turn_offsets{0};
  /// For `column::turn_begin`.
  std::vector<index_t> turn_begin;
  /// For `column::turn_end`.
  std::vector<index_t> turn_end;
};

/// `done` is [rows, steps] on the host, or [steps, rows] if it is `time_major`, and 1 at each
/// episode's last step. No window crosses the end of an episode or a row, so some are short.
template <class Done>
windows cut_windows(const Done& done, index_t length = 32, bool time_major = false) {
  check_setting("a window's length", static_cast<double>(length), accepts::positive);
  const auto flags = detail::host_input(done);
  if (flags.rank() != 2)
    detail::fail("done has shape ", detail::to_text(flags.shape()), "; expected [rows, steps]");
  windows cut;
  const int across = time_major ? 1 : 0;
  const index_t steps = flags.shape()[1 - across];
  for (index_t row = 0; row < flags.shape()[across]; ++row) {
    for (index_t begin = 0, step = 0; step < steps; ++step) {
      const auto flag = static_cast<double>(
          flags.data()[row * flags.strides()[across] + step * flags.strides()[1 - across]]);
      if (flag != 0 && flag != 1)
        detail::refuse("done", static_cast<std::size_t>(row),
                       detail::message("step ", step, " is not 0 or 1"));
      if (flag == 0 && step + 1 < steps && step + 1 - begin < length) continue;
      cut.turn_begin.push_back(begin);
      cut.turn_end.push_back(begin = step + 1);
    }
    cut.turn_offsets.push_back(static_cast<index_t>(cut.turn_end.size()));
  }
  return cut;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::judge
