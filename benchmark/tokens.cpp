// Token-level pipelines on padded rows.
#include <calibrant/advantage/gae.hpp>
#include <calibrant/objective/clipped.hpp>
#include <calibrant/recipes/rlpr.hpp>
#include <calibrant/recipes/trac.hpp>
#include <calibrant/recipes/whitened.hpp>

#include "token_batch.hpp"

namespace bench::tokens {
namespace {

using namespace calibrant;

/// As many tokens, but each thread keeps to one group that stays in its cache: the arithmetic
/// alone.
contender in_cache(void (*job)(token_batch&, backend::cpu&)) {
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
  data.run(recipes::trac(), on);
}

void measure_trac() {
  token_batch data;
  compare("TRAC, 8192 x 4096",
          {{"plain pass", [&] { data.plain_pass(3); }},
           {"calibrant", [&] { run_trac(data, backend()); }, &data.out},
           in_cache(run_trac),
           {"Eigen", [&] { data.by_group(with_eigen::trac); }, &data.out},
           {"xtensor", [&] { data.by_group(with_xtensor::trac); }, &data.out}});
}

void run_gae(token_batch& data, backend::cpu& on) {
  pipeline(advantage::gae{0.99, 0.95})(on, data.columns(), data.matrix(data.out),
                                       output::returns = data.matrix(data.returns))
      .get();
}

void measure_gae() {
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
  compare("GAE with returns, 8192 x 4096",
          {{"plain pass", by_row(plain::pass)},
           {"calibrant", [&] { run_gae(data, backend()); }, &data.returns},
           in_cache(run_gae),
           {"Eigen", by_row(with_eigen::gae), &data.returns},
           {"xtensor", by_row(with_xtensor::gae), &data.returns}});
}

void measure_others() {
  token_batch data;
  const auto measure = [&](const std::string& job, std::size_t inputs, const auto& stages) {
    compare(job + ", 8192 x 4096", {{"plain pass", [&] { data.plain_pass(inputs); }},
                                    {"calibrant", [&] { data.run(stages); }}});
  };
  measure("GRPO onto tokens", 0, pipeline(advantage::grpo{}, advantage::broadcast{}));
  measure("Discounted returns", 1, pipeline(advantage::discounted_return{0.99}));
  measure("Whitening", 1, pipeline(advantage::whiten{}));
  measure("Whitened GAE", 2, pipeline(advantage::gae{0.99, 0.95}, advantage::whiten{}));
  measure("The objective", 2, objective::clipped{});
  measure("RLPR onto tokens", 2,
          pipeline(reward::reference_probability{}, advantage::grpo{}, advantage::broadcast{}));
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

void measure_fusion() {
  token_batch data;
  const pipeline composed(reward::teacher_logprob{},
                          calibrate::reliability_product(calibrate::confidence{}));
  compare("A teacher's reward, clip and confidence",
          {{"one policy", [&] { data.run(pipeline(fused_teacher{})); }, &data.out},
           {"composed", [&] { data.run(composed); }, &data.out},
           {"a loop with no checks", [&] { data.by_group(plain::teacher); }, &data.out},
           {"plain pass", [&] { data.plain_pass(3); }}});
}

const section trac_section("trac", measure_trac);
const section gae_section("gae", measure_gae);
const section others_section("pipelines", measure_others);
const section fusion_section("fusion", measure_fusion);

}  // namespace
}  // namespace bench::tokens
