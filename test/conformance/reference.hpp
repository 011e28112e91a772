// Each method as its textbook loop, in double. Nothing here includes or calls the library.
#pragma once

#include <functional>
#include <vector>

#include "sample.hpp"

namespace conformance::reference {

using numbers = std::vector<double>;

numbers rewards(const rollouts& rows);
table token_rewards(const rollouts& rows);
/// `formula(row, t)` at unmasked tokens, and 0 elsewhere.
table each_token(const rollouts& rows,
                 const std::function<double(const rollout&, std::size_t)>& formula);

/// `formula(reward, the group's rewards)` where there is a reward, and 0 elsewhere.
numbers in_groups(const rollouts& rows, const numbers& rewards,
                  const std::function<double(double, const numbers&)>& formula);
numbers grpo(const rollouts& rows, const numbers& rewards, double epsilon = 1e-6,
             bool keep_lone = false);
numbers dr_grpo(const rollouts& rows, const numbers& rewards);
numbers rloo(const rollouts& rows, const numbers& rewards);
numbers batch_scaled(const rollouts& rows, const numbers& rewards);
/// Makes the rewards of groups whose std is below the threshold missing.
numbers filtered(const rollouts& rows, const numbers& rewards, double threshold);

enum class pooled { mean, geometric, product };
numbers reference_rewards(const rollouts& rows, pooled how, bool baseline, double format_weight);

table broadcast(const rollouts& rows, const numbers& advantages);
/// Rows that are NaN in `marks` stay out, and get 0.
table whitened(const rollouts& rows, const table& values, const numbers& marks);
/// NaN for each row that lacks a token's reward, and else 0.
numbers complete(const rollouts& rows, const table& rewards);
table gae(const rollouts& rows, const table& rewards, double gamma, double lambda);
/// GAE with each rollout's reward on its last unmasked token.
table gae_of_outcomes(const rollouts& rows, double gamma, double lambda);
table discounted(const rollouts& rows, const table& rewards, double gamma);

table teacher_rewards(const rollouts& rows, double clip);
/// Token rewards times expertise, discrimination and `confidence(entropy)`.
table trusted(const rollouts& rows, const table& rewards,
              const std::function<double(double)>& confidence);
table reshaped(const rollouts& rows, const numbers& base_rewards, const numbers& base,
               const table& rewards, double beta);
table trac(const rollouts& rows, double beta);

struct loss_settings {
  double low, high, entropy_bonus, kl_weight;
  int kl;
  /// 0 for the token mean, -1 for the mean of rollout means, else the constant.
  double normalizer;
};
double loss(const rollouts& rows, const loss_settings& settings);

struct row_statistics {
  double logprob, entropy;
  numbers logprob_gradient, entropy_gradient;
};
row_statistics softmax(const numbers& logits, std::size_t token, double temperature);

}  // namespace conformance::reference
