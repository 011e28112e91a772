// A user of release 0.2: losses, divergences and the output head.
#include <calibrant/adapt/eigen_product.hpp>
#include <calibrant/backend/cpu.hpp>
#include <calibrant/core/head_settings.hpp>
#include <calibrant/core/logit_settings.hpp>
#include <calibrant/core/loss_settings.hpp>
#include <calibrant/divergence.hpp>
#include <calibrant/head.hpp>
#include <calibrant/loss.hpp>
#include <calibrant/objective/cispo.hpp>
#include <calibrant/objective/dppo.hpp>
#include <calibrant/objective/gmpo.hpp>
#include <calibrant/objective/gspo.hpp>
#include <calibrant/objective/ppo.hpp>
#include <calibrant/objective/reinforce.hpp>
#include <calibrant/objective/sapo.hpp>
#include <calibrant/objective/value_loss.hpp>
#include <calibrant/token_stats.hpp>

#include "../0.1/near.hpp"

using namespace calibrant;
using namespace calibrant::objective;

namespace {

using floats = std::vector<float>;

/// The probabilities 1/4 and 3/4, and then a half each.
const floats uneven{0, std::log(3.0F)}, even{0, 0}, one{1};
const std::vector first{0};

/// −A · log π, times the mean ratio of the rollout's tokens.
struct own_loss {
  using reads = columns<column::logprobs, column::old_logprobs, column::token_advantages>;
  static constexpr aggregation usual_aggregation = aggregation::rollout_mean;
  [[maybe_unused]] static constexpr bool scales_with_advantage = true;
  static constexpr bool stops_gradient = true;

  static auto loss_term(auto now, auto old, auto /*a*/) { return ratio_from(now - old).value; }
  template <class Real>
  static with_slope<Real> token_loss(rollout_average<Real> ratios, Real now, Real /*old*/, Real a) {
    const Real weight = ratios.count > 0 ? ratios.mean : 0;
    return {.value = -a * weight * now, .slope = -a * weight};
  }
};
static_assert(token_objective<own_loss>);

struct own_product {
  template <class C>
  void operator()(backend::cpu& /*on*/, const view<const float>& a, const view<const float>& b,
                  const view<C>& c, float scale, bool add) const {
    const auto at = [](const auto& m, index_t i, index_t j) -> auto& {
      return m.data()[i * m.strides()[0] + j * m.strides()[1]];
    };
    for (index_t i = 0; i < c.shape()[0]; ++i) {
      for (index_t j = 0; j < c.shape()[1]; ++j) {
        if (!add) at(c, i, j) = 0;
        for (index_t k = 0; k < a.shape()[1]; ++k) at(c, i, j) += scale * at(a, i, k) * at(b, k, j);
      }
    }
  }
};

void use_losses(backend::cpu& on) {
  const loss_settings all{.aggregate = aggregation::token_mean,
                          .divisor = 2,
                          .kl_weight = 0.1,
                          .kl = kl_estimator::ratio_k3,
                          .entropy_bonus = 0.5,
                          .sampler_weight = sampler_weighting::none,
                          .sampler_level = sampler_scope::sequence,
                          .sampler_floor = 0,
                          .sampler_cap = 2,
                          .off_policy_limit = 1};
  const std::vector offsets{0, 1};
  const floats now{-1};
  floats gradient(1), of_entropy(1);
  const batch data(column::offsets = offsets, column::logprobs = now, column::old_logprobs = now,
                   column::advantage = one, column::ref_policy_logprobs = now,
                   column::sampler_logprobs = now, column::entropy = one);
  const diagnostics stats = aggregated<own_loss>{.loss = own_loss{}, .settings = all}(
                                on, data, gradient, output::entropy_gradient = of_entropy)
                                .get();
  near({stats["loss"], stats["divisor"], gradient[0], of_entropy[0]}, {0.25, 2, -0.5, -0.25});

  aggregated{ppo{.clip_low = 0.2, .clip_high = 0.28, .dual_clip = 3}}.validate();
  aggregated{gspo{.clip_low = 3e-4, .clip_high = 4e-4}}.validate();
  aggregated{cispo{.clip_high = 4}}.validate();
  aggregated{sapo{.tau_positive = 1, .tau_negative = 1.05}}.validate();
  aggregated{gmpo{.clip = 0.4}}.validate();
  aggregated{dppo{.divergence = binary_divergence::total_variation, .delta = 0.2}}.validate();
  aggregated{value_loss{.clip = 0.5}}.validate();
  near({dppo{.divergence = binary_divergence::kl}.delta}, {0.05});
  static_assert(
      batch_has<decltype(batch(column::old_values = one, column::returns = one)), column::returns>);
}

void use_logits(backend::cpu& on) {
  floats got(1), gradient(2);
  const auto row = reshape(uneven, {1, 2});
  token_stats{.softcap = 1, .scale = 0.5}(on, row, first, output::logprobs = got).get();
  near({got[0]}, {-std::log(1 + std::exp(0.5))});  // tanh(log(3) / 2) is a half
  token_stats{}(on, row, first, column::support = reshape(first, {1, 1}), output::logprobs = got)
      .get();
  near({got[0]}, {0});
  static_cast<void>(column::support_threshold = one);

  const floats half{std::log(0.5F)};
  const top_k served(reshape(first, {1, 1}), reshape(half, {1, 1}));
  std::vector<divergence_state> states(1);
  const divergence how{.kind = divergence_kind::forward_kl,
                       .beta = 0.5,
                       .student = logit_settings{.temperature = 1, .softcap = 0, .scale = 1},
                       .teacher = {},
                       .vocabulary = 0,
                       .first_token = 0};
  how(on, row, served, got, output::states = states).get();
  how.backward(on, row, served, states, reshape(gradient, {1, 2}),
               column::divergence_gradient = one)
      .get();
  near({got[0], gradient[0], gradient[1]}, {std::log(4.0 / 3) / 2, -0.25, 0.25});
  divergence{.kind = divergence_kind::jsd}.validate();
}

void use_head(backend::cpu& on) {
  const head_settings settings{.temperature = 1,
                               .softcap = 0,
                               .scale = 1,
                               .vocabulary = 0,
                               .first_token = 0,
                               .chunk_rows = 1};
  const head model(own_product{}, reshape(one, {1, 1}), reshape(uneven, {2, 1}), even, settings);
  floats got(1), of_hidden(1), of_weight(2), of_bias(2);
  model.stats(on, first, column::logprobs_gradient = one, output::logprobs = got,
              output::hidden_gradient = reshape(of_hidden, {1, 1}),
              output::weight_gradient = reshape(of_weight, {2, 1}),
              output::bias_gradient = of_bias);
  near({got[0], of_hidden[0], of_weight[0], of_bias[1]}, {-1.386, -0.824, 0.75, -0.75});

  const std::vector offsets{0, 1};
  near({model.loss(on, first, aggregated{reinforce{}}, column::offsets = offsets,
                   column::advantage = one)["loss"]},
       {1.386});
  const head teacher(own_product{}, reshape(one, {1, 1}), reshape(even, {2, 1}));
  model.divergence(on, {divergence_kind::reverse_kl}, teacher, got);
  near({got[0]}, {0.25 * std::log(0.5) + 0.75 * std::log(1.5)});
  static_cast<void>(head(eigen_product{}, reshape(one, {1, 1}), reshape(even, {2, 1})));
}

}  // namespace

int main() {
  backend::cpu on;
  use_losses(on);
  use_logits(on);
  use_head(on);
}
