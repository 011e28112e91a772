#include "reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace conformance::reference {
namespace {

double sum(const numbers& values) {
  return static_cast<double>(std::accumulate(values.begin(), values.end(), 0.0L));
}

double count(const numbers& values) {
  return static_cast<double>(values.size());
}

double mean(const numbers& values) {
  return sum(values) / count(values);
}

double variance(const numbers& values) {
  const double centre = mean(values);
  double squares = 0;
  for (const double value : values) squares += (value - centre) * (value - centre);
  return values.size() > 1 ? squares / (count(values) - 1) : 0;
}

bool all_equal(const numbers& values) {
  return std::ranges::min(values) == std::ranges::max(values);
}

double or_zero(double value) {
  return std::isnan(value) ? 0 : value;
}

numbers present(const numbers& mask, const numbers& values) {
  numbers kept;
  for (std::size_t t = 0; t < values.size(); ++t) {
    if (mask[t] != 0 && !std::isnan(values[t])) kept.push_back(values[t]);
  }
  return kept;
}

std::size_t number_of(const rollouts& rows, const rollout& row) {
  return static_cast<std::size_t>(&row - rows.data());
}

numbers gae_row(const rollout& row, const numbers& rewards, const numbers& values, double gamma,
                double lambda, double next_advantage, double next_value) {
  numbers advantages(row.mask.size());
  for (std::size_t t = advantages.size(); t-- > 0;) {
    if (row.mask[t] == 0) continue;
    if (std::isnan(rewards[t])) return numbers(row.mask.size());
    const double delta = rewards[t] + gamma * next_value - values[t];
    advantages[t] = next_advantage = delta + gamma * lambda * next_advantage;
    next_value = values[t];
  }
  return advantages;
}

double discrimination(const rollouts& rows, const table& rewards, double group) {
  numbers signs;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (std::size_t j = 0; j < rows.size(); ++j) {
      if (rows[i].group != group || rows[j].group != group) continue;
      const numbers better = present(rows[i].mask, rewards[i]);
      const numbers worse = present(rows[j].mask, rewards[j]);
      if (!(rows[i].reward > rows[j].reward) || better.empty() || worse.empty()) continue;
      const double gap = mean(better) - mean(worse);
      signs.push_back(gap == 0 ? 0 : std::copysign(1.0, gap));
    }
  }
  return signs.empty() ? 1 : std::max(0.0, mean(signs));
}

double pool(const numbers& logprobs, pooled how) {
  numbers probabilities;
  double product = 1;
  for (const double logprob : logprobs) {
    probabilities.push_back(std::exp(logprob));
    product *= probabilities.back();
  }
  if (how == pooled::mean) return mean(probabilities);
  return how == pooled::product ? product : std::pow(product, 1 / count(logprobs));
}

double token_loss(const rollout& row, std::size_t t, const loss_settings& settings) {
  const double ratio = std::exp(row.logprobs[t] - row.old_logprobs[t]);
  const double advantage = row.token_advantages[t];
  const double clipped = std::clamp(ratio, 1 - settings.low, 1 + settings.high);
  const double weight = std::min(std::exp(row.old_logprobs[t] - row.sampler_logprobs[t]), 2.0);
  const double d = row.logprobs[t] - row.ref_policy_logprobs[t];
  const double kl[] = {d, d * d / 2, std::expm1(-d) + d};
  return -weight * std::min(ratio * advantage, clipped * advantage) -
         settings.entropy_bonus * row.entropy[t] + settings.kl_weight * kl[settings.kl - 1];
}

}  // namespace

numbers rewards(const rollouts& rows) {
  numbers values;
  for (const rollout& row : rows) values.push_back(row.reward);
  return values;
}

table token_rewards(const rollouts& rows) {
  return each_token(rows, [](const rollout& row, std::size_t t) { return row.token_rewards[t]; });
}

table each_token(const rollouts& rows,
                 const std::function<double(const rollout&, std::size_t)>& formula) {
  table values;
  for (const rollout& row : rows) {
    numbers& own = values.emplace_back(row.mask.size());
    for (std::size_t t = 0; t < own.size(); ++t) own[t] = row.mask[t] != 0 ? formula(row, t) : 0;
  }
  return values;
}

