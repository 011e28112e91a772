#include <cmath>

#include <calibrant/backend/cpu.hpp>
#include <calibrant/recipes/range_grpo.hpp>

#include "input_error.hpp"
#include "range_calibration.hpp"
#include "recipe.hpp"

namespace advantages {
namespace {

using namespace calibrant;

template <class Pipeline, class... Columns>
answer estimate(backend::cpu& on, const rollout_file& file, const Pipeline& stages,
                const Columns&... judged) {
  const group_index groups(on, file.paired_groups());
  const std::vector<double> labels = file.numbers_or("reward", std::nan(""));
  std::vector<double> lower(file.size());
  std::vector<double> upper(file.size());
  std::vector<double> advantages(file.size());
  const diagnostics stats = stages(on, batch(groups, column::label = labels, judged...), advantages,
                                   output::lower = lower, output::upper = upper)
                                .get();
  return {{{"lower", lower}, {"upper", upper}, {"advantage", advantages}}, stats};
}

answer from_bounds(backend::cpu& on, const job& work) {
  const rollout_file& file = work.file;
  if (!work.path("--state").empty()) {
    refuse("--state ", work.path("--state"), " does not exist yet; give --calibration to fit it");
  }
  if (!work.path("--target").empty()) refuse("--target needs --calibration");
  if (!file.has("lower") && !file.has("upper") && (file.has("prediction") || file.has("state"))) {
    refuse("lines with a prediction or a state need --calibration, or a --state that was fitted");
  }
  const std::vector<double> lower = file.numbers_unless("lower", "reward");
  const std::vector<double> upper = file.numbers_unless("upper", "reward");
  const advantage::inverse_width weight{work.settings.at("reference_width")};
  answer computed = estimate(
      on, file, pipeline(reward::judge_interval{range_of(work)}, advantage::pairwise{weight}),
      column::lower = lower, column::upper = upper);
  computed.warn(
      work.unused({"alpha", "normalizer", "cap_quantile", "scorer", "ratio", "penalty", "seed"},
                  {"prediction", "weight", "state"}, "where the bounds are given"));
  return computed;
}

answer compute_range(const job& work) {
  const double alpha = work.settings.at("alpha");
  calibrate::conformal_settings{.alpha = alpha}.validate();
  backend::cpu on;
  const auto fitted = calibrate_predictions(work);
  if (!fitted) return from_bounds(on, work);

  const auto range_grpo = recipes::range_grpo(
      on, fitted->set, {alpha, fitted->cap_quantile, work.settings.at("reference_width")});
  answer computed = estimate(on, work.file, range_grpo, column::prediction = fitted->predictions,
                             column::weight = fitted->weights);
  computed.state = fitted->state;
  computed.notes = fitted->notes;
  computed.warn(fitted->warnings);
  if (computed.stats["infinite_cutoffs"] > 0) {
    computed.notes.push_back(join(
        "too little calibration data, so some intervals are the whole range: at these weights, "
        "alpha=",
        alpha, " needs ", computed.stats["calibration_needed"],
        " calibration rollouts, and there are ", computed.stats["calibration_size"]));
  }
  return computed;
}

}  // namespace

recipe range_recipe() {
  const recipes::range_grpo_settings defaults;
  return {"range",
          "Range-GRPO: reward intervals, compared in pairs",
          "one of: lower and upper;\n"
          "           prediction and optional weight, with --calibration lines that add reward;\n"
          "           the list state, with --calibration lines that add group and reward.\n"
          "           A line with a reward gets that point as its interval",
          "lower, upper, advantage",
          {{"alpha", defaults.alpha, "the share of rewards that may lie outside their intervals"},
           {"reference_width", defaults.reference_width,
            "the summed width at which a pair counts half"},
           {"lowest", 0, "the least possible reward"},
           {"highest", 1, "the greatest possible reward"},
           {"normalizer",
            0,
            "or none, which does not narrow intervals near the range's ends",
            {"binomial", "none"}},
           {"cap_quantile", defaults.cap_quantile,
            "caps estimated weights, and given ones only if set; 0 for no cap"},
           {"scorer", 0, "or ridge: the regression that scores states", {"logistic", "ridge"}},
           {"ratio", 0, "or counts: how the density ratio is estimated", {"logistic", "counts"}},
           {"penalty", 1, "of both regressions"},
           {"seed", 0, "of the split by group"}},
          compute_range,
          {"--calibration", "--target", "--state"},
          {"label"}};
}

}  // namespace advantages
