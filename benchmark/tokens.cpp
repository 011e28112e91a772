// Token-level pipelines on padded rows.
#include <calibrant/advantage/gae.hpp>
#include <calibrant/loss.hpp>
#include <calibrant/objective/ppo.hpp>
#include <calibrant/recipes/rlpr.hpp>
#include <calibrant/recipes/trac.hpp>
#include <calibrant/recipes/whitened.hpp>

#include "token_batch.hpp"

namespace bench::tokens {
namespace {

using namespace calibrant;
using token_job = void (*)(token_batch&, backend::cpu&);

/// As many tokens, but each thread keeps to one group that stays in its cache: the arithmetic
/// alone.
contender in_cache(token_job job) {
  struct worker {
    backend::cpu on{{.threads = 1}};
    token_batch data{token_batch::group_size};
  };
  return {"calibrant, in cache", [job, workers = std::make_shared<std::array<worker, 2>>()] {
            in_parallel(2, [&](index_t k) {
              worker& own = workers->data()[k];
              for (int turn = 0; turn < 512; ++turn) job(own.data, own.on);
            });
          }};
}

void run_trac(token_batch& data, backend::cpu& on) {
  data.run(recipes::trac(), on, data.by_rollout());
}

void measure_trac(State& state) {
  token_batch data;
  compare(state, data.bytes(4),
          {{"plain pass", [&] { data.plain_pass(3); }},
           {"calibrant", [&] { run_trac(data, backend()); }, &data.out},
           in_cache(run_trac),
           {"Eigen", [&] { data.by_group(with_eigen::trac); }, &data.out},
           {"xtensor", [&] { data.by_group(with_xtensor::trac); }, &data.out}});
}

void run_gae(token_batch& data, backend::cpu& on) {
  pipeline(advantage::gae{0.99, 0.95})(on, data.columns(data.by_token()), data.matrix(data.out),
                                       output::returns = data.matrix(data.returns))
      .get();
}

void measure_gae(State& state) {
  token_batch data;
  const auto by_row = [&](void (*rival)(const gae_row&)) {
    return [&, rival] {
      for_each_row(data.rows, [&](index_t row) {
        const auto at = static_cast<std::size_t>(row * token_batch::tokens);
        rival({token_batch::tokens, 0.99F, 0.95F, &data.mask[at], &data.student[at],
               &data.teacher[at], &data.out[at], &data.returns[at]});
      });
    };
  };
  compare(state, data.bytes(4),
          {{"plain pass", by_row(plain::pass)},
           {"calibrant", [&] { run_gae(data, backend()); }, &data.returns},
           in_cache(run_gae),
           {"Eigen", by_row(with_eigen::gae), &data.returns},
           {"xtensor", by_row(with_xtensor::gae), &data.returns}});
}

/// The layout of classic PPO code, [steps, environments], with no mask.
template <index_t Steps, index_t Environments>
void measure_time_major(State& state) {
  constexpr index_t count = Steps * Environments;
  const std::vector<float> rewards = uniform(count, -1, 1, 1);
  const std::vector<float> values = uniform(count, 0, 4, 2);
  std::vector<float> done = uniform(count, 0, 1, 3);
  for (float& flag : done) flag = flag < 0.01F ? 1 : 0;
  std::vector<float> advantages(count);
  std::vector<float> returns(count);
  const auto by_row = [](auto& buffer) {
    return view(buffer.data(), {Environments, Steps}, {1, Environments});
  };
  const batch data(column::token_rewards = by_row(rewards), column::values = by_row(values),
                   column::terminated = by_row(done));
  const auto obvious = [&] {
    plain::gae({Steps, Environments, 0.99F, 0.95F, rewards.data(), values.data(), done.data(),
                advantages.data(), returns.data()});
  };
  const auto ours = [&] {
    pipeline(advantage::gae{0.99, 0.95})(backend(), data, by_row(advantages),
                                         output::returns = by_row(returns))
        .get();
  };
  compare(state, count * 20,
          {{"the obvious loop", obvious, &returns}, {"calibrant", ours, &returns}});
}

template <token_job Job, std::size_t Inputs>
void measure(State& state) {
  token_batch data;
  compare(state, data.bytes(Inputs + 1),
          {{"plain pass", [&] { data.plain_pass(Inputs); }},
           {"calibrant", [&] { Job(data, backend()); }},
           in_cache(Job)});
}

/// The teacher's reward, its clip and its confidence as one policy.
struct fused_teacher {
  using reads = columns<column::logprobs, column::teacher_logprobs, column::teacher_entropy>;

