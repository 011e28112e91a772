// A label budget's correction as a stage, after any source and on any back end.
#pragma once

#include <calibrant/concepts/rollout_map.hpp>
#include <calibrant/judge/budget.hpp>

namespace calibrant {
namespace detail {

struct correct_guesses {
  using reads = columns<column::label, column::chance>;
  using reports = notes<note::share<"labelled_rollouts">,
                        note::refusal<"chance", "is 0, but the rollout has a label">>;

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

/// r ← guess(r) + [labelled] · (label − guess(r)) / chance, with the chances of `budget.pick`. It
/// copies the guesses, so make it before `budget.correct` learns this step's labels.
template <class Space>
class active_labels : public with_table<detail::correct_guesses, Space> {
 public:
  template <back_end Backend>
  active_labels(Backend& on, const judge::budget& budget)
      : active_labels::with_table(on, detail::label_guesses(budget.known_).guesses, {}) {}
};

template <class Backend>
active_labels(Backend&, const judge::budget&) -> active_labels<typename Backend::space>;

}  // namespace calibrate
}  // namespace calibrant
