// The joins and combinators as plain loops. Nothing here uses the library.
#pragma once

#include "interval_reference.hpp"

namespace conformance::reference {

/// The rollouts that calibration sets are made from.
const rollouts& calibration_rows();

/// `formula(i)` for each rollout's number.
numbers each_row(const rollouts& rows, const std::function<double(std::size_t)>& formula);
/// `formula(i, t)` at unmasked tokens, and 0 elsewhere.
table each_place(const rollouts& rows,
                 const std::function<double(std::size_t, std::size_t)>& formula);

/// Of the unmasked values that are not missing, and missing if there are none.
/// Missing where any value is, unless it `skips` those.
numbers row_sums(const rollouts& rows, const table& values,
                 rollout::list rollout::*mask = &rollout::mask, bool skips = false);
numbers row_means(const rollouts& rows, const table& values,
                  rollout::list rollout::*mask = &rollout::mask);
/// Each reward at its row's last unmasked token.
table paid(const rollouts& rows, const numbers& rewards);
/// 0 in the rows whose mark is missing.
table only_rows(const rollouts& rows, const table& values, const numbers& marks);
table returns_of(const rollouts& rows, const numbers& rewards, double gamma);

/// For each rollout, how well `signal` ranks its group as `verdicts` does.
numbers agreement(const rollouts& rows, const numbers& signal, const numbers& verdicts);
/// Expertise times that agreement with the verifier.
numbers trust(const rollouts& rows, const numbers& signal);
numbers trusted(const rollouts& rows, const numbers& rewards);
/// Without labels, on the range from 0 to 1.
bounds trusted(const rollouts& rows, const bounds& intervals);

bounds judged_bounds(const rollouts& rows);
bounds points(const numbers& values);
/// Conformal on the predictions, and on the judge's intervals, of `calibration_rows`. With labels.
bounds around(const rollouts& rows, const numbers& rewards, double alpha);
bounds widened(const rollouts& rows, const bounds& intervals, double alpha);

}  // namespace conformance::reference
