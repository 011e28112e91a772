// RLPR's filter: drops groups whose rewards vary much less than groups' rewards usually do.
// Published (Yu et al., arXiv 2506.18254, and its released training settings).
#pragma once

#include <calibrant/core/diagnostics.hpp>
#include <calibrant/core/domain.hpp>
#include <calibrant/core/group.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::filter {

/// Keeps a group if the std of its rewards, with divisor G − 1, reaches the threshold.
struct spread {
  /// The least std to keep. A `spread_schedule` gives it.
  double threshold = 0;

  void validate() const { check_setting("spread::threshold", threshold, accepts::non_negative); }

  [[nodiscard]] CALIBRANT_HOST_DEVICE bool keep(const reward_group& rewards) const {
    return rewards.stddev() >= threshold;
  }
};

/// What the filter remembers between steps. A checkpoint must hold it: see saved_state.hpp.
struct spread_state {
  /// How often `finish_step` has been called.
  index_t finished_steps = 0;
  /// The running average of the steps' mean spreads.
  double average = 0;
  /// How many steps have entered it.
  index_t averaged_steps = 0;
  /// The sum of the open step's spreads so far.
  double step_sum = 0;
  /// The number of its groups so far.
  double step_groups = 0;

  /// Adds one batch to the open step, from the diagnostics of a pipeline with a filter.
  void record(const diagnostics& stats) {
    const diagnostic& batch = stats.at("reward_spread");
    step_sum += batch.value * batch.count;
    step_groups += batch.count;
  }

  /// Adds what another rank recorded in the same open step.
  void merge(const spread_state& other) {
    if (other.finished_steps != finished_steps) {
      throw_error("cannot merge a spread_state at step ", other.finished_steps + 1,
                  " into one at step ", finished_steps + 1);
    }
    step_sum += other.step_sum;
    step_groups += other.step_groups;
  }

  friend bool operator==(const spread_state&, const spread_state&) = default;

 private:
  friend detail::state_access;
  static constexpr const char* kind = "spread_state";
  static void each_member(auto& self, auto& visit) {
    visit(self.finished_steps, self.average, self.averaged_steps, self.step_sum, self.step_groups);
  }
  void check_loaded() const {
    if (averaged_steps < 0 || averaged_steps > finished_steps ||
        finished_steps > index_t{1} << 53) {
      throw_error(averaged_steps, " of its ", finished_steps, " steps cannot have been averaged");
    }
    for (const double value : {average, step_sum, step_groups}) {
      check_setting("a spread or count", value, accepts::non_negative);
    }
  }
};

/// How the threshold follows the run. It is `factor` times m, a running average of each step's mean
/// spread s, rejected groups included. Each step ends with:
///   m ← decay · m + (1 − decay) · s
struct spread_schedule {
  /// The first steps, which do not enter m.
  index_t ignored_steps = 5;
  /// The next steps, whose plain mean starts m. Nothing is dropped until they are over.
  index_t starting_steps = 5;
  /// How much of m is kept at each step.
  double decay = 0.99;
  /// The threshold, as a share of m.
  double factor = 0.5;

  void validate() const {
    check_setting("spread_schedule::ignored_steps", static_cast<double>(ignored_steps),
                  accepts::non_negative);
    check_setting("spread_schedule::starting_steps", static_cast<double>(starting_steps),
                  accepts::positive);
    check_setting("spread_schedule::decay", decay, accepts::probability);
    check_setting("spread_schedule::factor", factor, accepts::non_negative);
  }

  /// The filter for every batch of the open step.
  [[nodiscard]] spread filter(const spread_state& state) const {
    validate();
    return {state.averaged_steps >= starting_steps ? factor * state.average : 0};
  }

  /// A step that recorded no group leaves the average as it is.
  void finish_step(spread_state& state) const {
    validate();
    if (state.finished_steps >= ignored_steps && state.step_groups > 0) {
      ++state.averaged_steps;
      const double share = state.averaged_steps <= starting_steps
                               ? 1 / static_cast<double>(state.averaged_steps)
                               : 1 - decay;
      state.average += share * (state.step_sum / state.step_groups - state.average);
    }
    ++state.finished_steps;
    state.step_sum = 0;
    state.step_groups = 0;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::filter
