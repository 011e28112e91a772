// Log-probs and entropies from an xtensor of logits, without its last position and without a copy.
#include <cstdio>

#if __has_include(<xtensor/views/xview.hpp>)
#include <xtensor/containers/xtensor.hpp>
#include <xtensor/views/xview.hpp>
#else
#include <xtensor/xtensor.hpp>
#include <xtensor/xview.hpp>
#endif

#include <calibrant/adapt/xtensor.hpp>
#include <calibrant/backend/cpu.hpp>
#include <calibrant/token_stats.hpp>

int main() {
  using namespace calibrant;
  const xt::xtensor<float, 3> logits{{{0, 0, 0, 0}, {9, 0, 0, 0}, {1, 2, 3, 4}}};
  const xt::xtensor<int, 2> tokens{{2, 1}};
  xt::xtensor<float, 2> logprobs = xt::zeros<float>({1, 2});
  xt::xtensor<float, 2> entropy = logprobs;

  backend::cpu on;
  token_stats{.temperature = 1}(on, xt::view(logits, xt::all(), xt::range(0, 2)), tokens,
                                output::logprobs = logprobs, output::entropy = entropy)
      .get();

  std::printf("log-probs %.3f %.3f, entropies %.3f %.3f\n", logprobs(0, 0), logprobs(0, 1),
              entropy(0, 0), entropy(0, 1));
}
// Prints: log-probs -1.386 -9.000, entropies 1.386 0.004