numbers in_groups(const rollouts& rows, const numbers& rewards,
                  const std::function<double(double, const numbers&)>& formula) {
  numbers advantages(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    numbers group;
    for (std::size_t j = 0; j < rows.size(); ++j) {
      if (rows[j].group == rows[i].group && !std::isnan(rewards[j])) group.push_back(rewards[j]);
    }
    if (!std::isnan(rewards[i])) advantages[i] = formula(rewards[i], group);
  }
  return advantages;
}

numbers grpo(const rollouts& rows, const numbers& rewards, double epsilon, bool keep_lone) {
  numbers advantages = in_groups(rows, rewards, [=](double reward, const numbers& group) {
    return all_equal(group) ? 0 : (reward - mean(group)) / (std::sqrt(variance(group)) + epsilon);
  });
  for (std::size_t i = 0; keep_lone && i < rows.size(); ++i) {
    if (std::ranges::count(rows, rows[i].group, &rollout::group) == 1)
      advantages[i] = or_zero(rewards[i]) / (1 + epsilon);
  }
  return advantages;
}

numbers dr_grpo(const rollouts& rows, const numbers& rewards) {
  return in_groups(rows, rewards,
                   [](double reward, const numbers& group) { return reward - mean(group); });
}

numbers rloo(const rollouts& rows, const numbers& rewards) {
  return in_groups(rows, rewards, [](double reward, const numbers& group) {
    return group.size() == 1 ? 0 : reward - (sum(group) - reward) / (count(group) - 1);
  });
}

numbers batch_scaled(const rollouts& rows, const numbers& rewards) {
  numbers centred = dr_grpo(rows, rewards);
  numbers squares;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (!std::isnan(rewards[i])) squares.push_back(centred[i] * centred[i]);
  }
  for (double& value : centred) value = value == 0 ? 0 : value / (std::sqrt(mean(squares)) + 1e-4);
  return centred;
}

numbers filtered(const rollouts& rows, const numbers& rewards, double threshold) {
  numbers kept = rewards;
  const numbers spreads = in_groups(
      rows, rewards, [](double, const numbers& group) { return std::sqrt(variance(group)); });
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (spreads[i] < threshold) kept[i] = std::nan("");
  }
  return kept;
}

numbers reference_rewards(const rollouts& rows, pooled how, bool baseline, double format_weight) {
  numbers values;
  for (const rollout& row : rows) {
    const double with = pool(present(row.reference_mask, row.reference_logprobs), how);
    const double without = pool(present(row.reference_mask, row.baseline_logprobs), how);
    values.push_back((1 - format_weight) * std::clamp(with - (baseline ? without : 0), 0.0, 1.0) +
                     format_weight * row.format_ok);
  }
  return values;
}

table broadcast(const rollouts& rows, const numbers& advantages) {
  return each_token(
      rows, [&](const rollout& row, std::size_t) { return advantages[number_of(rows, row)]; });
}

numbers complete(const rollouts& rows, const table& rewards) {
  numbers marks(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (std::size_t t = 0; t < rewards[i].size(); ++t)
      marks[i] += rows[i].mask[t] != 0 ? 0 * rewards[i][t] : 0;
  }
  return marks;
}

table whitened(const rollouts& rows, const table& values, const numbers& marks) {
  numbers all;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (std::isnan(marks[i])) continue;
    for (const double value : present(rows[i].mask, values[i])) all.push_back(value);
  }
  if (all.size() < 2) return values;
  const double centre = mean(all);
  const double spread = std::sqrt(variance(all) + 1e-8);
  return each_token(rows, [&](const rollout& row, std::size_t t) {
    const std::size_t i = number_of(rows, row);
    return std::isnan(marks[i]) ? 0 : (values[i][t] - centre) / spread;
  });
}

