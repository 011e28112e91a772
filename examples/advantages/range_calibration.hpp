// What the range recipe fits from --calibration, or takes from --state.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <calibrant/fit/calibration_set.hpp>

#include "recipe.hpp"
#include "state_file.hpp"

namespace advantages {

/// A calibration set, and a prediction and weight for each line of the job's file.
struct calibrated_predictions {
  calibrant::fit::calibration_set set;
  std::vector<double> predictions;
  std::vector<double> weights;
  double cap_quantile;
  std::string state;
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
};

calibrant::reward_range range_of(const job& work);

/// Empty if the job has neither a calibration file nor a saved state.
std::optional<calibrated_predictions> calibrate_predictions(const job& work,
                                                            const saved_state& saved);

}  // namespace advantages
