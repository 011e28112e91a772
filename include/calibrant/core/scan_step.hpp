// What a token of a `backward_scan` does to the carry that comes from the tokens after it.
#pragma once

#include <calibrant/config.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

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

}  // namespace calibrant::inline CALIBRANT_RELEASE