  template <class Real>
  static Real token_reward(Real student, Real teacher, Real entropy) {
    return math::clamp<Real>(teacher - student, -5, 5) *
           calibrate::confidence::token_weight(entropy);
  }
};

void measure_fusion(State& state) {
  token_batch data;
  const pipeline composed(reward::teacher_logprob{},
                          calibrate::reliability_product(calibrate::confidence{}));
  compare(state, data.bytes(4),
          {{"one policy", [&] { data.run(pipeline(fused_teacher{}), backend()); }, &data.out},
           {"composed", [&] { data.run(composed, backend()); }, &data.out},
           {"a loop with no checks", [&] { data.by_group(plain::teacher); }, &data.out},
           {"plain pass", [&] { data.plain_pass(3); }}});
}

const section trac_section("trac", {{"padded", measure_trac}});
const section gae_section("gae", {{"with_returns", measure_gae},
                                  {"128_steps_of_4096", measure_time_major<128, 4096>},
                                  {"1024_steps_of_1024", measure_time_major<1024, 1024>},
                                  {"2048_steps_of_64", measure_time_major<2048, 64>}});
const section fusion_section("fusion", {{"teacher_clip_confidence", measure_fusion}});

void run_grpo(token_batch& data, backend::cpu& on) {
  data.run(pipeline(advantage::grpo{}, advantage::broadcast{}), on, data.by_rollout());
}

void run_returns(token_batch& data, backend::cpu& on) {
  data.run(pipeline(advantage::discounted_return{0.99}), on, data.by_token());
}

void run_whitening(token_batch& data, backend::cpu& on) {
  data.run(pipeline(advantage::whiten{}), on, data.by_token());
}

void run_whitened_gae(token_batch& data, backend::cpu& on) {
  data.run(pipeline(advantage::gae{0.99, 0.95}, advantage::whiten{}), on, data.by_token());
}

void run_objective(token_batch& data, backend::cpu& on) {
  data.run(objective::aggregated{objective::ppo{}}, on);
}

void run_rlpr(token_batch& data, backend::cpu& on) {
  data.run(pipeline(reward::reference_probability{}, advantage::grpo{}, advantage::broadcast{}),
           on);
}

const section others_section("pipelines", {{"grpo", measure<run_grpo, 0>},
                                           {"returns", measure<run_returns, 1>},
                                           {"whitening", measure<run_whitening, 1>},
                                           {"whitened_gae", measure<run_whitened_gae, 2>},
                                           {"objective", measure<run_objective, 2>},
                                           {"rlpr", measure<run_rlpr, 2>}});

/// instructions.py counts what runs within this function, which it finds by name.
extern "C" __attribute__((noinline)) void counted_call(token_job job, token_batch& data,
                                                       backend::cpu& on) {
  job(data, on);
  benchmark::ClobberMemory();  // so that the call above is no jump
}

template <token_job Job>
void one_group(State& state) {
  backend::cpu on({.threads = 1});
  token_batch data{token_batch::group_size};
  compare(state, data.bytes(2),
          {{"a copy of one column", [&] { data.out = data.student; }},
           {"calibrant", [&] { counted_call(Job, data, on); }}});
}

const section counted_section("one_group",
                              {{"trac", one_group<run_trac>},
                               {"gae", one_group<run_gae>},
                               {"returns", one_group<run_returns>},
                               {"whitening", one_group<run_whitening>},
                               {"whitened_gae", one_group<run_whitened_gae>},
                               {"objective", one_group<run_objective>},
                               {"rlpr", one_group<run_rlpr>}},
                              true);

}  // namespace
}  // namespace bench::tokens
