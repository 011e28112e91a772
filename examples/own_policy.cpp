// A column, a calibrator and an estimator of your own. They run on every back end as they are.
#include <cstdio>
#include <vector>

#include <calibrant/backend/cpu.hpp>
#include <calibrant/pipeline.hpp>

CALIBRANT_COLUMN(seconds, calibrant::per_rollout, calibrant::accepts::non_negative);

struct time_penalty {
  using reads = calibrant::columns<seconds>;
  double per_second = 0.01;

  void validate() const {
    calibrant::check_setting("per_second", per_second, calibrant::accepts::non_negative);
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double calibrate(double reward, double taken) const {
    return reward - per_second * taken;
  }
};

struct gap_to_best {
  CALIBRANT_HOST_DEVICE static double advantage(double reward,
                                                const calibrant::reward_group& rewards) {
    double best = reward;
    for (const double other : rewards) best = calibrant::math::max(best, other);
    return reward - best;
  }
};

int main() {
  using namespace calibrant;
  const std::vector<double> rewards{1, 1, 0};
  const std::vector<double> times{10, 30, 5};
  std::vector<double> advantages(3);

  backend::cpu on;
  const group_index groups(on, fixed_groups{.rollouts = 3, .size = 3});
  const pipeline mine(time_penalty{}, gap_to_best{});
  mine(on, batch(groups, column::reward = rewards, seconds = times), advantages).get();

  std::printf("%.2f %.2f %.2f\n", advantages[0], advantages[1], advantages[2]);
}
// Prints: 0.00 -0.20 -0.95
