// How many equal weights a set of weights is worth.
#pragma once

#include <calibrant/core/moments.hpp>
#include <calibrant/detail/engine/measure.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

struct load_weight {
  const double* weights;

  CALIBRANT_HOST_DEVICE weight_sums operator()(index_t /*list*/, index_t row) const {
    return weight_sums::of(weights[row]);
  }
};

struct report_effective_size {
  const weight_sums* sums;
  mean_terms entry;

  CALIBRANT_HOST_DEVICE void operator()(index_t /*only*/) const {
    entry.set(0, sums->effective_size());
  }
};

}  // namespace detail

namespace metrics {

/// Reports `effective_sample_size`, (Σw)² / Σw², of `column::weight`.
struct effective_sample_size {
  /// The measure is the result's diagnostic.
  template <back_end Backend, class Batch>
  result<Backend> operator()(Backend& on, const Batch& data) const {
    return detail::measure<columns<column::weight>>(on, data, [](auto& work) {
      const detail::load_weight load{detail::rollout_column<detail::name_of<column::weight>>(work)};
      const auto* const sums = work.merged(work.rollouts(), load);
      work.for_each(
          1, detail::report_effective_size{sums, work.add_shared_mean("effective_sample_size", 1)});
    });
  }
};

}  // namespace metrics
}  // namespace calibrant::inline CALIBRANT_RELEASE
