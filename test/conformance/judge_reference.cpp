#include "judge_reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace conformance::reference {
namespace {

/// Of those that are not NaN.
double mean(numbers values) {
  std::erase_if(values, [](double value) { return std::isnan(value); });
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double or_else(double value, double otherwise) {
  return std::isnan(value) ? otherwise : value;
}

double group_mean(const rollouts& rows, const rollout& own,
                  const std::function<double(const rollout&)>& formula) {
  return mean(each_rollout(
      rows, [&](const rollout& row) { return row.group == own.group ? formula(row) : NAN; }));
}

table onto_tokens(const rollouts& rows,
                  const std::function<double(const rollout&, std::size_t)>& of_turn) {
  table values;
  for (const rollout& row : rows) {
    numbers& own = values.emplace_back(row.mask.size());
    for (std::size_t k = 0; k < row.turn_mask.size(); ++k) {
      if (row.turn_mask[k] == 0) continue;
      const double value = of_turn(row, k);
      for (auto t = static_cast<std::size_t>(row.turn_begin[k]);
           t < static_cast<std::size_t>(row.turn_end[k]); ++t) {
        own[t] = row.mask[t] == 0 ? 0 : value;
      }
    }
  }
  return values;
}

/// The return of each unmasked turn, and then the gated outcome.
numbers gated_returns(const rollout& row, bool gate_losses, bool plain) {
  double safety = 1;
  double before = 0;
  double needed = 0;
  const auto gate = [&](double x) { return x > 0 || gate_losses ? safety * x : x; };
  numbers returns;
  for (std::size_t k = 0; k < row.turn_mask.size(); ++k) {
    if (row.turn_mask[k] == 0) continue;
    safety *= row.safe[k];
    returns.push_back(0);
    const double earned = plain ? row.turn_rewards[k] : or_else(row.progress[k], before) - before;
    for (double& sum : returns) sum += gate(earned);
    before = or_else(row.progress[k], before);
    needed = plain ? needed + earned : row.progress[k];
  }
  returns.push_back(gate(row.reward));
  if (std::isnan(row.reward + safety + needed)) std::ranges::fill(returns, NAN);
  return returns;
}

double worth(const rollouts& rows, std::size_t node, bool use_mean) {
  numbers children;
  bool leaf = true;
  for (std::size_t k = 0; k < rows.size(); ++k) {
    if (rows[k].parent != static_cast<double>(node)) continue;
    leaf = false;
    if (const double q = worth(rows, k, use_mean); !std::isnan(q)) children.push_back(q);
  }
  if (leaf) return or_else(rows[node].reward, rows[node].judge);
  if (children.empty()) return rows[node].judge;
  const double below = use_mean ? mean(children) : std::ranges::max(children);
  return 0.25 * or_else(rows[node].judge, below) + 0.75 * below;
}

}  // namespace

numbers each_rollout(const rollouts& rows, const std::function<double(const rollout&)>& formula) {
  numbers values(rows.size());
  std::ranges::transform(rows, values.begin(), formula);
  return values;
}

numbers options(const rollout& row, double temperature) {
  numbers p = row.option_logits;
  for (double& value : p) value = std::exp(value / temperature);
  const double sum = std::accumulate(p.begin(), p.end(), 0.0);
  for (double& value : p) value /= sum;
  return p;
}

double rubric(const rollout& row, const numbers& weights) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  const double confidence =
      std::inner_product(weights.begin(), weights.end(), row.score_confidences.begin(), 0.0) /
      total;
  double sum = std::max(row.reward, 0.0);
  for (std::size_t k = 0; k < weights.size(); ++k) {
    if (weights[k] != 0) sum += weights[k] * row.score_confidences[k] / confidence * row.scores[k];
  }
  return std::clamp(row.genuine * (0.2 + 0.8 * row.process) / 0.5, 0.05, 1.0) * sum +
         std::min(row.reward, 0.0);
}

numbers tree(const rollouts& rows, bool use_mean) {
  numbers worths;
  rollouts by_parent = rows;
  for (std::size_t k = 0; k < rows.size(); ++k) {
    worths.push_back(worth(rows, k, use_mean));
    if (rows[k].parent >= 0) by_parent[k].group = rows[k].parent + 0.5;
  }
  const numbers own = grpo(by_parent, worths);
  numbers advantages = own;
  for (std::size_t k = 0; k < rows.size(); ++k) {
    std::size_t top = k;
    while (rows[top].parent >= 0) top = static_cast<std::size_t>(rows[top].parent);
    if (top != k && !std::isnan(worths[k])) advantages[k] += 0.2 * own[top];
  }
  return advantages;
}

table turns(const rollouts& rows, bool gate_losses, bool plain) {
  return onto_tokens(rows, [&](const rollout& own, std::size_t slot) {
    const auto t =
        static_cast<std::size_t>(std::count(own.turn_mask.data(), &own.turn_mask[slot], 1));
    const auto outcome = [&](const rollout& row) {
      return gated_returns(row, gate_losses, plain).back();
    };
    const auto from_turn = [&](const rollout& row) {
      const numbers returns = gated_returns(row, gate_losses, plain);
      return t + 1 < returns.size() ? returns[t] : NAN;
    };
    return or_else(outcome(own) - group_mean(rows, own, outcome) + from_turn(own) -
                       group_mean(rows, own, from_turn),
                   0);
  });
}

table window_rewards(const rollouts& rows) {
  return onto_tokens(
      rows, [](const rollout& row, std::size_t k) { return row.progress[k] * row.safe[k]; });
}

table shaped(const rollouts& rows, const table& rewards, double gamma) {
  return each_token(rows, [&](const rollout& row, std::size_t t) {
    return rewards[static_cast<std::size_t>(&row - rows.data())][t] +
           gamma * (1 - row.terminated[t]) * row.entropy[t] - row.logprobs[t];
  });
}

table scaled(const rollouts& rows, const table& rewards, double gamma, double clip) {
  numbers returns;
  const numbers marks = complete(rows, rewards);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (std::isnan(marks[i])) continue;
    double later = 0;
    for (std::size_t t = rows[i].mask.size(); t-- > 0;) {
      if (rows[i].mask[t] == 0) continue;
      if (rows[i].terminated[t] + rows[i].truncated[t] > 0) later = 0;
      returns.push_back(later = rewards[i][t] + gamma * later);
    }
  }
  const double centre = mean(returns);
  for (double& value : returns) value = (value - centre) * (value - centre);
  const double spread = std::sqrt(or_else(mean(returns), 0) + 1e-8);
  table values = rewards;
  for (numbers& row : values) {
    for (double& value : row) value = std::clamp(value / spread, -clip, clip);
  }
  return values;
}

table episodic_gae(const rollouts& rows, const table& rewards, double gamma, double lambda) {
  table advantages;
  const numbers marks = complete(rows, rewards);
  for (const rollout& row : rows) {
    numbers& own = advantages.emplace_back(row.mask.size());
    if (std::isnan(marks[advantages.size() - 1])) continue;
    double next_value = row.bootstrap;
    double next_advantage = 0;
    for (std::size_t t = own.size(); t-- > 0;) {
      if (row.mask[t] == 0) continue;
      if (row.truncated[t] == 1) next_value = row.next_values[t];
      if (row.terminated[t] == 1) next_value = 0;
      if (row.terminated[t] + row.truncated[t] > 0) next_advantage = 0;
      const double delta = rewards[advantages.size() - 1][t] + gamma * next_value - row.values[t];
      own[t] = next_advantage = delta + gamma * lambda * next_advantage;
      next_value = row.values[t];
    }
  }
  return advantages;
}

}  // namespace conformance::reference
