// All that a row's log-prob and entropy need to know of any part of its vocabulary.
#pragma once

#include <calibrant/core/math.hpp>

namespace calibrant {

/// With z = logit / temperature. States of disjoint parts merge in any order, which is how threads,
/// warps, chunks and shards all work. Trivially copyable, so it can travel between ranks as bytes.
struct softmax_state {
  /// The largest z. It means nothing while `sum` is 0.
  double peak = 0;
  /// Σ e^(z − peak), and Σ (z − peak)·e^(z − peak).
  double sum = 0;
  double weighted = 0;
  /// The sampled token's z, or NaN while no part has held it.
  double chosen = math::missing();
  /// How many entries of the vocabulary the parts cover.
  index_t entries = 0;
  bool masked = false;
  /// Leaves no padding, so that equal states are equal bytes.
  char unused[7] = {};

  CALIBRANT_HOST_DEVICE void merge(const softmax_state& other) {
    if (math::is_missing(chosen)) chosen = other.chosen;
    entries += other.entries;
    masked = masked || other.masked;
    if (other.sum == 0) return;
    if (sum == 0) peak = other.peak;
    const double highest = math::max(peak, other.peak);
    const shifted_sums mine = shifted_to(highest);
    const shifted_sums theirs = other.shifted_to(highest);
    peak = highest;
    sum = mine.sum + theirs.sum;
    weighted = mine.weighted + theirs.weighted;
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double logprob() const {
    return masked ? 0 : (chosen - peak) - math::log(sum);
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double entropy() const {
    return masked ? 0 : math::log(sum) - weighted / sum;
  }

 private:
  struct shifted_sums {
    double sum;
    double weighted;
  };

  [[nodiscard]] CALIBRANT_HOST_DEVICE shifted_sums shifted_to(double highest) const {
    if (peak == highest) return {sum, weighted};
    const double gap = peak - highest;
    const double scale = math::exp(gap);
    return {scale * sum, scale * (weighted + gap * sum)};
  }
};

}  // namespace calibrant
