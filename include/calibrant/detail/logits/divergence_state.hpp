// What a row's divergence leaves for its backward pass.
#pragma once

#include <cstdint>

#include <calibrant/config.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

/// log p = z − peak − log_sum.
struct normalizer {
  double peak = 0;
  double log_sum = 0;
};

}  // namespace detail

/// What `divergence` keeps of a row for its backward pass. Its members are the library's own.
struct divergence_state {
  detail::normalizer student;
  detail::normalizer teacher;
  /// Of the student's logits that a top k leaves out, and the log of the teacher's share for them.
  detail::normalizer tail;
  double teacher_tail = 0;
  /// The sum of the buckets' pulls, in bits.
  double pull = 0;
  /// A hash of the settings, which is 0 until the forward pass has run.
  std::uint64_t checksum = 0;
  index_t masked = 0;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