table gae(const rollouts& rows, const table& rewards, double gamma, double lambda) {
  table advantages;
  for (const rollout& row : rows) {
    advantages.push_back(
        gae_row(row, rewards[advantages.size()], row.values, gamma, lambda, 0, row.bootstrap));
  }
  return advantages;
}

table gae_of_outcomes(const rollouts& rows, double gamma, double lambda) {
  const table paid = each_token(rows, [](const rollout& row, std::size_t t) {
    const auto after = row.mask.begin() + static_cast<std::ptrdiff_t>(t) + 1;
    return std::find(after, row.mask.end(), 1.0) == row.mask.end() ? row.reward : 0;
  });
  const table advantages = gae(rows, paid, gamma, lambda);
  return each_token(rows, [&](const rollout& row, std::size_t t) {
    return std::isnan(row.reward) ? 0 : advantages[number_of(rows, row)][t];
  });
}

table discounted(const rollouts& rows, const table& rewards, double gamma) {
  table returns;
  for (const rollout& row : rows) {
    returns.push_back(gae_row(row, rewards[returns.size()], numbers(row.mask.size()), gamma, 1,
                              row.bootstrap, 0));
  }
  return returns;
}

table teacher_rewards(const rollouts& rows, double clip) {
  return each_token(rows, [=](const rollout& row, std::size_t t) {
    return std::clamp(row.teacher_logprobs[t] - row.logprobs[t], -clip, clip);
  });
}

table trusted(const rollouts& rows, const table& rewards,
              const std::function<double(double)>& confidence) {
  numbers trust;
  for (const rollout& row : rows)
    trust.push_back(row.pass_rate * discrimination(rows, rewards, row.group));
  return each_token(rows, [&](const rollout& row, std::size_t t) {
    const std::size_t i = number_of(rows, row);
    return trust[i] * confidence(row.teacher_entropy[t]) * rewards[i][t];
  });
}

table reshaped(const rollouts& rows, const numbers& base_rewards, const numbers& base,
               const table& rewards, double beta) {
  return each_token(rows, [&](const rollout& row, std::size_t t) {
    const std::size_t i = number_of(rows, row);
    return std::isnan(base_rewards[i]) ? 0 : base[i] + beta * or_zero(rewards[i][t]);
  });
}

table trac(const rollouts& rows, double beta) {
  const auto confidence = [](double entropy) { return std::exp(-entropy); };
  return reshaped(rows, rewards(rows), grpo(rows, rewards(rows)),
                  trusted(rows, teacher_rewards(rows, 5), confidence), beta);
}

double loss(const rollouts& rows, const loss_settings& settings) {
  numbers all;
  numbers means;
  for (const rollout& row : rows) {
    numbers own;
    for (std::size_t t = 0; t < row.mask.size(); ++t) {
      if (row.mask[t] != 0) own.push_back(token_loss(row, t, settings));
    }
    all.insert(all.end(), own.begin(), own.end());
    if (!own.empty()) means.push_back(mean(own));
  }
  if (all.empty()) return 0;
  if (settings.normalizer > 0) return sum(all) / settings.normalizer;
  return mean(settings.normalizer == 0 ? all : means);
}

row_statistics softmax(const numbers& logits, std::size_t token, double temperature) {
  const double highest = std::ranges::max(logits);
  double total = 0;
  for (const double logit : logits) total += std::exp((logit - highest) / temperature);
  const double log_total = std::log(total);
  const auto logprob = [&](std::size_t v) {
    return (logits[v] - highest) / temperature - log_total;
  };

  row_statistics row{logprob(token), 0, numbers(logits.size()), numbers(logits.size())};
  for (std::size_t v = 0; v < logits.size(); ++v) {
    row.entropy -= or_zero(std::exp(logprob(v)) * logprob(v));
  }
  for (std::size_t v = 0; v < logits.size(); ++v) {
    const double p = std::exp(logprob(v));
    row.logprob_gradient[v] = ((v == token ? 1 : 0) - p) / temperature;
    row.entropy_gradient[v] = or_zero(-p * (logprob(v) + row.entropy) / temperature);
  }
  return row;
}

}  // namespace conformance::reference
