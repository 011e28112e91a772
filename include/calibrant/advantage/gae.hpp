// GAE and its kin, which look ahead along a row. A masked token uses up no discount step.
// After a row's last token comes `column::bootstrap_value` or that token's `next_values`, which
// must agree, or else 0. An episode ends where `column::terminated` is set, and 0 follows, or where
// `truncated` is, and `next_values` follows.
#pragma once

#include <limits>
#include <optional>

#include <calibrant/concepts/scan.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

/// Each token's discounted return. Published.
///   R_t = r_t + γ R_next
struct discounted_return {
  static constexpr bool bootstraps = true;

  /// The discount γ for each unmasked token.
  double gamma = 1;

  void validate() const { check_setting("discounted_return::gamma", gamma, accepts::probability); }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double scan_discount() const { return gamma; }
  template <class Real>
  CALIBRANT_INLINE discounted_step scan_back(Real reward) const {
    return {reward, gamma * reward};
  }
};

/// Generalised advantage estimation, with a critic's values V (Schulman et al., arXiv 1506.02438).
///   A_t = r_t + γ V_next − V_t + γλ A_next
/// The scan carries C_t = γ(V_t + λA_t), so that a step need not look at the next token:
///   A_t = r_t − V_t + C_next
///   C_t = γλ r_t + γ(1 − λ) V_t + γλ C_next
struct gae {
  using reads = columns<column::values>;
  using reports = notes<note::output<output::returns>>;
  static constexpr bool bootstraps = true;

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
  template <class Real>
  CALIBRANT_INLINE discounted_step scan_back(Real reward, Real value, Real& returns) const {
    returns = value;
    return {double{reward} - value, gamma * lambda * reward + gamma * (1 - lambda) * value};
  }
};

/// GAE with each row's own λ, from `column::row_lambda`.
struct gae_by_row {
  using reads = columns<column::values, column::row_lambda>;
  using reports = gae::reports;
  static constexpr bool bootstraps = true;

  /// The discount γ for each unmasked token.
  double gamma = 1;
  /// One λ for `output::returns`. NaN leaves each row's own.
  double returns_lambda = std::numeric_limits<double>::quiet_NaN();

  void validate() const { gae{gamma, 1, returns_lambda}.validate(); }
  [[nodiscard]] std::optional<gae> output_scan() const {
    return gae{gamma, 1, returns_lambda}.output_scan();
  }
  static void check_batch(const auto& data) { gae::check_batch(data); }

  template <class Real, class Lambda>
  CALIBRANT_INLINE varying_step scan_back(Real reward, Real value, Lambda lambda,
                                          Real& returns) const {
    discounted_step step = gae{gamma, lambda}.scan_back(reward, value, returns);
    return {step.value, step.add, gamma * lambda};
  }
};

/// GAE whose λ grows with the row's `column::length` n (VAPO, arXiv 2504.05118).
///   λ = max(0, 1 − 1 / (α n))
/// The returns are those of λ = 1. The floor of 0 is ours.
struct length_adaptive_gae {
  using reads = columns<column::values, column::length>;
  using reports = gae::reports;
  static constexpr bool bootstraps = true;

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

  template <class Real>
  CALIBRANT_INLINE varying_step scan_back(Real reward, Real value, Real length,
                                          Real& returns) const {
    const double lambda = 1 - 1 / math::max(alpha * length, 1.0);
    return gae_by_row{gamma}.scan_back(reward, value, lambda, returns);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
