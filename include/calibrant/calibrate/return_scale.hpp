// Keeps rewards at a size that a critic can learn, by the running spread of their returns.
#pragma once

#include <calibrant/concepts/scan.hpp>
#include <calibrant/concepts/token_map.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::calibrate {

/// The discounted returns of all earlier batches. It can be saved.
struct return_state {
  /// Their count, mean and spread.
  moments returns{};

  /// Adds one batch, from the diagnostics of a pipeline with a `return_scale`.
  void record(const diagnostics& stats) {
    const diagnostic& mean = stats.at("return_mean");
    returns.merge({mean.count, mean.value, stats["return_variance"] * mean.count});
  }

 private:
  friend detail::state_access;
  static constexpr const char* kind = "return_state";
  static void each_member(auto& self, auto& visit) {
    visit(self.returns.count, self.returns.mean, self.returns.squares);
  }
  void check_loaded() const {
    check_setting("the returns' count", returns.count, accepts::non_negative);
    check_setting("the returns' mean", returns.mean, accepts::finite);
    check_setting("the returns' squares", returns.squares, accepts::non_negative);
  }
};

///   r ← clip(r / √(variance + ε), −clip, clip)
/// The variance is that of the discounted returns of `state` and this batch together. Returns stop
/// at an episode's end. Published (DC-Jev).
struct return_scale {
  using plan_reports =
      notes<note::ratio<"return_mean">, note::ratio<"return_variance">, note::mean<"return_scale">,
            note::refusal<"return_scale", "the variance overflows a double">>;
  using reports = notes<note::share<"clipped_tokens">>;
  static constexpr bool nonlinear = true;

  /// The scan that gives the returns.
  struct returns {
    /// The discount.
    double gamma;

    /// The same for every token.
    [[nodiscard]] CALIBRANT_HOST_DEVICE double scan_discount() const { return gamma; }
    /// Adds a token's reward to the return.
    template <class Real>
    CALIBRANT_INLINE discounted_step scan_back(Real reward) const {
      return {reward, gamma * reward};
    }
  };

  /// The returns of earlier batches.
  return_state state{};
  /// The discount of the returns. A pipeline whose estimator has another is an error.
  double gamma = 0.99;
  /// The largest size of a scaled reward.
  double clip = 10;
  /// ε, which keeps the divisor above 0.
  double epsilon = 1e-8;

  void validate() const {
    check_setting("return_scale::gamma", gamma, accepts::probability);
    check_setting("return_scale::clip", clip, accepts::positive);
    check_setting("return_scale::epsilon", epsilon,
                  {.lowest = 1e-60, .description = "1e-60 or above"});
    check_setting("the count of recorded returns", state.returns.count, accepts::non_negative);
    check_setting("the mean of recorded returns", state.returns.mean, accepts::finite);
  }

  [[nodiscard]] double assumed_discount() const { return gamma; }
  [[nodiscard]] returns batch_scan() const { return {gamma}; }

  CALIBRANT_HOST_DEVICE double batch_plan(const moments& batch, summands<2>& mean,
                                          summands<2>& variance, double& scale,
                                          bool& overflows) const {
    mean = {batch.mean * batch.count, batch.count};
    variance = {batch.squares, batch.count};
    moments all = state.returns;
    all.merge(batch);
    overflows = !math::is_finite(all.squares);
    scale = math::sqrt(all.population_variance() + epsilon);
    return 1 / scale;
  }

  template <class Real>
  CALIBRANT_INLINE Real calibrate_token(Real reward, double factor, bool& clipped) const {
    const Real scaled = reward * static_cast<Real>(factor);
    const Real limit = math::narrow<Real>(clip);
    clipped = math::abs(scaled) > limit;
    return math::clamp(scaled, -limit, limit);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::calibrate
