#include "interval_reference.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace conformance::reference {
namespace {

double psi(double v) {
  return std::max(0.05, std::sqrt(v * (1 - v)));
}

bool is_scored(const rollout& row) {
  return !std::isnan(row.prediction) && !std::isnan(row.label);
}

double score(const rollout& row) {
  return std::abs(row.label - row.prediction) / psi(row.prediction);
}

double cutoff(const rollouts& labelled, double alpha, double cap, double query) {
  const auto weight_up_to = [&](double limit) {
    long double sum = 0;
    for (const rollout& row : labelled)
      sum += is_scored(row) && score(row) <= limit ? std::min(row.weight, cap) : 0;
    return sum;
  };
  const long double needed = (1 - alpha) * (weight_up_to(HUGE_VAL) + std::min(query, cap));
  double least = HUGE_VAL;
  for (const rollout& row : labelled) {
    if (is_scored(row) && score(row) < least && weight_up_to(score(row)) >= needed)
      least = score(row);
  }
  return least;
}

/// The mean of `term(j)` over the rollouts of i's group that have an interval.
double group_mean(const rollouts& rows, const bounds& intervals, std::size_t i,
                  const std::function<double(std::size_t)>& term) {
  double sum = 0;
  double count = 0;
  for (std::size_t j = 0; j < rows.size(); ++j) {
    if (rows[j].group != rows[i].group || std::isnan(intervals.lower[j])) continue;
    sum += term(j);
    ++count;
  }
  return sum / count;
}

}  // namespace

numbers column_of(const rollouts& rows, double rollout::*member) {
  numbers values;
  for (const rollout& row : rows) values.push_back(row.*member);
  return values;
}

bounds with_labels(const rollouts& rows, bounds intervals) {
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (!std::isnan(rows[i].label)) intervals.lower[i] = intervals.upper[i] = rows[i].label;
  }
  return intervals;
}

bounds given_bounds(const rollouts& rows) {
  return with_labels(rows, {column_of(rows, &rollout::lower), column_of(rows, &rollout::upper)});
}

bounds conformal(const rollouts& rows, const numbers& predictions, const rollouts& labelled,
                 double alpha, double cap) {
  bounds intervals{predictions, predictions};
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (std::isnan(predictions[i])) continue;
    const double reach = cutoff(labelled, alpha, cap, rows[i].weight) * psi(predictions[i]);
    intervals.lower[i] = std::max(predictions[i] - reach, 0.0);
    intervals.upper[i] = std::min(predictions[i] + reach, 1.0);
  }
  return with_labels(rows, intervals);
}

double weight_quantile(const rollouts& labelled, double level) {
  numbers weights;
  for (const rollout& row : labelled) {
    if (is_scored(row)) weights.push_back(row.weight);
  }
  std::ranges::sort(weights);
  double whole = 0;
  const double part = std::modf(level * static_cast<double>(weights.size() - 1), &whole);
  const auto k = static_cast<std::size_t>(whole);
  return (1 - part) * weights[k] + part * weights[k + 1];
}

numbers midpoints(const bounds& intervals) {
  numbers values = intervals.lower;
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = (values[i] + intervals.upper[i]) / 2;
  return values;
}

numbers pairwise(const rollouts& rows, const bounds& intervals, double lambda, double power) {
  const numbers m = midpoints(intervals);
  const auto doubt = [&](std::size_t j) {
    return std::pow((intervals.upper[j] - intervals.lower[j]) / lambda, power);
  };
  numbers advantages(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (std::isnan(m[i])) continue;
    advantages[i] = group_mean(rows, intervals, i, [&](std::size_t j) {
      return (m[i] - m[j]) / (1 + doubt(i) + doubt(j));
    });
  }
  return advantages;
}

numbers uarm(const rollouts& rows, const bounds& intervals, double z) {
  const numbers m = midpoints(intervals);
  const auto noise = [&](std::size_t j) {
    return std::pow((intervals.upper[j] - intervals.lower[j]) / z, 2);
  };
  numbers advantages(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (std::isnan(m[i])) continue;
    const double mean = group_mean(rows, intervals, i, [&](std::size_t j) { return m[j]; });
    const double excess = group_mean(
        rows, intervals, i, [&](std::size_t j) { return std::pow(m[j] - mean, 2) - noise(j); });
    const double s = excess + 1e-6;
    if (excess > 0) advantages[i] = s / (s + noise(i)) * (m[i] - mean) / std::sqrt(s);
  }
  return advantages;
}

double auroc(const rollouts& rows) {
  double wins = 0;
  double pairs = 0;
  for (const rollout& right : rows) {
    for (const rollout& wrong : rows) {
      if (!is_scored(right) || !is_scored(wrong) || right.label <= wrong.label) continue;
      wins += right.prediction == wrong.prediction  ? 0.5
              : right.prediction > wrong.prediction ? 1
                                                    : 0;
      ++pairs;
    }
  }
  return wins / pairs;
}

double group_auroc(const rollouts& rows) {
  std::map<double, rollouts> groups;
  for (const rollout& row : rows) groups[row.group].push_back(row);
  double sum = 0;
  double count = 0;
  for (const auto& [id, members] : groups) {
    const double area = auroc(members);
    sum += std::isnan(area) ? 0 : area;
    count += std::isnan(area) ? 0 : 1;
  }
  return sum / count;
}

}  // namespace conformance::reference
