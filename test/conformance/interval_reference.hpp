// The interval methods and the metrics as their definitions. Nothing here uses the library.
#pragma once

#include "reference.hpp"

namespace conformance::reference {

struct bounds {
  numbers lower, upper;
};

numbers column_of(const rollouts& rows, double rollout::*member);

/// Labels replace both.
bounds with_labels(const rollouts& rows, bounds intervals);
bounds given_bounds(const rollouts& rows);
/// Calibrated on `labelled`, with ψ = max(0.05, √(v(1 − v))), and weights capped at `cap`.
bounds conformal(const rollouts& rows, const numbers& predictions, const rollouts& labelled,
                 double alpha, double cap);
double weight_quantile(const rollouts& labelled, double level);

numbers midpoints(const bounds& intervals);
numbers pairwise(const rollouts& rows, const bounds& intervals, double lambda, double power = 1);
numbers uarm(const rollouts& rows, const bounds& intervals, double z);

/// Over the rollouts that have a prediction and a label.
double auroc(const rollouts& rows);
double group_auroc(const rollouts& rows);

}  // namespace conformance::reference
