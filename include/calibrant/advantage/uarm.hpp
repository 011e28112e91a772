// GRPO on midpoints, shrunk by the share of the group's variance that the widths do not explain.
#pragma once

#include <cmath>

#include <calibrant/core/interval.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

/// The z that a standard normal's size exceeds with this probability.
inline double two_sided_normal_quantile(double alpha) {
  double low = 0;
  double high = 40;
  for (int halvings = 0; halvings < 120; ++halvings) {
    const double middle = (low + high) / 2;
    (std::erfc(middle / std::sqrt(2.0)) > alpha ? low : high) = middle;
  }
  return high;
}

}  // namespace detail

namespace advantage {

/// The settings of `uarm`.
struct uarm_settings {
  /// The miscoverage of the intervals.
  double alpha = 0.1;
  /// ζ, which keeps the variance S above 0.
  double zeta = 1e-6;
};

/// With midpoints m, widths u, and z as the normal quantile at 1 − α/2:
///   n_i = (u_i / z)²
///   S = max(0, population variance of m − mean(n)) + ζ
///   A_i = S / (S + n_i) · (m_i − mean(m)) / √S
/// Published (arXiv 2606.19818). Ours are ζ's default, and that a group whose max clamps gets 0:
/// otherwise an exact reward among wide intervals would get ±500.
class uarm {
 public:
  static constexpr bool standardizes = true;

  /// Throws `error` if a setting is out of range.
  explicit uarm(const uarm_settings& settings = {})
      : quantile_(detail::two_sided_normal_quantile(settings.alpha)), settings_(settings) {
    validate();
  }

  void validate() const {
    check_setting("uarm::alpha", settings_.alpha, accepts::open_unit);
    check_setting("uarm::zeta", settings_.zeta, accepts::non_negative);
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double advantage(interval own,
                                                       const interval_group& members) const {
    const moments& widths = members.widths();
    const double mean_noise = noise(widths.population_variance() + widths.mean * widths.mean);
    const double excess = members.midpoints().population_variance() - mean_noise;
    if (excess <= 0) return 0;
    const double signal = excess + settings_.zeta;
    return math::sqrt(signal) / (signal + noise(own.width() * own.width())) *
           (own.midpoint() - members.midpoints().mean);
  }

 private:
  [[nodiscard]] CALIBRANT_HOST_DEVICE double noise(double square_width) const {
    return square_width / (quantile_ * quantile_);
  }

  double quantile_;
  uarm_settings settings_;
};

}  // namespace advantage
}  // namespace calibrant::inline CALIBRANT_RELEASE
