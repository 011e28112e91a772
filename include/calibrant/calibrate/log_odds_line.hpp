// Corrects a judge's probabilities by a line on their log-odds.
#pragma once

#include <calibrant/concepts/arguments.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

/// Judges do say exactly 0 and 1, whose log-odds would be infinite.
CALIBRANT_HOST_DEVICE inline double log_odds(double probability, double margin) {
  const double within = math::clamp(probability, margin, 1 - margin);
  return math::log(within / (1 - within));
}

inline constexpr domain margin_domain{
    .lowest = 1e-15, .highest = 0.49, .description = "a number from 1e-15 to 0.49"};

}  // namespace detail

namespace calibrate {

///   p ← σ(slope · log(p / (1 − p)) + intercept)
/// `fit::online_recalibration` fits it.
struct log_odds_line {
  using reports =
      notes<note::refusal<"the reward",
                          "is outside 0 to 1, but a line on log-odds takes only probabilities">>;
  static constexpr bool nonlinear = true;

  /// Below 1 it makes the judge less sure.
  double slope = 1;
  /// Below 0 it makes the judge stricter.
  double intercept = 0;
  /// How far p is first kept from 0 and 1.
  double margin = 1e-4;

  void validate() const {
    check_setting("log_odds_line::slope", slope, accepts::finite);
    check_setting("log_odds_line::intercept", intercept, accepts::finite);
    check_setting("log_odds_line::margin", margin, detail::margin_domain);
  }

  /// For one number, outside a pipeline. It is NaN unless that is a probability.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double calibrate(double probability) const {
    bool outside = false;
    return calibrate(probability, outside);
  }

  CALIBRANT_HOST_DEVICE double calibrate(double probability, bool& outside) const {
    outside = probability < 0 || probability > 1;
    if (outside) return math::missing();
    return math::sigmoid(slope * detail::log_odds(probability, margin) + intercept);
  }
};

}  // namespace calibrate
}  // namespace calibrant::inline CALIBRANT_RELEASE
