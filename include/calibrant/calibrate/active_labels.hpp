// A label budget's correction as a stage, after any source and on any back end.
#pragma once

#include <calibrant/concepts/rollout_map.hpp>
#include <calibrant/judge/budget.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

struct correct_guesses {
  using reads = columns<column::label, column::chance>;
  using reports = notes<note::share<"labelled_rollouts">,
                        note::refusal<"chance", "is 0, but the rollout has a label">>;
  static constexpr bool right_on_average = true;
  static constexpr bool nonlinear = true;

  fitted_table<curve_point> table;

  CALIBRANT_HOST_DEVICE double calibrate(double score, double label, double chance, bool& labelled,
                                         bool& impossible) const {
    labelled = !math::is_missing(label);
    impossible = labelled && chance == 0;
    return corrected_guess(curve_at(table.begin(), table.size(), score), label,
                           impossible ? 1 : chance);
  }
};

}  // namespace detail

namespace calibrate {

/// With g as the budget's guess at the label of a score r, and π as `column::chance`:
///   r ← g + [labelled] · (label − g) / π
/// It copies the guesses, so make it before `budget.correct` learns this step's labels.
template <class Space>
class active_labels : public with_table<detail::correct_guesses, Space> {
 public:
  /// Copies the budget's guesses to the back end.
  template <back_end Backend>
  active_labels(Backend& on, const judge::budget& budget)
      : active_labels::with_table(on, detail::label_guesses(budget.known_).guesses, {}) {}
};

template <class Backend>
active_labels(Backend&, const judge::budget&) -> active_labels<typename Backend::space>;

}  // namespace calibrate
}  // namespace calibrant::inline CALIBRANT_RELEASE
