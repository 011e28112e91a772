// The spread filter's threshold over the steps of a run.
#include <calibrant/filter/spread.hpp>

#include "catch.hpp"

using namespace calibrant;

namespace {

diagnostics spread_of(double mean, double groups) {
  diagnostics stats;
  stats.push_back({"reward_spread", mean, groups});
  return stats;
}

}  // namespace

TEST_CASE("the threshold starts at step 11, and then follows a moving average") {
  const filter::spread_schedule schedule;
  filter::spread_state state;
  // Step k has a mean spread of k, so steps 6 to 10 average 8.
  const double wanted[] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4, 0.5 * 8.03, 0.5 * (0.99 * 8.03 + 0.12)};
  double step = 0;
  for (const double threshold : wanted) {
    CHECK_THAT(schedule.filter(state).threshold, WithinAbs(threshold, 1e-14));
    state.record(spread_of(++step, 4));
    CHECK_THAT(schedule.filter(state).threshold, WithinAbs(threshold, 1e-14));
    schedule.finish_step(state);
  }
}

TEST_CASE("refills and ranks count by their groups, and an empty step changes nothing") {
  const filter::spread_schedule schedule{.ignored_steps = 0, .starting_steps = 1, .factor = 1};
  filter::spread_state state;
  filter::spread_state other_rank;
  state.record(spread_of(1, 1));
  state.record(spread_of(2, 3));
  other_rank.record(spread_of(4, 4));
  state.merge(other_rank);
  schedule.finish_step(state);
  CHECK(schedule.filter(state).threshold == 23.0 / 8);
  schedule.finish_step(state);
  CHECK(schedule.filter(state).threshold == 23.0 / 8);
  CHECK_THROWS_WITH(state.merge(other_rank),
                    "cannot merge a spread_state at step 1 into one at step 3");
  CHECK_THROWS_WITH(filter::spread_schedule{.decay = 2}.filter(state),
                    StartsWith("spread_schedule::decay is 2"));
}
