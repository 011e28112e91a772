// All that a row's log-prob and entropy need to know of any part of its vocabulary.
#pragma once

#include <cmath>
#include <cstdint>

#include <calibrant/core/math.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

/// log(e^a + e^b). A missing one is left out.
CALIBRANT_HOST_DEVICE inline double log_add(double a, double b) {
  if (!(a > -math::infinity())) return math::value_or(b, a);
  if (!(b > -math::infinity())) return a;
  return math::max(a, b) + std::log1p(math::exp(-math::abs(a - b)));
}

}  // namespace detail

/// What `token_stats` keeps of a row, in terms of z = logit / temperature. States of disjoint parts
/// merge in any order, which is how threads, warps, chunks and shards all work. It is trivially
/// copyable, so it can travel between ranks as bytes.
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

  // The rest is the library's own. It leaves no padding, so that equal states are equal bytes.
  enum : std::uint8_t { tokens_differ = 1, settings_differ = 2 };
  std::uint8_t flags = 0;
  /// Σ (hash(end) − hash(first)) over the parts. It telescopes if they tile the vocabulary.
  std::uint16_t range_checksum = 0;
  /// What the parts were made with. It is 0 until there is one.
  float temperature = 0;
  index_t token = 0;
  /// `sum` without the sampled token, beside whose 1 a small rest would lose its digits.
  double others = math::missing();
  /// log Σ e^z over the sampler's support, without the sampled token. Missing if none was given.
  double support = math::missing();
  float softcap = 0;
  float scale = 0;

  CALIBRANT_HOST_DEVICE void merge(const softmax_state& other) {
    merge_origin(other);
    if (math::is_missing(chosen)) chosen = other.chosen;
    entries += other.entries;
    masked = masked || other.masked;
    support = detail::log_add(support, other.support);
    merge_sums(other);
  }

  /// For parts of one row that need no check.
  CALIBRANT_HOST_DEVICE void merge_sums(const softmax_state& other) {
    if (other.sum == 0) return;
    if (sum == 0) {
      peak = other.peak;
      others = 0;
    }
    const double highest = math::max(peak, other.peak);
    const shifted_sums mine = shifted_to(highest);
    const shifted_sums theirs = other.shifted_to(highest);
    peak = highest;
    sum = mine.sum + theirs.sum;
    weighted = mine.weighted + theirs.weighted;
    others = mine.others + theirs.others;
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double logprob() const {
    if (masked) return 0;
    if (math::is_missing(support)) return (chosen - peak) - log_sum();
    return chosen == -math::infinity() ? chosen : -detail::log_add(0, support - chosen);
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double entropy() const {
    return masked ? 0 : log_sum() - weighted / sum;
  }

 private:
  struct shifted_sums {
    double sum;
    double weighted;
    double others;
  };

  [[nodiscard]] CALIBRANT_HOST_DEVICE double log_sum() const {
    return chosen == peak && !math::is_missing(others) ? std::log1p(others) : math::log(sum);
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE shifted_sums shifted_to(double highest) const {
    if (peak == highest) return {sum, weighted, others};
    const double gap = peak - highest;
    const double factor = math::exp(gap);
    return {factor * sum, factor * (weighted + gap * sum), factor * others};
  }

  CALIBRANT_HOST_DEVICE void merge_origin(const softmax_state& other) {
    flags |= other.flags;
    range_checksum = static_cast<std::uint16_t>(range_checksum + other.range_checksum);
    if (temperature == 0) {
      temperature = other.temperature;
      softcap = other.softcap;
      scale = other.scale;
      token = other.token;
    } else if (other.temperature != 0) {
      if (token != other.token) flags |= tokens_differ;
      if (temperature != other.temperature || softcap != other.softcap || scale != other.scale ||
          math::is_missing(support) != math::is_missing(other.support))
        flags |= settings_differ;
    }
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
