// PPO on libtorch, whole: a small network learns to balance a pole on a cart. libtorch runs the
// network and the optimiser. The library computes the advantages, both losses and their gradients,
// in the tensors' own memory. It takes a seed, and fails unless the policy has learnt the task.
#include <cstdio>
#include <string>
#include <tuple>
#include <vector>

#include <torch/nn/modules/linear.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/adam.h>
#include <torch/utils.h>

#include <calibrant/adapt/torch.hpp>
#include <calibrant/advantage/gae.hpp>
#include <calibrant/advantage/whiten.hpp>
#include <calibrant/backend/cpu.hpp>
#include <calibrant/loss.hpp>
#include <calibrant/objective/ppo.hpp>
#include <calibrant/objective/value_loss.hpp>
#include <calibrant/pipeline.hpp>

using namespace calibrant;
using torch::Tensor;

constexpr int updates = 60;
constexpr double learning_rate = 1e-2;
constexpr int environments = 32;
constexpr int steps_per_update = 64;
constexpr int episode_limit = 200;

// Carts that are pushed left or right, each with a pole (Barto, Sutton and Anderson, 1983).
struct cart_poles {
  // A row holds the position, the speed, the pole's angle and its rate of turn.
  Tensor state = start();
  Tensor age = torch::zeros({environments});

  static Tensor start() { return 0.1 * torch::rand({environments, 4}) - 0.05; }

  // Gives the state after the push, and where an episode has failed or reached its limit.
  // Those start again.
  std::tuple<Tensor, Tensor, Tensor> step(const Tensor& action) {
    constexpr double mass = 1.1, pole_mass = 0.1, half_length = 0.5, gravity = 9.8, tick = 0.02;
    const Tensor speed = state.select(1, 1), angle = state.select(1, 2), turn = state.select(1, 3);
    const Tensor cos = angle.cos(), sin = angle.sin();
    const Tensor push = (20 * action - 10 + pole_mass * half_length * turn * turn * sin) / mass;
    const Tensor swing =
        (gravity * sin - cos * push) / (half_length * (4.0 / 3 - pole_mass / mass * cos * cos));
    const Tensor thrust = push - pole_mass * half_length / mass * swing * cos;
    const Tensor next = state + tick * torch::stack({speed, thrust, turn, swing}, 1);

    const Tensor failed = (next.select(1, 0).abs() > 2.4) | (next.select(1, 2).abs() > 0.21);
    const Tensor cut_short = age + 1 >= episode_limit;
    const Tensor over = failed | cut_short;
    state = torch::where(over.unsqueeze(1), start(), next);
    age = (age + 1) * ~over;
    return {next, failed, cut_short};
  }
};

struct actor_critic : torch::nn::Module {
  torch::nn::Linear actor_in = register_module("actor_in", torch::nn::Linear(4, 32));
  torch::nn::Linear actor_out = register_module("actor_out", torch::nn::Linear(32, 2));
  torch::nn::Linear critic_in = register_module("critic_in", torch::nn::Linear(4, 32));
  torch::nn::Linear critic_out = register_module("critic_out", torch::nn::Linear(32, 1));

  Tensor policy(const Tensor& state) { return actor_out(actor_in(state).tanh()).log_softmax(-1); }
  Tensor value(const Tensor& state) { return critic_out(critic_in(state).tanh()).squeeze(-1); }
};

// Each is [environments, steps], and a row may hold several episodes.
struct experience {
  Tensor states, actions, logprobs, values, next_values, rewards, terminated, truncated;
};

experience collect(actor_critic& network, cart_poles& carts, int steps) {
  const torch::NoGradGuard no_gradients;
  std::vector<Tensor> states, actions, next_states, terminated, truncated;
  for (int step = 0; step < steps; ++step) {
    states.push_back(carts.state);
    actions.push_back(network.policy(carts.state).exp().multinomial(1));
    const auto [next, failed, cut_short] = carts.step(actions.back().squeeze(1));
    next_states.push_back(next);
    terminated.push_back(failed);
    truncated.push_back(cut_short);
  }
  const Tensor seen = torch::stack(states, 1), taken = torch::stack(actions, 1);
  return {.states = seen,
          .actions = taken,
          .logprobs = network.policy(seen).gather(-1, taken).squeeze(-1),
          .values = network.value(seen),
          .next_values = network.value(torch::stack(next_states, 1)),
          .rewards = torch::full({environments, steps}, 0.1),  // for each step that it lasts
          .terminated = torch::stack(terminated, 1),
          .truncated = torch::stack(truncated, 1)};
}

