#include "range_calibration.hpp"

#include <cmath>
#include <initializer_list>
#include <utility>

#include <calibrant/fit/range_judge.hpp>

namespace advantages {
namespace {

using namespace calibrant;

fit::score_scale scale_of(const job& work) {
  return {range_of(work), work.choice<fit::normalizer>("normalizer")};
}

/// A saved fit cannot follow a new setting, so one that is asked for must be the fit's own.
void check_unchanged(const job& work,
                     std::initializer_list<std::pair<const char*, double>> fitted) {
  for (const auto& [name, value] : fitted) {
    if (!work.assigned.contains(name) || work.settings.at(name) == value) continue;
    refuse("--set ", name, ": ", work.path("--state"), " was fitted with ", name, "=",
           work.chosen.find(name)->spelled(value), "; give --calibration to fit anew");
  }
}

void check_unchanged(const job& work, const fit::score_scale& scale) {
  check_unchanged(work, {{"lowest", scale.range.lowest},
                         {"highest", scale.range.highest},
                         {"normalizer", static_cast<int>(scale.normalizer)}});
}

fit::calibration_set fit_set(const job& work, const rollout_file& lines) {
  const std::vector<double> predictions = lines.numbers_unless("prediction", {});
  const std::vector<double> rewards = lines.numbers_or_missing("reward");
  return located(lines, [&] {
    fit::calibration_set set(predictions, rewards, scale_of(work));
    set.reweigh(lines.numbers_or("weight", 1));
    return set;
  });
}

calibrated_predictions from_predictions(const job& work, fit::calibration_set set) {
  if (!work.path("--target").empty()) {
    refuse("--target is for lines with a state; with predictions, give each line its weight");
  }
  check_unchanged(work, set.scale());
  const std::vector<double> predictions = work.file.numbers_unless("prediction", "reward");
  std::vector<double> weights = work.file.numbers_or("weight", 1);
  for (std::size_t row = 0; row < weights.size(); ++row) {
    if (std::isnan(predictions[row]) && std::isnan(weights[row])) weights[row] = 1;
  }
  const double cap = work.assigned.contains("cap_quantile") ? work.settings.at("cap_quantile") : 0;
  std::string state = save(set);
  return {std::move(set),
          predictions,
          weights,
          cap,
          std::move(state),
          {},
          work.unused({"scorer", "ratio", "penalty", "seed"}, {"lower", "upper", "state"},
                      "where predictions are calibrated")};
}

fit::range_judge fit_judge(const job& work, const rollout_file& all) {
  const fit::range_judge_settings settings{
      .scale = scale_of(work),
      .scorer = work.choice<fit::scorer_method>("scorer"),
      .ratio = work.choice<fit::ratio_method>("ratio"),
      .penalty = work.settings.at("penalty"),
      .seed = static_cast<std::uint64_t>(work.whole_number("seed"))};
  const std::vector<std::size_t> rows = all.rows_with("state", {});
  if (rows.empty()) refuse("the calibration set is empty: every state is null");
  const rollout_file lines = all.select(rows);
  const std::vector<double> rewards = lines.numbers_or_missing("reward");
  return located(
      lines, [&] { return fit::range_judge(lines.groups(), lines.states(), rewards, settings); });
}

calibrated_predictions from_states(const job& work, fit::range_judge judge) {
  const fit::range_judge_settings& fitted = judge.settings();
  check_unchanged(work, fitted.scale);
  check_unchanged(work, {{"scorer", static_cast<int>(fitted.scorer)},
                         {"ratio", static_cast<int>(fitted.ratio)},
                         {"penalty", fitted.penalty},
                         {"seed", static_cast<double>(fitted.seed)}});

  const std::vector<std::size_t> rows = work.file.rows_with("state", "reward");
  const rollout_file judged = work.file.select(rows);
  std::vector<std::string> notes;
  if (const std::string path = work.path("--target"); !path.empty()) {
    const rollout_file all = work.open(path);
    const rollout_file target = all.select(all.rows_with("state", {}));
    located(target, [&] { judge.refresh(target.states()); });
  } else if (!rows.empty()) {
    located(judged, [&] { judge.refresh(judged.states()); });
    notes.emplace_back("without --target, the density ratio comes from the file's own states");
  }

  std::vector<double> predictions(work.file.size(), std::nan(""));
  std::vector<double> weights(work.file.size(), 1);
  located(judged, [&] {
    const auto states = judged.states();
    const std::vector<double> scored = judge.predictions(states);
    const std::vector<double> weighed = judge.weights(states);
    for (std::size_t k = 0; k < rows.size(); ++k) {
      predictions[rows[k]] = scored[k];
      weights[rows[k]] = weighed[k];
    }
  });
  return {judge.calibration(),
          predictions,
          weights,
          work.settings.at("cap_quantile"),
          save(judge),
          notes,
          work.unused({}, {"lower", "upper", "prediction", "weight"}, "where states are scored")};
}

bool uses_states(const rollout_file& file, const rollout_file& calibration) {
  const bool states = calibration.has("state");
  if (states != calibration.has("prediction")) return states;
  if (!states) refuse("the --calibration lines need a prediction or a state, and have neither");
  if (file.has("state") != file.has("prediction")) return file.has("state");
  refuse("the --calibration lines have both a prediction and a state; keep the one to be used");
}

}  // namespace

reward_range range_of(const job& work) {
  return {work.settings.at("lowest"), work.settings.at("highest")};
}

std::optional<calibrated_predictions> calibrate_predictions(const job& work,
                                                            const saved_state& saved) {
  if (work.path("--calibration").empty()) {
    if (!saved.exists()) return {};
    if (saved.kind() == "calibration_set")
      return from_predictions(work, saved.as<fit::calibration_set>());
    return from_states(work, saved.as<fit::range_judge>());
  }
  // A new fit replaces a saved one, but never a file that holds something else.
  const rollout_file lines = work.open(work.path("--calibration"));
  if (uses_states(work.file, lines)) {
    if (saved.exists()) static_cast<void>(saved.as<fit::range_judge>());
    return from_states(work, fit_judge(work, lines));
  }
  if (saved.exists()) static_cast<void>(saved.as<fit::calibration_set>());
  return from_predictions(work, fit_set(work, lines));
}

}  // namespace advantages
