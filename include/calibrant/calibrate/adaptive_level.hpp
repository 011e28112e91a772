// Adaptive conformal inference (Gibbs and Candès, arXiv 2106.00170).
#pragma once

#include <algorithm>

#include <calibrant/core/diagnostics.hpp>
#include <calibrant/core/interval.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::calibrate {

/// Corrects a conformal calibrator's α from labels that keep arriving, so that they are covered at
/// the rate 1 − target over a run, whatever shifts. It can be saved.
class adaptive_level {
 public:
  /// Each label moves α by `rate` · (target − [it was missed]).
  explicit adaptive_level(double target = 0.1, double rate = 0.02)
      : target_(target), rate_(rate), level_(target) {
    check_loaded();
  }

  /// The share of labels that may be missed over the run.
  [[nodiscard]] double target() const { return target_; }
  /// How far one label moves α.
  [[nodiscard]] double rate() const { return rate_; }
  /// For the next batch. Below 0 the level asks for the whole range, which this α gives too.
  [[nodiscard]] miscoverage alpha() const { return {std::clamp(level_, 1e-300, 1 - 1e-9), true}; }
  /// Of all labels so far, and NaN before the first.
  [[nodiscard]] double coverage() const {
    return labels_ > 0 ? covered_ / labels_ : math::missing();
  }

  /// Takes the diagnostics of a batch whose intervals were made with `alpha()`.
  void record(const diagnostics& stats) {
    if (!stats.contains("coverage") && stats.contains("interval_width")) return;
    const diagnostic& seen = stats.at("coverage");
    if (seen.count == 0) return;
    labels_ += seen.count;
    covered_ += seen.count * seen.value;
    // A batch's labels all saw one level, so a step above a half would overshoot.
    const double step = std::min(rate_ * seen.count, 0.5);
    level_ = std::clamp(level_ + step * (target_ - (1 - seen.value)), -1.0, 1.0);
  }

 private:
  friend detail::state_access;
  static constexpr const char* kind = "adaptive_level";
  static void each_member(auto& self, auto& visit) {
    visit(self.target_, self.rate_, self.level_, self.labels_, self.covered_);
  }
  void check_loaded() const {
    check_setting("the target alpha", target_, accepts::open_unit);
    check_setting("the rate of adapting", rate_, accepts::open_unit);
    check_setting("the level", level_, {-1, 1, false, "a number from -1 to 1"});
    check_setting("the count of labels", labels_, accepts::non_negative);
    check_setting("the count of covered labels", covered_, accepts::non_negative);
  }

  double target_;
  double rate_;
  double level_;
  double labels_ = 0;
  double covered_ = 0;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::calibrate