// Gives the whitened advantages and the critic's targets.
std::tuple<Tensor, Tensor> estimate(backend::cpu& on, const experience& run) {
  const Tensor advantages = torch::empty_like(run.values), returns = torch::empty_like(run.values);
  const batch data(column::token_rewards = torch_input<float>(run.rewards),
                   column::values = torch_input<float>(run.values),
                   column::next_values = torch_input<float>(run.next_values),
                   column::terminated = torch_input<bool>(run.terminated),
                   column::truncated = torch_input<bool>(run.truncated));
  const pipeline gae(advantage::gae{.gamma = 0.98, .lambda = 0.95}, advantage::whiten{});
  gae(on, data, torch_output<float>(advantages), output::returns = torch_output<float>(returns))
      .get();
  return {advantages, returns};
}

// The library gives a loss's gradient by its inputs, and autograd takes that on to the weights.
void actor_backward(backend::cpu& on, const Tensor& policy, const Tensor& actions,
                    const Tensor& old_logprobs, const Tensor& advantages) {
  const Tensor logprobs = policy.gather(-1, actions).squeeze(-1);
  const Tensor entropy = -(policy.exp() * policy).sum(-1);
  const Tensor by_logprobs = torch::empty_like(logprobs), by_entropy = torch::empty_like(entropy);
  const batch data(column::logprobs = torch_input<float>(logprobs),
                   column::entropy = torch_input<float>(entropy),
                   column::old_logprobs = torch_input<float>(old_logprobs),
                   column::token_advantages = torch_input<float>(advantages));
  const objective::aggregated loss{objective::ppo{}, {.entropy_bonus = 0.01}};
  loss(on, data, torch_output<float>(by_logprobs),
       output::entropy_gradient = torch_output<float>(by_entropy))
      .get();
  torch::stack({logprobs, entropy}).backward(torch::stack({by_logprobs, by_entropy}));
}

void critic_backward(backend::cpu& on, const Tensor& values, const Tensor& old_values,
                     const Tensor& returns) {
  const Tensor by_values = torch::empty_like(values);
  const batch data(column::values = torch_input<float>(values),
                   column::old_values = torch_input<float>(old_values),
                   column::returns = torch_input<float>(returns));
  objective::aggregated{objective::value_loss{}}(on, data, torch_output<float>(by_values)).get();
  values.backward(by_values);
}

// The mean length of a first episode, on carts that the policy has not trained on.
double evaluate(actor_critic& network) {
  cart_poles carts;
  const Tensor falls = collect(network, carts, episode_limit).terminated.cumsum(1);
  return (falls == 0).sum().item<double>() / environments;
}

int main(int argc, char** argv) {
  torch::manual_seed(argc > 1 ? std::stoul(argv[1]) : 0);
  torch::set_num_threads(1);  // the tensors are too small to share out
  backend::cpu on;
  actor_critic network;
  torch::optim::Adam optimiser(network.parameters(), learning_rate);
  cart_poles carts;

  double lasted = evaluate(network);
  std::printf("before training the pole stays up for %.0f of %d steps\n", lasted, episode_limit);
  for (int update = 1; update <= updates; ++update) {
    optimiser.param_groups()[0].options().set_lr(learning_rate * (updates - update + 1) / updates);
    const experience run = collect(network, carts, steps_per_update);
    const auto [advantages, returns] = estimate(on, run);
    for (int epoch = 0; epoch < 4; ++epoch) {
      for (const Tensor& rows : torch::randperm(environments).chunk(2)) {
        const auto part = [&](const Tensor& all) { return all.index_select(0, rows); };
        const Tensor states = part(run.states);
        optimiser.zero_grad();
        actor_backward(on, network.policy(states), part(run.actions), part(run.logprobs),
                       part(advantages));
        critic_backward(on, network.value(states), part(run.values), part(returns));
        torch::nn::utils::clip_grad_norm_(network.parameters(), 0.5);
        optimiser.step();
      }
    }
    if (update % 10 == 0) {
      lasted = evaluate(network);
      std::printf("after %d updates it stays up for %.0f\n", update, lasted);
    }
  }
  return lasted >= 0.9 * episode_limit ? 0 : 1;
}
