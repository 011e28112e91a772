// On two or three MPI ranks, of which rank 1 is empty: worked values, and failing together.
#include <cmath>
#include <cstdio>
#include <string>
#include <vector>

#include <calibrant/advantage/batch_scaled.hpp>
#include <calibrant/advantage/whiten.hpp>
#include <calibrant/backend/cpu.hpp>
#include <calibrant/filter/spread.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/ranks/mpi.hpp>
#include <calibrant/token_stats.hpp>

using namespace calibrant;

namespace {

using numbers = std::vector<float>;

struct checks {
  mpi_ranks ranks;
  backend::cpu on{{.threads = 1}};
  int failures = 0;

  /// Rank 0 has the first `cut` values, or all if there is no rank 2 for the rest.
  [[nodiscard]] numbers own(const numbers& all, int cut = 1) const {
    const auto middle = ranks.size() == 2 ? all.end() : all.begin() + cut;
    if (ranks.rank() == 1) return {};
    return ranks.rank() == 0 ? numbers(all.begin(), middle) : numbers(middle, all.end());
  }

  void expect(const char* what, const numbers& got, const numbers& wanted) {
    const auto near = [](float a, float b) { return std::abs(a - b) < 2e-6F; };
    if (std::equal(got.begin(), got.end(), wanted.begin(), wanted.end(), near)) return;
    std::printf("rank %d: %s is wrong\n", ranks.rank(), what);
    ++failures;
  }

  void whitening() {
    const numbers values = own({1, 2, 3, 10}, 2);
    numbers whitened = values;
    across(ranks, on, [&] {
      const batch data(column::token_rewards = reshape(values, {values.size(), 1}));
      pipeline(advantage::whiten{})(on, data, reshape(whitened, {values.size(), 1})).get();
    });
    expect("whitening", whitened, own({-0.734847F, -0.489898F, -0.244949F, 1.469694F}, 2));
  }

  numbers scaled(const numbers& rewards, filter::spread_state& state) {
    numbers advantages = rewards;
    state.record(across(ranks, on, [&] {
      const group_index groups(on, fixed_groups{static_cast<index_t>(rewards.size()), 2});
      return pipeline(filter::spread{}, advantage::batch_scaled{0})(
                 on, batch(groups, column::reward = rewards), advantages)
          .get();
    }));
    return advantages;
  }

  void groups_and_filter_state() {
    filter::spread_state state;
    expect("batch scaling", scaled(own({0, 2, 14, 0}), state), own({-0.2F, 0.2F, 1.4F, -1.4F}));
    expect("the filter's state",
           {static_cast<float>(state.step_sum), static_cast<float>(state.step_groups)},
           {11.313708F, 2});
  }

  void shards() {
    const numbers logits = own({0, std::log(3.0F), -HUGE_VALF}, 2);
    const auto shard = reshape(logits, {1, logits.size()});
    const std::vector<int> token{0};
    const token_stats stats{.vocabulary = 3, .first_token = ranks.rank() == 0 ? 0 : 2};
    numbers logprob(1);
    numbers gradient = logits;
    std::vector<softmax_state> states(1);
    across(ranks, on, [&] {
      stats(on, shard, token, output::logprobs = logprob, output::states = states).get();
    });
    const numbers one{1};
    stats
        .backward(on, shard, token, states, reshape(gradient, shard.shape()),
                  column::entropy_gradient = one)
        .get();
    expect("the sharded log-prob", logprob, {-1.386294F});
    expect("its entropy's gradient", gradient, own({0.205990F, -0.205990F, 0}, 2));
  }

  void bad_data() {
    std::string message;
    try {
      filter::spread_state state;
      scaled(own({HUGE_VALF, 0}), state);
    } catch (const error& fault) {
      message = fault.what();
    }
    if (message.starts_with(std::string(ranks.rank() == 0 ? "" : "rank 0 failed: ") +
                            "reward, rollout 0: is +inf"))
      return;
    std::printf("rank %d: the error is \"%s\"\n", ranks.rank(), message.c_str());
    ++failures;
  }
};

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  checks all{mpi_ranks()};
  all.bad_data();
  all.whitening();
  all.groups_and_filter_state();
  all.shards();
  MPI_Finalize();
  return all.failures == 0 ? 0 : 1;
}
