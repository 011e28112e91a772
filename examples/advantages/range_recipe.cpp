#include <cmath>

#include <calibrant/backend/cpu.hpp>
#include <calibrant/calibrate/adaptive_level.hpp>
#include <calibrant/recipes/range_grpo.hpp>

#include "index_groups.hpp"
#include "input_error.hpp"
#include "range_calibration.hpp"
#include "recipe.hpp"

namespace advantages {
namespace {

using namespace calibrant;

template <class Pipeline, class... Columns>
answer estimate(backend::cpu& on, const rollout_file& file, const Pipeline& stages,
                const Columns&... judged) {
  const auto groups = index_groups(on, file, file.paired_groups());
  const std::vector<double> labels = file.numbers_or("reward", std::nan(""));
  std::vector<double> lower(file.size());
  std::vector<double> upper(file.size());
  std::vector<double> advantages(file.size());
  const diagnostics stats = stages(on, batch(groups, column::label = labels, judged...), advantages,
                                   output::lower = lower, output::upper = upper)
                                .get();
  answer computed{{{"lower", lower}, {"upper", upper}, {"advantage", advantages}}, stats};
  const double size = stats["unlabelled_advantage"] / stats["labelled_advantage"];
  if (stats.at("unlabelled_advantage").count > 0 && size < 0.1) {
    computed.notes.push_back(
        join("the intervals are too wide to teach much: unlabelled rollouts get "
             "advantages ",
             std::round(1000 * size) / 10, "% the size of labelled ones"));
  }
  return computed;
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
  computed.warn(work.unused(
      {"alpha", "adapt", "normalizer", "cap_quantile", "scorer", "ratio", "penalty", "seed"},
      {"prediction", "weight", "state"}, "where the bounds are given"));
  return computed;
}

/// A saved level goes on until `adapt` is set to 0, and starts afresh at another alpha or rate.
std::optional<calibrate::adaptive_level> level_for(const job& work, saved_state& saved) {
  const auto earlier = saved.take_last<calibrate::adaptive_level>();
  const bool goes_on = earlier && !work.assigned.contains("adapt");
  const double rate = goes_on ? earlier->rate() : work.settings.at("adapt");
  if (rate == 0) return {};
  if (work.path("--state").empty()) refuse("--set adapt needs --state, to carry the level");
  const double alpha = work.settings.at("alpha");
  if (earlier && earlier->rate() == rate && earlier->target() == alpha) return earlier;
  return calibrate::adaptive_level(alpha, rate);
}

answer compute_range(const job& work) {
  calibrate::conformal_settings{.alpha = work.settings.at("alpha")}.validate();
  backend::cpu on;
  saved_state saved(work.path("--state"));
  auto level = level_for(work, saved);
  const double alpha = level ? level->alpha() : work.settings.at("alpha");
  const auto fitted = calibrate_predictions(work, saved);
  if (!fitted) return from_bounds(on, work);

  const auto range_grpo = recipes::range_grpo(
      on, fitted->set, {alpha, fitted->cap_quantile, work.settings.at("reference_width")});
  answer computed = estimate(on, work.file, range_grpo, column::prediction = fitted->predictions,
                             column::weight = fitted->weights);
  computed.state = fitted->state;
  computed.notes.insert(computed.notes.end(), fitted->notes.begin(), fitted->notes.end());
  computed.warn(fitted->warnings);
  if (level) {
    level->record(computed.stats);
    computed.state += save(*level);
    computed.notes.push_back(join("alpha was ", alpha, " and is now ", level->alpha(),
                                  "; the labels' coverage so far is ", level->coverage()));
  } else if (computed.stats["infinite_cutoffs"] > 0) {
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
  return {
      "range",
      "Range-GRPO: reward intervals, compared in pairs",
      "one of: `lower` and `upper`;\n"
      "           `prediction` and optional `weight`, with --calibration lines that add reward;\n"
      "           the list `state`, with --calibration lines that add group and reward.\n"
      "           A line with a `reward` gets that point as its interval",
      "lower, upper, advantage",
      {{"alpha", defaults.alpha, "the share of rewards that may lie outside their intervals"},
       {"adapt", 0, "how far each label corrects alpha for the next call with --state; try 0.02"},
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
