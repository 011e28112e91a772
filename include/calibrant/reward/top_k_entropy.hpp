// A teacher's entropy, where its server gives only its most likely tokens.
#pragma once

#include <cmath>
#include <span>

#include <calibrant/core/columns.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::reward {

/// The entropy of a top k, with all other tokens as one bucket. That is a lower bound on the whole
/// entropy, so a confidence from it is an upper bound.
inline double top_k_entropy(std::span<const double> logprobs) {
  double covered = 0;
  double entropy = 0;
  const auto add = [&](double p) { entropy -= p > 0 && p < 1 ? p * std::log(p) : 0; };
  for (const double logprob : logprobs) {
    check_setting("a top-k logprob", logprob, accepts::logprob);
    covered += std::exp(logprob);
    add(std::exp(logprob));
  }
  // Servers round log-probs, some to bfloat16.
  if (covered > 1.02)
    throw_error("the top-k probabilities sum to ", covered, "; expected at most 1");
  add(1 - covered);
  return entropy;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::reward
