// TRAC on xtensor arrays, whole: a table of logits learns a password of eight digits. Guessing
// almost never finds it, so the verifier alone teaches nothing, but a simulated teacher helps.
#include <cstdio>
#include <random>

#if __has_include(<xtensor/views/xview.hpp>)
#include <xtensor/containers/xtensor.hpp>
#include <xtensor/views/xview.hpp>
#else
#include <xtensor/xtensor.hpp>
#include <xtensor/xview.hpp>
#endif

#include <calibrant/adapt/xtensor.hpp>
#include <calibrant/backend/cpu.hpp>
#include <calibrant/loss.hpp>
#include <calibrant/objective/reinforce.hpp>
#include <calibrant/recipes/trac.hpp>
#include <calibrant/token_stats.hpp>

using namespace calibrant;
using matrix = xt::xtensor<float, 2>;
using logit_tensor = xt::xtensor<float, 3>;

constexpr std::size_t rollouts = 32, positions = 8, digits = 10;
const xt::xtensor<int, 1> password{3, 1, 4, 1, 5, 9, 2, 6};

// Draws each rollout's digits from a table of [positions, digits], and marks the right rollouts.
void sample(const matrix& table, std::mt19937& engine, xt::xtensor<int, 2>& tokens,
            xt::xtensor<float, 1>& rewards) {
  rewards.fill(1);
  for (std::size_t position = 0; position < positions; ++position) {
    const xt::xtensor<float, 1> odds = xt::exp(xt::view(table, position));
    std::discrete_distribution<int> draw(odds.begin(), odds.end());
    for (std::size_t row = 0; row < rollouts; ++row) {
      tokens(row, position) = draw(engine);
      if (tokens(row, position) != password(position)) rewards(row) = 0;
    }
  }
}

// Gives the share of right rollouts at the last step. With a beta of 0, TRAC is GRPO.
float train(double beta) {
  // The teacher gives the right digit 94% at each position, so it passes about 60% of the time.
  logit_tensor teacher = xt::zeros<float>({rollouts, positions, digits});
  for (std::size_t at = 0; at < positions; ++at) xt::view(teacher, xt::all(), at, password(at)) = 5;
  const xt::xtensor<float, 1> pass_rates = 0.6F * xt::ones<float>({rollouts});

  matrix table = xt::zeros<float>({positions, digits});
  logit_tensor logits(teacher.shape());
  xt::xtensor<int, 2> tokens({rollouts, positions});
  xt::xtensor<float, 1> rewards(pass_rates.shape());
  matrix logprobs(tokens.shape()), of_teacher(tokens.shape()), entropy(tokens.shape());
  matrix advantages(tokens.shape()), slopes(tokens.shape());
  xt::xtensor<softmax_state, 2> states(tokens.shape());

  std::mt19937 engine(1);
  backend::cpu on;
  const group_index groups(on, fixed_groups{.rollouts = rollouts, .size = 8});
  const token_stats stats;
  for (int step = 0; step < 200; ++step) {
    sample(table, engine, tokens, rewards);
    logits = xt::broadcast(table, teacher.shape());
    stats(on, logits, tokens, output::logprobs = logprobs, output::states = states).get();
    stats(on, teacher, tokens, output::logprobs = of_teacher, output::entropy = entropy).get();

    const batch scored(groups, column::reward = rewards, column::teacher_pass_rate = pass_rates,
                       column::logprobs = logprobs, column::teacher_logprobs = of_teacher,
                       column::teacher_entropy = entropy);
    recipes::trac({.beta = beta})(on, scored, advantages).get();

    // From the loss to the log-probs, and on to the logits, which their gradient overwrites.
    const batch weighed(column::logprobs = logprobs, column::token_advantages = advantages);
    objective::aggregated{objective::reinforce{}}(on, weighed, slopes).get();
    stats.backward(on, logits, tokens, states, logits, column::logprobs_gradient = slopes).get();
    table -= 30.0F * xt::sum(logits, {0});
  }
  return xt::sum(rewards)() / rollouts;
}

int main() {
  std::printf("accuracy %.1f with the verifier alone, %.1f with the teacher\n", train(0),
              train(0.1));
}
// Prints: accuracy 0.0 with the verifier alone, 1.0 with the teacher
