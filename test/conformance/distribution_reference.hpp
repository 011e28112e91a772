// Shaped logits, supports and divergences as their formulas, one row at a time and in double.
#pragma once

#include <cmath>
#include <functional>
#include <random>
#include <vector>

#include <calibrant/core/logit_settings.hpp>

namespace conformance::reference {

using row = std::vector<double>;

/// Multiples of 1/16 within ±8 · unit, which every dtype holds exactly if the unit is a power of 2.
inline row drawn(unsigned seed, std::size_t count, double unit = 1) {
  std::mt19937 dice(seed);
  row values(count);
  for (double& value : values) value = unit * (static_cast<double>(dice() % 257) / 16 - 8);
  return values;
}

inline row probabilities(row logits, const calibrant::logit_settings& set = {}) {
  double sum = 0;
  for (double& x : logits) {
    x *= set.scale;
    x = std::exp((set.softcap > 0 ? set.softcap * std::tanh(x / set.softcap) : x) /
                 set.temperature);
    sum += x;
  }
  for (double& x : logits) x /= sum;
  return logits;
}

inline double entropy(const row& p) {
  double sum = 0;
  for (const double each : p) sum -= each * std::log(each);
  return sum;
}

/// A beta of 0 is the forward KL, and 1 the reverse.
inline double divergence(const row& p, const row& q, double beta) {
  double sum = 0;
  for (std::size_t i = 0; i < p.size(); ++i) {
    const double mixed = beta * q[i] + (1 - beta) * p[i];
    const double of_teacher = beta == 0 || beta == 1 ? 1 - beta : beta;
    sum += of_teacher * q[i] * std::log(q[i] / mixed) +
           (1 - of_teacher) * p[i] * std::log(p[i] / mixed);
  }
  return sum;
}

/// The listed tokens' probabilities, and then that of all others.
inline row buckets(const row& p, const row& listed) {
  row masses;
  double rest = 1;
  for (const double token : listed) rest -= masses.emplace_back(p[static_cast<std::size_t>(token)]);
  masses.push_back(rest);
  return masses;
}

/// The derivative by one of the values that `function` reads, by central differences.
inline double slope(double& value, const std::function<double()>& function) {
  constexpr double step = 1e-4;
  const double centre = value;
  value = centre + step;
  const double above = function();
  value = centre - step;
  const double below = function();
  value = centre;
  return (above - below) / (2 * step);
}

}  // namespace conformance::reference
