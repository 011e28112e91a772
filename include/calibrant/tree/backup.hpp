// A node's worth, from its own judged value and its children's worth. Published (DC-Jev).
#pragma once

#include <calibrant/core/domain.hpp>
#include <calibrant/core/moments.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::tree {

/// The worth Q of a node's children, as far as they have one.
struct child_values {
  /// How many have one.
  double count = 0;
  /// The sum of those.
  double sum = 0;
  /// The best of them.
  double best = 0;

  /// Adds a child's Q, unless that is missing.
  CALIBRANT_HOST_DEVICE void add(double q) {
    if (math::is_missing(q)) return;
    best = count == 0 ? q : math::max(best, q);
    sum += q;
    ++count;
  }
};

/// With the node's judged value V:
///   Q = own_share · V + (1 − own_share) · the best of its children's Q
struct backup {
  /// The weight of the node's own value.
  double own_share = 0.25;
  /// Takes the children's mean in place of their best.
  bool use_mean = false;

  void validate() const {
    check_setting("backup::own_share", own_share, accepts::probability);
    check_setting("backup::use_mean", use_mean ? 1 : 0, accepts::flag);
  }

  /// The node's Q. Where its value or its children's worth is missing, the other is Q.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double worth(double value,
                                                   const child_values& children) const {
    if (children.count == 0) return value;
    const double below = use_mean ? children.sum / children.count : children.best;
    return math::is_missing(value) ? below : below + own_share * (value - below);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::tree
