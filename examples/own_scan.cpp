// A backward scan of your own, on the verifier's reward less a KL term, and the check of its laws.
#include <cstdio>
#include <vector>

#include <calibrant/laws.hpp>
#include <calibrant/reward/kl_penalty.hpp>
#include <calibrant/reward/sum.hpp>

using namespace calibrant;

/// A_t = δ_t + γ·min(1, π/π_old)·A_next: GAE whose trace is cut where the policy has moved away.
struct cut_trace {
  using reads =
      columns<column::values, column::next<column::values>, column::logprobs, column::old_logprobs>;
  using reports = notes<note::mean<"trace">>;

  double gamma = 1;

  template <class Real>
  CALIBRANT_HOST_DEVICE scan_step scan_back(Real reward, Real value, Real next_value, Real logprob,
                                            Real old_logprob, Real& trace) const {
    trace = math::min(math::exp(logprob - old_logprob), Real{1});
    return {.add = reward + gamma * next_value - value, .keep = gamma * trace};
  }
};

int main() {
  backend::cpu on;
  check_laws(on, cut_trace{});

  const std::vector<int> offsets{0, 3};
  const std::vector<float> reward{1}, values{0.5, 0.5, 0.5};
  const std::vector<float> now{-1, -2, -1}, old{-1, -1, -1};
  const batch data(column::offsets = offsets, column::reward = reward, column::values = values,
                   column::logprobs = now, column::old_logprobs = old,
                   column::ref_policy_logprobs = old);
  std::vector<float> advantages(3);

  const pipeline mine(reward::sum(reward::outcome{}, reward::kl_penalty{0.1}), cut_trace{});
  const diagnostics stats = mine(on, data, advantages).get();

  std::printf("%.3f %.3f %.3f trace: %.3f\n", advantages[0], advantages[1], advantages[2],
              stats["trace"]);
}
// Prints: 0.284 0.284 0.500 trace: 0.789
