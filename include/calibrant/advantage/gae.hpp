// GAE and its kin, which look ahead along a row. A masked token uses up no discount step.
// After a row's last token comes `column::bootstrap_value` or that token's `next_values`, which
// must agree, or else 0. An episode ends where `column::terminated` is set, and 0 follows, or where
// `truncated` is, and `next_values` follows.
#pragma once

#include <limits>
#include <optional>

#include <calibrant/concepts/scan.hpp>

namespace calibrant::advantage {

/// Each token's discounted return. Published.
///   R_t = r_t + γ R_next
struct discounted_return {
  using reads = columns<column::if_given<column::terminated>, column::if_given<column::truncated>,
                        column::if_given<column::next_values>>;
  using row_reads =
      columns<column::if_given<column::bootstrap_value>, column::last<column::next_values>>;
  using row_reports =
      notes<note::refusal<"bootstrap_value",
                          "differs from the row's last `next_values`; give only one of the two">>;
  using reports = notes<note::only_where<column::next_values>>;

  /// The discount γ for each unmasked token.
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

/// Generalised advantage estimation, with a critic's values V (Schulman et al., arXiv 1506.02438).
///   δ_t = r_t + γ V_next − V_t
///   A_t = δ_t + γλ A_next
/// The scan carries C_t = γ(V_t + λA_t), which saves the look at V_next.
struct gae {
  using reads = columns<column::values, column::if_given<column::terminated>,
                        column::if_given<column::truncated>, column::if_given<column::next_values>>;
  using row_reads = discounted_return::row_reads;
  using row_reports = discounted_return::row_reports;
  using reports = notes<note::only_where<column::next_values>, note::output<output::returns>>;

  /// The discount γ for each unmasked token.
  double gamma = 1;
  /// λ, from 0 for the one-step estimate to 1 for the whole return.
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

/// GAE with each row's own λ, from `column::row_lambda`.
struct gae_by_row {
  using reads = columns<column::values, column::row_lambda, column::if_given<column::terminated>,
                        column::if_given<column::truncated>, column::if_given<column::next_values>>;
  using row_reads = gae::row_reads;
  using row_reports = gae::row_reports;
  using reports = gae::reports;

  /// The discount γ for each unmasked token.
  double gamma = 1;
  /// One λ for `output::returns`. NaN leaves each row's own.
  double returns_lambda = std::numeric_limits<double>::quiet_NaN();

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

 private:
  /// The `gae` that checks the settings and writes the returns.
  [[nodiscard]] gae with_one_lambda() const { return {gamma, 1, returns_lambda}; }
};

/// GAE whose λ grows with the row's `column::length` n (VAPO, arXiv 2504.05118).
///   λ = max(0, 1 − 1 / (α n))
/// The returns are those of λ = 1. The floor of 0 is ours.
struct length_adaptive_gae {
  using reads = columns<column::values, column::length, column::if_given<column::terminated>,
                        column::if_given<column::truncated>, column::if_given<column::next_values>>;
  using row_reads = gae::row_reads;
  using row_reports = gae::row_reports;
  using reports = gae::reports;

  /// The discount γ for each unmasked token.
  double gamma = 1;
  /// α. Credit reaches back over about this share of the row.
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
