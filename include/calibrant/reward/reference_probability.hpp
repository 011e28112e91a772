// A reward without a verifier: how much the rollout's reasoning raises the reference's probability.
#pragma once

#include <calibrant/concepts/row_reduction.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::reward {

/// How the reference tokens' probabilities become one number.
enum class pooling { mean, geometric_mean, product };

/// B pools the reference tokens' probabilities after the reasoning, and B_0 those without it.
///   r = clip(B − B_0, 0, 1)
/// If the batch has `column::format_ok` as F, the reward is (1 − w)·r + w·F. Published (RLPR: Yu et
/// al., arXiv 2506.18254).
struct reference_probability {
  using reads = columns<column::reference_logprobs, column::baseline_logprobs>;
  using row_reads = columns<column::if_given<column::format_ok>>;
  using reports =
      notes<note::refusal<"reference_logprobs", "is empty; a reference needs at least one token">>;
  using same_tokens = reads;

  /// How B and B_0 are pooled.
  reward::pooling pooling = pooling::mean;
  /// Without it, B_0 is 0.
  bool subtract_baseline = true;
  /// w, the weight of the format.
  double format_weight = 0.1;

  void validate() const {
    check_setting("reference_probability::format_weight", format_weight, accepts::probability);
    check_setting("reference_probability::pooling", static_cast<int>(pooling),
                  {0, 2, false, "one of its choices"});
    check_setting("reference_probability::subtract_baseline", subtract_baseline ? 1 : 0,
                  accepts::flag);
  }

  void check_batch(const auto& data) const {
    const bool is_set =
        format_weight != 0 && format_weight != reference_probability{}.format_weight;
    if (is_set && data.shape(column::format_ok).rank() == 0)
      throw_error("`format_weight` needs the column `format_ok`");
  }

  template <class Real>
  CALIBRANT_INLINE summands<2> row_terms(Real reasoned, Real baseline) const {
    return {term(math::min(reasoned, Real{0})), term(math::min(baseline, Real{0}))};
  }

  CALIBRANT_HOST_DEVICE double row_reward(summands<2> sums, double tokens, double format_ok,
                                          bool& empty) const {
    empty = tokens == 0;
    const double baseline = subtract_baseline ? pool(sums[1], tokens) : 0;
    const double gain = math::clamp(pool(sums[0], tokens) - baseline, 0.0, 1.0);
    return math::value_or((1 - format_weight) * gain + format_weight * format_ok, gain);
  }

 private:
  /// In double: the reward is a difference of close numbers, and GRPO then divides by its spread.
  template <class Real>
  [[nodiscard]] CALIBRANT_INLINE double term(Real logprob) const {
    // Through a number, since GCC cannot spread a bool over a vector.
    const double sums_logarithms = math::select(pooling == pooling::mean, 0.0, 1.0);
    return math::select<double>(sums_logarithms != 0, logprob, math::wide_exp_of_minus(-logprob));
  }
  [[nodiscard]] CALIBRANT_HOST_DEVICE double pool(double sum, double tokens) const {
    if (pooling == pooling::mean) return sum / tokens;
    return math::exp(pooling == pooling::product ? sum : sum / tokens);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::reward
