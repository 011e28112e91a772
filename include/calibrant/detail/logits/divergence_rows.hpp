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

template <class Real>
struct finish_divergence {
  const bucket_sums* totals;
  any_buckets buckets;
  bool has_tail;
  double checksum;
  strided<divergence_state> states;
  strided<Real> values;
  check finite;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    divergence_state& state = states[row];
    bucket_sums total = totals[row];
    state.tail = normalizer_of(total.tail);
    if (has_tail && state.masked == 0) total.add(tail_bucket(state, buckets));
    state.pull = total.pull;
    state.checksum = checksum;
    values[row] = static_cast<Real>(total.divergence);
    if (!math::is_finite(static_cast<float>(total.divergence))) finite.report(row);
  }
};

struct check_checksum {
  strided<const divergence_state> states;
  double checksum;
  check same;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    if (states[row].checksum != checksum) same.report(row);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
