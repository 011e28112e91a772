// What a stage declares, so that a pipeline can be checked at compile time.
#pragma once

#include <type_traits>

namespace calibrant::detail {

/// In the order that a pipeline must keep.
enum class role { source, calibrator, filter, estimator, finisher };

/// `either` is rollouts or tokens.
enum class signal_kind { none, rollouts, tokens, either, intervals, turns };

struct stage_traits {
  role part;
  signal_kind takes;
  signal_kind gives;
  bool needs_groups = false;
};

/// A stage has `traits`, the lists `reads` and `writes` (its further outputs), and
/// `run(context, signal)`, which returns the next signal.
template <class Stage>
concept stage_type = std::is_same_v<decltype(Stage::traits), const stage_traits>;

struct no_signal {};

}  // namespace calibrant::detail
