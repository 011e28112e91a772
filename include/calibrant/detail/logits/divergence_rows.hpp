// The kernels that finish a row's divergence, whatever its teacher.
#pragma once

#include <calibrant/detail/logits/teacher_top_k.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

struct add_slices {
  const bucket_sums* by_slice;
  index_t slices;
  strided<divergence_state> states;
  bucket_sums* totals;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    bucket_sums total;
    for (index_t i = 0; i < slices && states[row].masked == 0; ++i)
      total.merge(by_slice[row * slices + i]);
    totals[row] = total;
  }
};

/// Tells whether a backward pass has the settings of its forward pass. It is never 0.
struct settings_checksum {
  std::uint64_t common;
  /// Each may be null.
  array<const double*, 2> temperatures;

  CALIBRANT_HOST_DEVICE static std::uint64_t extended(std::uint64_t sum, double setting) {
    const std::uint64_t spread = (sum ^ bit_cast<std::uint64_t>(setting)) * 0x9e3779b97f4a7c15U;
    return spread ^ spread >> 32U;
  }

  CALIBRANT_HOST_DEVICE std::uint64_t operator()(index_t row) const {
    std::uint64_t sum = common;
    for (const double* const side : temperatures.items)
      sum = extended(sum, side == nullptr ? 1 : side[row]);
    return sum | 1U;
  }
};

template <class Real>
struct finish_divergence {
  const bucket_sums* totals;
  any_buckets buckets;
  bool has_tail;
  settings_checksum checksum;
  strided<divergence_state> states;
  strided<Real> values;
  check finite;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    divergence_state& state = states[row];
    bucket_sums total = totals[row];
    state.tail = normalizer_of(total.tail);
    if (has_tail && state.masked == 0) total.add(tail_bucket(state, buckets));
    state.pull = total.pull;
    state.checksum = checksum(row);
    values[row] = static_cast<Real>(math::max(total.divergence * ln_2, 0.0));
    if (!math::is_finite(static_cast<float>(total.divergence))) finite.report(row);
  }
};

struct check_checksum {
  strided<const divergence_state> states;
  settings_checksum checksum;
  check same;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    if (states[row].checksum != checksum(row)) same.report(row);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
