// What the coverage studies measure of a set of conformal intervals.
#pragma once

#include <calibrant/fit/calibration_set.hpp>

#include "study.hpp"

namespace studies {

/// A table for the values of `measure_intervals`.
table interval_table(const std::string& title);

/// At α = 0.1. Empty weights are all 1.
numbers measure_intervals(const calibrant::fit::calibration_set& set, const numbers& predictions,
                          numbers weights, const numbers& rewards, double cap_quantile = 0);

}  // namespace studies
