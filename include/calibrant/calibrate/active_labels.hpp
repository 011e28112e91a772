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

  mix_link link;
  double strength;
  /// The score's term, or none before the first pick.
  fitted_table<mix_term> table{};

  CALIBRANT_HOST_DEVICE double calibrate(double score, double label, double chance, bool& labelled,
                                         bool& impossible) const {
    labelled = !math::is_missing(label);
    impossible = labelled && chance == 0;
    const double none = math::missing();
    double sum = 0;
    for (const mix_term& term : table)
      sum += term.margin(mix_features(&term, 0, &score, none, [none](index_t) { return none; }));
    return corrected_guess(link.reward(sum), label, impossible ? 1 : chance, strength);
  }
};

}  // namespace detail

namespace calibrate {

/// What `judge::budget::correct` returns, by `column::label` and `column::chance`, for a budget
/// that is given one score and no groups. It copies the guesses, so make it before `budget.correct`
/// learns this step's labels.
template <class Space>
class active_labels : public with_table<detail::correct_guesses, Space> {
 public:
  /// Copies the budget's guesses to the back end.
  template <back_end Backend>
  active_labels(Backend& on, const judge::budget& budget)
      : active_labels::with_table(on, budget.model_of_one_score().terms,
                                  {budget.model_of_one_score().link, budget.strength()}) {}
};

template <class Backend>
active_labels(Backend&, const judge::budget&) -> active_labels<typename Backend::space>;

}  // namespace calibrate
}  // namespace calibrant::inline CALIBRANT_RELEASE
