// A node's worth, from its own judged value and its children's worth. Published (DC-Jev).
#pragma once

#include <calibrant/core/domain.hpp>
#include <calibrant/core/moments.hpp>

namespace calibrant {
namespace detail {

/// Of the children that have a Q.
struct child_values {
  double count = 0;
  double sum = 0;
  double best = 0;

  CALIBRANT_HOST_DEVICE void add(double q) {
    if (math::is_missing(q)) return;
    best = count == 0 ? q : math::max(best, q);
    sum += q;
    ++count;
  }
};

}  // namespace detail

namespace tree {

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
};

}  // namespace tree

namespace detail {

/// Where one side is missing, the other is Q.
CALIBRANT_HOST_DEVICE inline double back_up(const tree::backup& rule, double value,
                                            const child_values& children) {
  if (children.count == 0) return value;
  const double below = rule.use_mean ? children.sum / children.count : children.best;
  return math::is_missing(value) ? below : below + rule.own_share * (value - below);
}

}  // namespace detail
}  // namespace calibrant
