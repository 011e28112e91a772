// A cheap stand-in for a judge, fitted on the windows that it has judged (DC-Jev). Needs Eigen.
#pragma once

#include <calibrant/fit/regression.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::fit {

/// Each verdict weighs as much as the judge's confidence in it, and a missing one nothing.
template <class States, class Verdicts, class Confidences, class Regression = logistic>
linear_model distil(const States& states, const Verdicts& verdicts, const Confidences& confidences,
                    const Regression& regression = {}) {
  std::vector<double> weights =
      detail::read_numbers("confidence", confidences, accepts::probability_or_missing);
  for (double& weight : weights) weight = math::is_missing(weight) ? 0 : weight;
  return regression(states, verdicts, weights);
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::fit
