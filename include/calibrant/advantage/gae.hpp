// Estimators that look ahead along a row. Masked tokens are skipped, and use up no discount step.
// After a row's last token comes `column::bootstrap_value`, or else that token's `next_values`, or
// else 0. An episode ends where `column::terminated` is set, and 0 follows, or where `truncated`
// is, and `next_values` follows.
#pragma once

#include <limits>
#include <optional>

#include <calibrant/concepts/scan.hpp>

namespace calibrant::advantage {

/// R_t = r_t + γR_next. Published.
struct discounted_return {
  using reads = columns<column::if_given<column::terminated>, column::if_given<column::truncated>,
                        column::if_given<column::next_values>>;
  using row_reads =
      columns<column::if_given<column::bootstrap_value>, column::last<column::next_values>>;
  using row_reports = notes<note::warning<
      "unused_next_values",
      "`bootstrap_value` differs from a row's last `next_values`, and is used in its place">>;
  using reports = notes<note::only_where<column::next_values>>;

  double gamma = 1;

  void validate() const { check_setting("discounted_return::gamma", gamma, accepts::probability); }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double scan_discount() const { return gamma; }
  [[nodiscard]] CALIBRANT_HOST_DEVICE double after_row(double bootstrap, double next,
                                                       bool& differ) const {
    differ = next != 0 && math::abs(bootstrap - next) > 1e-3 * math::abs(next);
    return gamma * math::value_or(bootstrap, math::value_or(next, 0));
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
  using row_reports = discounted_return::row_reports;
  using reports = notes<note::only_where<column::next_values>, note::output<output::returns>>;

  double gamma = 1;
  double lambda = 1;
  /// For `output::returns` alone, which then costs a second pass. NaN leaves it at `lambda`.
  double returns_lambda = std::numeric_limits<double>::quiet_NaN();

  void validate() const {
    check_setting("gae::gamma", gamma, accepts::probability);
    check_setting("gae::lambda", lambda, accepts::probability);
    check_setting("gae::returns_lambda", math::value_or(returns_lambda, lambda),
                  accepts::probability);
  }
  [[nodiscard]] std::optional<gae> output_scan() const {
    if (math::is_missing(returns_lambda)) return {};
    return gae{gamma, returns_lambda};
  }
  template <class Batch>
  static void check_batch(const Batch& /*data*/) {
    static_assert(!batch_has<Batch, column::truncated> || batch_has<Batch, column::next_values>,
                  "calibrant: GAE needs the column `next_values` beside `truncated`");
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double scan_discount() const { return gamma * lambda; }
  [[nodiscard]] CALIBRANT_HOST_DEVICE double after_row(double bootstrap, double next,
                                                       bool& differ) const {
    return discounted_return{gamma}.after_row(bootstrap, next, differ);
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

/// The same, with each row's λ from `column::row_lambda`.
struct gae_by_row {
  using reads = columns<column::values, column::row_lambda, column::if_given<column::terminated>,
                        column::if_given<column::truncated>, column::if_given<column::next_values>>;
  using row_reads = gae::row_reads;
  using row_reports = gae::row_reports;
  using reports = gae::reports;

  double gamma = 1;
  double returns_lambda = std::numeric_limits<double>::quiet_NaN();

  [[nodiscard]] gae with_one_lambda() const { return {gamma, 1, returns_lambda}; }
  void validate() const { with_one_lambda().validate(); }
  [[nodiscard]] std::optional<gae> output_scan() const { return with_one_lambda().output_scan(); }
  static void check_batch(const auto& data) { gae::check_batch(data); }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double after_row(double bootstrap, double next,
                                                       bool& differ) const {
    return discounted_return{gamma}.after_row(bootstrap, next, differ);
  }
  template <class Real>
  CALIBRANT_INLINE varying_step scan_back(Real reward, Real value, Real lambda, Real terminated,
                                          Real truncated, Real next, bool& cut_short,
                                          Real& returns) const {
    discounted_step step = gae{gamma, lambda}.scan_back(reward, value, terminated, truncated, next,
                                                        cut_short, returns);
    return {step.value, step.add, gamma * lambda};
  }
};

/// The same, with λ = 1 − 1/(αn) for a row whose `column::length` is n, and returns at λ = 1 (VAPO,
/// arXiv 2504.05118). λ's floor of 0 is ours.
struct length_adaptive_gae {
  using reads = columns<column::values, column::length, column::if_given<column::terminated>,
                        column::if_given<column::truncated>, column::if_given<column::next_values>>;
  using row_reads = gae::row_reads;
  using row_reports = gae::row_reports;
  using reports = gae::reports;

  double gamma = 1;
  double alpha = 0.05;

  void validate() const {
    gae{gamma}.validate();
    check_setting("length_adaptive_gae::alpha", alpha, accepts::positive);
  }
  [[nodiscard]] std::optional<gae> output_scan() const { return gae{gamma, 1}; }
  static void check_batch(const auto& data) { gae::check_batch(data); }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double after_row(double bootstrap, double next,
                                                       bool& differ) const {
    return discounted_return{gamma}.after_row(bootstrap, next, differ);
  }
  template <class Real>
  CALIBRANT_INLINE varying_step scan_back(Real reward, Real value, Real length, Real terminated,
                                          Real truncated, Real next, bool& cut_short,
                                          Real& returns) const {
    const double lambda = 1 - 1 / math::max(alpha * length, 1.0);
    discounted_step step = gae{gamma, lambda}.scan_back(reward, value, terminated, truncated, next,
                                                        cut_short, returns);
    return {step.value, step.add, gamma * lambda};
  }
};

}  // namespace calibrant::advantage
