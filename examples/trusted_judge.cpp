// The verifier plus a judge, trusted as far as it ranks each group rightly, under a baseline of
// your own that is weighted by length.
#include <cstdio>
#include <vector>

#include <calibrant/backend/cpu.hpp>
#include <calibrant/calibrate/discrimination.hpp>
#include <calibrant/calibrate/reliability_product.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/reward/sum.hpp>

using namespace calibrant;

struct length_weighted {
  using reads = columns<column::length>;

  CALIBRANT_HOST_DEVICE static summands<2> group_terms(double reward, double length) {
    return {length * reward, length};
  }
  CALIBRANT_HOST_DEVICE static double advantage(double reward, const summands<2>& group) {
    return group[1] > 0 ? reward - group[0] / group[1] : 0;
  }
};

int main() {
  // The judge agrees with the verifier on the first prompt, and contradicts it on the second.
  const std::vector<float> verifier{1, 0, 1, 0}, judge{0.9F, 0.1F, 0.2F, 0.8F};
  const std::vector<int> lengths{10, 30, 10, 30};
  std::vector<float> advantages(4);

  backend::cpu on;
  const group_index groups(on, fixed_groups{.rollouts = 4, .size = 2});
  const batch data(groups, column::reward = verifier, column::judge = judge,
                   column::length = lengths);

  const pipeline trusted(reward::judged{},
                         calibrate::reliability_product(calibrate::discrimination{}));
  const pipeline mine(reward::sum(reward::outcome{}, reward::weighted(0.5, trusted)),
                      length_weighted{});
  const diagnostics stats = mine(on, data, advantages).get();

  for (const float value : advantages) std::printf("%.2f ", value);
  std::printf("mean trust: %.1f\n", stats["discrimination"]);
}
// Prints: 1.05 -0.35 0.75 -0.25 mean trust: 0.5
