// Range-GRPO's estimator: intervals compared in pairs, each pair counting less the wider it is.
#pragma once

#include <calibrant/concepts/comparison.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

/// Weighs a pair of intervals by their widths u. The form is ours.
///   ω = 1 / (1 + (u_i + u_j) / λ)
struct inverse_width {
  /// λ: a pair whose widths add up to this counts half.
  double reference_width = 0.2;

  void validate() const { check_setting("reference_width", reference_width, accepts::positive); }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double pair_weight(double one, double other) const {
    return reference_width / (reference_width + (one + other));
  }
};

/// Weighs a pair of intervals by the squares of their widths u. The form is ours.
///   ω = 1 / (1 + (u_i² + u_j²) / λ²)
struct inverse_square_width {
  /// λ: a pair whose squared widths add up to its square counts half.
  double reference_width = 0.2;

  void validate() const { check_setting("reference_width", reference_width, accepts::positive); }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double pair_weight(double one, double other) const {
    const double per_width = 1 / reference_width;
    one *= per_width;
    other *= per_width;
    return 1 / (1 + (one * one + other * other));
  }
};

/// With midpoints m and widths u in a group of G:
///   A_i = (1/G) Σ_j ω(u_i, u_j) (m_i − m_j)
/// Zero widths give Dr. GRPO. The structure is published (Lee et al., arXiv 2610.01548).
template <class Weight = inverse_width>
struct pairwise {
  static_assert(pair_weighting<Weight>,
                "calibrant: advantage::pairwise needs a policy with "
                "`double pair_weight(double width, double other_width)`");

  /// The mean size of the advantages of points, which labels are, and of wider intervals.
  using reports = notes<note::ratio<"labelled_advantage">, note::ratio<"unlabelled_advantage">>;

  /// ω, which is any `pair_weighting`.
  Weight weight{};

  void validate() const { validate_inner(weight); }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double advantage(interval own,
                                                       const interval_group& members) const {
    double sum = 0;
    for (const interval& other : members) {
      sum += weight.pair_weight(own.width(), other.width()) * (own.midpoint() - other.midpoint());
    }
    return sum / static_cast<double>(members.size());
  }

  CALIBRANT_HOST_DEVICE double advantage(interval own, const interval_group& members,
                                         summands<2>& labelled, summands<2>& unlabelled) const {
    const double value = advantage(own, members);
    (own.width() == 0 ? labelled : unlabelled) = summands<2>{math::abs(value), 1};
    return value;
  }
};

template <class Weight>
pairwise(Weight) -> pairwise<Weight>;

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
