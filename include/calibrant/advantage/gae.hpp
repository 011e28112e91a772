// Estimators that look ahead along a row. Masked tokens are skipped, and use up no discount step.
// After a row's last token comes `column::bootstrap_value`, or 0. Within a row, an episode ends
// where `column::terminated` is set, and 0 follows, or where `truncated` is, and `next_values`
// follows.
#pragma once

#include <calibrant/concepts/scan.hpp>

namespace calibrant::advantage {

/// R_t = r_t + γR_next. Published.
struct discounted_return {
  using reads = columns<column::if_given<column::terminated>, column::if_given<column::truncated>,
                        column::if_given<column::next_values>>;
  using row_reads = columns<column::if_given<column::bootstrap_value>>;
  using reports = notes<note::only_where<column::next_values>>;

  double gamma = 1;

  void validate() const { check_setting("discounted_return::gamma", gamma, accepts::probability); }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double scan_discount() const { return gamma; }
  [[nodiscard]] CALIBRANT_HOST_DEVICE double after_row(double bootstrap) const {
    return gamma * math::value_or(bootstrap, 0);
  }
  template <class Real>
  CALIBRANT_INLINE discounted_step scan_back(Real reward, Real terminated, Real truncated,
                                             Real next, bool& cut_short) const {
    cut_short = math::both(truncated > 0, !(terminated > 0));
    const double paid =
        math::select<double>(cut_short, reward + gamma * math::value_or(next, 0), reward);
    return {paid, gamma * paid};
  }
};

/// δ_t = r_t + γV_next − V_t and A_t = δ_t + γλA_next (Schulman et al., arXiv 1506.02438).
/// Carrying C_t = γ(V_t + λA_t) saves the look at V_next:
///   A_t = r_t − V_t + C_next        C_t = γλ(r_t + C_next) + γ(1 − λ)V_t
struct gae {
  using reads = columns<column::values, column::if_given<column::terminated>,
                        column::if_given<column::truncated>, column::if_given<column::next_values>>;
  using row_reads = discounted_return::row_reads;
  using reports = notes<note::only_where<column::next_values>, note::output<output::returns>>;

  double gamma = 1;
  double lambda = 1;

  void validate() const {
    check_setting("gae::gamma", gamma, accepts::probability);
    check_setting("gae::lambda", lambda, accepts::probability);
  }
  template <class Batch>
  static void check_batch(const Batch& /*data*/) {
    static_assert(!batch_has<Batch, column::truncated> || batch_has<Batch, column::next_values>,
                  "calibrant: GAE needs the column `next_values` beside `truncated`");
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double scan_discount() const { return gamma * lambda; }
  [[nodiscard]] CALIBRANT_HOST_DEVICE double after_row(double bootstrap) const {
    return discounted_return{gamma}.after_row(bootstrap);
  }
  template <class Real>
  CALIBRANT_INLINE discounted_step scan_back(Real reward, Real value, Real terminated,
                                             Real truncated, Real next, bool& cut_short,
                                             Real& returns) const {
    const double paid =
        discounted_return{gamma}.scan_back(reward, terminated, truncated, next, cut_short).value;
    returns = value;
    return {paid - value, gamma * lambda * paid + gamma * (1 - lambda) * value};
  }
};

}  // namespace calibrant::advantage
