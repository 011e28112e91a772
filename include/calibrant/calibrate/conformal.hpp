// The weighted conformal calibrator: turns rewards into intervals, and corrects a judge's own.
#pragma once

#include <calibrant/calibrate/conformal_cutoffs.hpp>
#include <calibrant/concepts/rollout_map.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

struct conformal_bounds {
  using reads = columns<column::if_given<column::weight>, column::if_given<column::normalizer>>;
  using plan_reports = notes<note::mean<"calibration_size">, note::mean<"calibration_needed">,
                             note::mean<"effective_sample_size">,
                             note::refusal<"the reward",
                                           "lies well outside the calibration set's range for most "
                                           "rollouts; fit the set with their lowest and highest">>;
  using reports =
      notes<note::share<"infinite_cutoffs">, note::share<"capped_weights">,
            note::mean<"expected_coverage">, note::share<"clamped_rewards">,
            note::refusal<
                "the reward",
                "lies far outside the calibration set's range, which is 0 to 1 unless it is set">>;
  static constexpr bool nonlinear = true;

  struct queries {
    weight_sums weights;
    /// How many there are, and how many of them overshoot by more than is usual.
    summands<2> counts;

    CALIBRANT_HOST_DEVICE void merge(const queries& other) {
      weights.merge(other.weights);
      counts.merge(other.counts);
    }
  };

  reward_range range;
  fit::score_scale scale;
  cutoff_rule rule;
  double size;
  double effective_size;
  fitted_table<cutoff_step> table{};

  void validate() const {
    check_setting("conformal_settings::alpha", rule.alpha, accepts::open_unit);
  }

  void check_batch(const auto& data) const {
    if ((data.shape(column::normalizer).rank() > 0) !=
        (scale.normalizer == fit::normalizer::given)) {
      throw_error(
          "column::normalizer and a calibration set with normalizer::given need each other");
    }
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE queries batch_terms(interval reward, double weight,
                                                          double /*normalizer*/) const {
    const bool outside = range.overshoot(reward.lower) > usual_overshoot;
    return {weight_sums::of(math::value_or(weight, 1)), {1, outside ? 1.0 : 0.0}};
  }

  /// There is nothing to plan, only to report.
  CALIBRANT_HOST_DEVICE bool batch_plan(const queries& all, double& has, double& needs,
                                        double& worth, bool& other_scale) const {
    other_scale = 2 * all.counts[1] > all.counts[0];
    has = size;
    needs = std::ceil(size * rule.shortfall(all.weights.largest));
    worth = effective_size;
    return true;
  }

  CALIBRANT_HOST_DEVICE interval calibrate_interval(interval reward, bool /*plan*/, double weight,
                                                    double normalizer, bool& infinite, bool& capped,
                                                    double& expected, bool& clamped,
                                                    bool& far_out) const {
    weight = math::value_or(weight, 1);
    const cutoff_step step = rule.cutoff(table.begin(), weight);
    const double cutoff = step.score;
    infinite = !math::is_finite(cutoff);
    capped = weight > rule.cap;
    expected = infinite ? 1 : step.covered / (1 + weight * rule.per_weight);
    clamped = range.excludes(reward.lower);
    far_out = range.overshoot(reward.lower) > largest_overshoot;
    reward = {range.clamp(reward.lower), range.clamp(reward.upper)};
    const double centre = reward.midpoint();
    const double reach = cutoff * math::value_or(normalizer, scale.at(centre)) * range.span();
    // Rounded outwards. With discrete states many rewards lie exactly on a bound.
    const double outwards = reach * (reach < 0 ? 1 - 0x1p-49 : 1 + 0x1p-49) +
                            (step.tied ? float_rounding(reward, cutoff, reach) : 0);
    return {range.clamp(math::min(reward.lower - outwards, centre)),
            range.clamp(math::max(reward.upper + outwards, centre))};
  }

  /// How far a bound moves if a prediction and a label, here and in the set, were each rounded to
  /// float32. The set's magnitudes are not kept, so they are taken as at most 16 times this one's.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double float_rounding(interval reward, double cutoff,
                                                            double reach) const {
    const double own =
        math::max(math::abs(reward.lower), math::abs(reward.upper)) + math::abs(reach);
    const double error = 0x1p-24 * math::min(16 * own, math::max(-range.lowest, range.highest));
    const double centre = reward.midpoint();
    const double of_scale =
        math::abs(scale.at(range.clamp(centre + error)) - scale.at(range.clamp(centre - error)));
    return 4 * error + math::abs(cutoff) * of_scale * range.span();
  }
};

}  // namespace detail

namespace calibrate {

/// [l − cutoff · ψ, u + cutoff · ψ] within the range, with ψ at the midpoint. A plain reward s is
/// the point [s, s]. A set `from_intervals` has ψ = 1 and may narrow them, as far as the midpoint
/// (Romano et al., arXiv 1905.03222). A query weighs `column::weight`, or 1. A rollout with a
/// `column::label` gets that point. Where scores tie at the cutoff, the bounds allow for inputs
/// that were rounded to float32; that is ours. It copies what it needs to the back end, so make a
/// new one after `reweigh`.
template <class Space>
class conformal : public with_table<detail::conformal_bounds, Space> {
 public:
  /// Copies the set's cutoffs to the back end. Throws `error` if it has too few scores for α.
  template <back_end Backend>
  conformal(Backend& on, const fit::calibration_set& set, const conformal_settings& settings = {})
      : conformal(on, large_enough(set, settings), set) {}

 private:
  /// A few scores of unequal weight can still give the usual query a cutoff.
  static conformal_cutoffs large_enough(const fit::calibration_set& set,
                                        const conformal_settings& settings) {
    conformal_cutoffs cutoffs(set, settings);
    const double level = (1 - settings.alpha) * (1 - detail::cutoff_rule::slack);
    const double needed = std::ceil(level / (1 - level));
    if (!settings.alpha.adapts && static_cast<double>(set.size()) < needed &&
        !math::is_finite(cutoffs(detail::quantile(set.weights(), 0.5)))) {
      throw_error("the calibration set has ", set.size(), " scores, but an alpha of ",
                  settings.alpha.value, " needs ", needed,
                  "; with fewer, every interval is the whole range");
    }
    return cutoffs;
  }

  template <class Backend>
  conformal(Backend& on, const conformal_cutoffs& cutoffs, const fit::calibration_set& set)
      : conformal::with_table(on, cutoffs.steps_,
                              {set.scale().range, set.scale(), cutoffs.rule_,
                               static_cast<double>(set.size()), cutoffs.effective_sample_size()}) {}
};

template <class Backend>
conformal(Backend&, const fit::calibration_set&, const conformal_settings& = {})
    -> conformal<typename Backend::space>;

}  // namespace calibrate
}  // namespace calibrant::inline CALIBRANT_RELEASE
