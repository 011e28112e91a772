// How many equal weights a set of weights is worth.
#pragma once

#include <calibrant/detail/engine/measure.hpp>

namespace calibrant {
namespace detail {

/// The sums are of weights over the largest, so that no square overflows or vanishes.
struct weight_sums {
  double largest = 0;
  double sum = 0;
  double squares = 0;

  CALIBRANT_HOST_DEVICE static weight_sums of(double weight) { return {weight, 1, 1}; }

  CALIBRANT_HOST_DEVICE void merge(weight_sums other) {
    if (other.largest > largest) {
      const weight_sums smaller = *this;
      *this = other;
      other = smaller;
    }
    if (other.largest == 0) return;
    const double share = other.largest / largest;
    sum += share * other.sum;
    squares += share * share * other.squares;
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double effective_size() const {
    return largest > 0 ? sum * sum / squares : 0;
  }
};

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
  template <back_end Backend, class Batch>
  result<Backend> operator()(Backend& on, const Batch& data) const {
    return detail::measure<columns<column::weight>>(on, data, [](auto& work) {
      const detail::load_weight load{detail::rollout_column<detail::name_of<column::weight>>(work)};
      auto* const sums = work.template scratch<detail::weight_sums>(1);
      work.merge_lists(1, work.rollouts(), load, sums);
      work.for_each(
          1, detail::report_effective_size{sums, work.add_shared_mean("effective_sample_size", 1)});
    });
  }
};

}  // namespace metrics
}  // namespace calibrant
