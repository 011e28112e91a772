// The reward of a greedy rollout as the baseline.
#pragma once

#include <calibrant/concepts/scan.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

/// With `column::greedy_reward` as b:
///   A_t = Σ_{j≥t} r_j − b
/// Published (ReMax), as verl computes it.
struct remax {
  using row_reads = columns<column::greedy_reward, column::if_given<column::bootstrap_value>>;
  /// ReMax has no discount.
  static constexpr double gamma = 1;

  template <class Batch>
  static void check_batch(const Batch& data) {
    static_assert(!batch_has<Batch, column::terminated> && !batch_has<Batch, column::truncated>,
                  "calibrant: ReMax needs one episode a row");
    if (data.shape(column::next_values).rank() > 0)
      throw_error("ReMax does not read `next_values`; give a row's last as its `bootstrap_value`");
  }

  CALIBRANT_HOST_DEVICE static double scan_discount() { return 1; }
  CALIBRANT_HOST_DEVICE static double after_row(double greedy, double bootstrap) {
    return math::value_or(bootstrap, 0) - greedy;
  }
  template <class Real>
  CALIBRANT_INLINE static discounted_step scan_back(Real reward) {
    return {reward, reward};
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
