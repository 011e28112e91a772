// Estimators that carry a value along each row, from its last token to its first. The carry starts
// as
//   double after_row(row columns..., notes...)     with `row_reads` and `row_reports`, or else 0
// A masked token hands it on unchanged, and one that is `column::terminated` or `truncated` takes
// 0. A row with a missing token reward, or a missing start, is missing, and gets the advantage 0. A
// `note::output` is the advantage plus the value that the policy stores in that note.
// With `static constexpr bool bootstraps = true` and a member `gamma`, the carry is γ times the
// critic's value wherever an episode is cut short. That is `column::next_values` at a truncated
// token. After the row it is `column::bootstrap_value` or the last `next_values`, which must agree.
// Law: a step depends on its token alone. Rows are cut, and their steps are taken in any order.
// With `std::optional<Scan> output_scan() const`, that scan, if there is one, writes the outputs.
#pragma once

#include <calibrant/concepts/token_map.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// An estimator that carries a value back along each row, as concepts/scan.hpp says. It has
///   scan_step scan_back(Real reward, Real... columns)
/// or the same with another kind of step.
template <class Policy>
concept backward_scan = detail::has_form<Policy, detail::member::scan_back>;

}  // namespace calibrant::inline CALIBRANT_RELEASE
