#include "intervals.hpp"

#include <calibrant/recipes/range_grpo.hpp>

namespace studies {

using namespace calibrant;

table interval_table(const std::string& title) {
  return {title, {"Coverage", "Width", "Effective size", "Capped", "Infinite", "Expected"}};
}

numbers measure_intervals(const fit::calibration_set& set, const numbers& predictions,
                          numbers weights, const numbers& rewards, double cap_quantile) {
  weights.resize(predictions.size(), 1);
  const pipeline intervals(reward::prediction{},
                           calibrate::conformal(on(), set, {.cap_quantile = cap_quantile}));
  const batch data(column::prediction = predictions, column::weight = weights,
                   column::label = rewards);
  numbers midpoints(predictions.size());
  const diagnostics stats = intervals(on(), data, midpoints).get();
  return {stats["coverage"],       stats["interval_width"],   stats["effective_sample_size"],
          stats["capped_weights"], stats["infinite_cutoffs"], stats["expected_coverage"]};
}

}  // namespace studies
