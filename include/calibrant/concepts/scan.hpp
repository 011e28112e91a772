// Estimators that carry a value along each row, from its last token to its first. The carry starts
// as
//   double after_row(row columns..., notes...)     with `row_reads` and `row_reports`, or else 0
// A masked token hands it on unchanged, and one that is `column::terminated` or `truncated` takes
// 0. A row with a missing token reward, or a missing start, is missing, and gets the advantage 0. A
// `note::output` is the advantage plus what is left in it.
// Law: a step depends on its token alone. Rows are cut, and their steps are taken in any order.
// With `std::optional<Scan> output_scan() const`, that scan, if there is one, writes the outputs.
#pragma once

#include <calibrant/concepts/policy.hpp>

namespace calibrant {

/// One step of a `backward_scan`. The token's advantage is also the next carry.
///   A = add + keep · carry
struct scan_step {
  /// The token's own part.
  double add;
  /// The share of the carry that it keeps, from 0 to 1.
  double keep;
};

/// The step of a scan with one `double scan_discount()` from 0 to 1, which is faster.
struct discounted_step {
  /// The token's advantage is value + carry.
  double value;
  /// The next carry is add + discount · carry.
  double add;
};

/// A `discounted_step` whose discount is the token's own.
struct varying_step {
  /// The token's advantage is value + carry.
  double value;
  /// The next carry is add + keep · carry.
  double add;
  /// The discount, from 0 to 1.
  double keep;
};

/// A `varying_step` whose token takes only a share of the carry.
struct shared_step {
  /// The token's advantage is value + share · carry.
  double value;
  /// That share.
  double share;
  /// The next carry is add + keep · carry.
  double add;
  /// The discount, which may be above 1.
  double keep;
};

namespace detail {
template <class Policy>
using step_of = result_of<member::scan_back, Policy, float, list<float>>;
}  // namespace detail

/// An estimator that carries a value back along each row, as concepts/scan.hpp says. It has
///   scan_step scan_back(Real reward, Real... columns)
/// or the same with another kind of step.
template <class Policy>
concept backward_scan = std::is_trivially_copyable_v<Policy> && detail::contains<
    detail::step_of<Policy>,
    std::conditional_t<detail::gives<Policy, detail::member::scan_discount, double>,
                       detail::list<discounted_step>,
                       detail::list<scan_step, varying_step, shared_step>>>;

}  // namespace calibrant
