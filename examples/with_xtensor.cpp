// TRAC on xtensor arrays, whole: a table of logits learns a password of eight digits. Guessing
// almost never finds it, so the verifier alone teaches nothing, but a simulated teacher helps.
#include <cstdio>
#include <random>

#if __has_include(<xtensor/views/xview.hpp>)
#include <xtensor/views/xview.hpp>
#else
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

constexpr std::size_t prompts = 4, group_size = 8, rollouts = prompts * group_size;
constexpr std::size_t positions = 8, digits = 10;
const xt::xtensor<int, 1> password{3, 1, 4, 1, 5, 9, 2, 6};

// Draws each rollout's digits from a table of [positions, digits].
xt::xtensor<int, 2> sample(const matrix& table, std::mt19937& engine) {
  xt::xtensor<int, 2> tokens({rollouts, positions});
  for (std::size_t position = 0; position < positions; ++position) {
    const xt::xtensor<float, 1> odds = xt::exp(xt::view(table, position));
    std::discrete_distribution<int> draw(odds.begin(), odds.end());
    for (int& token : xt::view(tokens, xt::all(), position)) token = draw(engine);
  }
  return tokens;
}

// Gives the share of right rollouts at the last step. With a beta of 0, TRAC is GRPO.
float train(double beta) {
  // The teacher gives the right digit 94% at each position, so it passes about 60% of the time.
  logit_tensor teacher = xt::zeros<float>({rollouts, positions, digits});
  for (std::size_t at = 0; at < positions; ++at) xt::view(teacher, xt::all(), at, password(at)) = 5;

  matrix table = xt::zeros<float>({positions, digits}), rewards;
  matrix logprobs({rollouts, positions}), of_teacher(logprobs.shape()), entropy(logprobs.shape());
  xt::xtensor<softmax_state, 2> states(logprobs.shape());
  std::mt19937 engine(1);
  backend::cpu on;
  const token_stats stats;
  for (int step = 0; step < 200; ++step) {
    const auto tokens = sample(table, engine);
    rewards = xt::reshape_view(xt::prod(xt::equal(tokens, password), {1}), {prompts, group_size});
    logit_tensor logits = xt::broadcast(table, teacher.shape());
    stats(on, logits, tokens, output::logprobs = logprobs, output::states = states).get();
    stats(on, teacher, tokens, output::logprobs = of_teacher, output::entropy = entropy).get();
    const batch scored(column::reward = rewards,
                       column::teacher_pass_rate = xt::full_like(rewards, 0.6F),
                       column::logprobs = logprobs, column::teacher_logprobs = of_teacher,
                       column::teacher_entropy = entropy);
    const matrix advantages = recipes::trac({.beta = beta})(on, scored);

    // From the loss to the log-probs, and on to the logits, which their gradient overwrites.
    const batch weighed(column::logprobs = logprobs, column::token_advantages = advantages);
    const matrix slopes = objective::aggregated{objective::reinforce{}}(on, weighed);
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
