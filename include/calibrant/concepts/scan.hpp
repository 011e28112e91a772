// Estimators that carry a value along each row, from its last token to its first. The carry starts
// as
//   double after_row(row columns..., notes...)     with `row_reads` and `row_reports`, or else 0
// A masked token hands it on unchanged, and one that is `column::terminated` or `truncated` takes
// 0. A missing token reward arrives as 0. A `note::output` is the advantage plus what is left in
// it. Law: a step depends on its token alone. Rows are cut, and their steps are taken in any order.
// With `std::optional<Scan> output_scan() const`, that scan, if there is one, writes the outputs.
#pragma once

#include <calibrant/concepts/policy.hpp>

namespace calibrant {

/// The token's advantage is add + keep · carry, and that is the next carry. `keep` is from 0 to 1.
struct scan_step {
  double add;
  double keep;
};

/// For a policy with one `double scan_discount()` from 0 to 1, which is faster. The token's
/// advantage is value + carry, and the next carry is add + discount · carry.
struct discounted_step {
  double value;
  double add;
};

/// The same, where the discount is the token's own: the next carry is add + keep · carry.
struct varying_step {
  double value;
  double add;
  double keep;
};

/// The same, where the token's advantage is value + share · carry. `keep` may then be above 1.
struct shared_step {
  double value;
  double share;
  double add;
  double keep;
};

namespace detail {
template <class Policy>
using step_of = result_of<member::scan_back, Policy, float, list<float>>;
}  // namespace detail

/// `scan_step scan_back(Real reward, Real... columns)`, or the same with another kind of step.
template <class Policy>
concept backward_scan = std::is_trivially_copyable_v<Policy> && detail::contains<
    detail::step_of<Policy>,
    std::conditional_t<detail::gives<Policy, detail::member::scan_discount, double>,
                       detail::list<discounted_step>,
                       detail::list<scan_step, varying_step, shared_step>>>;

}  // namespace calibrant
