// On two or three MPI ranks, of which rank 1 is empty: worked values, and failing together.
#include <cmath>
#include <cstdio>
#include <random>
#include <string>
#include <vector>

#include <calibrant/advantage/batch_scaled.hpp>
#include <calibrant/advantage/grpo.hpp>
#include <calibrant/advantage/whiten.hpp>
#include <calibrant/backend/cpu.hpp>
#include <calibrant/filter/spread.hpp>
#include <calibrant/head.hpp>
#include <calibrant/judge/budget.hpp>
#include <calibrant/objective/reinforce.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/ranks/mpi.hpp>
#include <calibrant/token_stats.hpp>

#include "../conformance/plain_product.hpp"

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

  void expect_error(const std::string& words, const auto& action) {
    std::string message = "missing";
    try {
      action();
    } catch (const error& refusal) {
      message = refusal.what();
    }
    if (message.find(words) != std::string::npos) return;
    std::printf("rank %d: wanted \"%s\", but the error is %s\n", ranks.rank(), words.c_str(),
                message.c_str());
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

  /// The weight is the identity, of which rank 0 has what the others' one row each leaves.
  void sharded_head() {
    const std::ptrdiff_t first = ranks.rank() == 0 ? 0 : 4 - ranks.size() + ranks.rank();
    const std::ptrdiff_t rows = ranks.rank() == 0 ? 5 - ranks.size() : 1;
    const numbers identity{1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1};
    const numbers weight(identity.begin() + 4 * first, identity.begin() + 4 * (first + rows));
    const numbers hidden{1, 1, -1, 0.5};
    const head shard(
        conformance::plain_product{}, reshape(hidden, {1, 1, 4}), reshape(weight, {rows, 4}),
        {.temperature = 0.5, .softcap = 3, .scale = 2, .vocabulary = 4, .first_token = first});
    const std::vector<int> token{3};
    const numbers advantage{-1};
    const auto check = [&](auto& joined) {
      numbers gradient(4);
      const diagnostics stats = across(joined, on, [&] {
        return shard.loss(on, reshape(token, {1, 1}), objective::aggregated{objective::reinforce{}},
                          column::advantage = advantage,
                          output::hidden_gradient = reshape(gradient, {1, 1, 4}));
      });
      expect("a sharded head's loss", {static_cast<float>(stats["loss"])}, {-2.360369F});
      expect("its gradient", gradient, {-1.195522F, -1.195522F, -0.001097F, 3.248003F});
    };
    check(ranks);
    struct : mpi_ranks {
      void add_up() = delete;
    } only_gathering;
    check(only_gathering);
  }

  void shards_that_disagree() {
    const numbers logits{0, 0};
    numbers logprob(1);
    const auto score = [&](int token, double temperature) {
      token_stats{temperature, index_t{2} * ranks.size(), index_t{2} * ranks.rank()}(
          on, reshape(logits, {1, 2}), std::vector{token}, output::logprobs = logprob)
          .get();
    };
    across(ranks, on, [&] {
      expect_error("token", [&] { score(ranks.rank(), 1); });
      expect_error("disagree on token_stats::temperature", [&] { score(0, 1 + ranks.rank()); });
      score(0, 1);
    });
    expect("the step after", logprob, {-std::log(2 * static_cast<float>(ranks.size()))});
  }

  void bad_data() {
    filter::spread_state state;
    expect_error(
        std::string(ranks.rank() == 0 ? "" : "rank 0 failed: ") + "reward, rollout 0: is +inf",
        [&] {
          scaled(own({HUGE_VALF, 0}), state);
        });
  }

  enum fault { infinite_reward, long_output, other_epsilon, none };

  /// All rewards are one group.
  numbers grpo_step(numbers rewards, fault wrong) {
    if (wrong == infinite_reward) rewards.push_back(HUGE_VALF);
    numbers advantages(rewards.size() + (wrong == long_output ? 1 : 0));
    const group_index groups(on, std::vector<int>(rewards.size()));
    pipeline(advantage::grpo{wrong == other_epsilon ? 0.5 : 0.25})(
        on, batch(groups, column::reward = rewards), advantages)
        .get();
    return advantages;
  }

  /// Every rank draws the whole plan, so each knows what all the others do.
  void random_step(std::mt19937& dice) {
    const auto below = [&](int limit) { return static_cast<int>(dice() % unsigned(limit)); };
    numbers rewards;
    double count = 0;
    double sum = 0;
    double squares = 0;
    for (int rank = 0; rank < ranks.size(); ++rank) {
      for (int rows = below(3); rows > 0; --rows, ++count) {
        const double reward = below(100);
        sum += reward;
        squares += reward * reward;
        if (rank == ranks.rank()) rewards.push_back(static_cast<float>(reward));
      }
    }
    const int culprit = below(2 * ranks.size());
    const int kind = below(none);
    if (culprit < ranks.size()) {
      const char* const words[] = {"is +inf", "rollout", "disagree on grpo::epsilon"};
      expect_error(words[kind],
                   [&] { grpo_step(rewards, culprit == ranks.rank() ? fault(kind) : none); });
      return;
    }
    const double spread = std::sqrt((squares - sum * sum / count) / std::max(count - 1, 1.0));
    numbers wanted = rewards;
    for (float& value : wanted) value = static_cast<float>((value - sum / count) / (spread + 0.25));
    expect("a step among faults", grpo_step(rewards, none), wanted);
  }

  void random_faults(unsigned seed) {
    std::mt19937 dice(seed);
    across(ranks, on, [&] {
      for (int step = 0; step < 100; ++step) random_step(dice);
    });
  }

  void a_label_budget() {
    const numbers scores{0.9F, 0.1F, 0.8F, 0.3F, 0.5F, 0.2F, 0.7F, 0.6F};
    judge::budget alone({.share = 0.5});
    judge::budget shared = alone;
    for (int step = 0; step < 3; ++step) {
      const auto asked = alone.pick(scores).asked;
      numbers labels(scores.size(), NAN);
      for (std::size_t row = 0; row < labels.size(); ++row) {
        if (asked[row] != 0) labels[row] = std::round(scores[row]);
      }
      const std::vector<double> wanted = alone.correct(scores, labels);
      const std::vector<double> got = across(ranks, on, [&] {
        static_cast<void>(shared.pick(on, own(scores, 3)));
        return shared.correct(on, own(scores, 3), own(labels, 3));
      });
      expect("a budget", {got.begin(), got.end()}, own({wanted.begin(), wanted.end()}, 3));
    }
    judge::budget odd({.seed = static_cast<std::uint64_t>(ranks.rank())});
    expect_error("disagree on the budget",
                 [&] { across(ranks, on, [&] { return odd.pick(on, scores); }); });
  }

  void a_skipped_call() {
    expect_error("did not all make the same calls", [&] {
      across(ranks, on, [&] {
        if (ranks.rank() != 1) grpo_step({1}, none);
      });
    });
  }
};

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  checks all{mpi_ranks()};
  all.bad_data();
  all.a_skipped_call();
  all.shards_that_disagree();
  all.random_faults(1);
  all.whitening();
  all.groups_and_filter_state();
  all.a_label_budget();
  all.shards();
  all.sharded_head();

  MPI_Comm ends = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, all.ranks.rank() == 1 ? MPI_UNDEFINED : 0, 0, &ends);
  if (all.ranks.size() == 3 && ends != MPI_COMM_NULL) {
    all.ranks = mpi_ranks(ends);
    all.random_faults(2);
  }
  MPI_Finalize();
  return all.failures == 0 ? 0 : 1;
}
