// Advantages for the nodes of a search tree, each against its siblings.
#pragma once

#include <calibrant/advantage/grpo.hpp>
#include <calibrant/concepts/span_map.hpp>
#include <calibrant/tree/backup.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

/// The settings of `siblings`.
struct sibling_settings {
  /// How an inner node gets its worth Q.
  tree::backup backup{};
  /// The share of its top-level ancestor's advantage that a node adds. This term is ours.
  double ancestor_weight = 0.2;
  /// Where the judged values lie.
  reward_range range{};
};

/// Each row is a node, with `column::parent` and a judged `column::value`; a group is one prompt's
/// trees. A leaf's worth Q is its reward, or else its value, and other nodes get theirs by
/// `tree::backup`. With S as the estimator's advantage of a node's Q among its siblings':
///   A = S + ancestor_weight · S_top
/// S_top is that of its top-level ancestor, and a top-level node gets S alone. Published (DC-Jev),
/// but for the second term.
template <class Estimator = grpo>
struct siblings {
  static_assert(
      requires(const Estimator given, reward_group all) {
        { given.advantage(0.0, all) } -> std::convertible_to<double>;
      },
      "calibrant: advantage::siblings needs an estimator that sees only its group's "
      "rewards, like grpo");

  /// What it keeps of each node while it works.
  struct node {
    /// Its first child's place, or -1.
    index_t first_child;
    /// The place of its parent's next child, or -1.
    index_t next_sibling;
    /// Q, and once the node has been compared, the S of its top-level ancestor.
    double worth;
  };

  using role = as_estimator<per_rollout>;
  using reads = columns<column::place<column::parent>, column::value>;
  using scratch = temporaries<node, index_t, reward_list>;
  using reports =
      notes<note::mean<"rewards_off_leaves">, note::refusal<"parent", "is part of a cycle">,
            note::refusal<"value", "is outside the reward range, which is 0 to 1 unless it is set">,
            note::refusal<"the node's advantage", "is not finite">>;
  static constexpr bool sees_missing = true;
  static constexpr bool fills_missing = true;
  static constexpr bool nonlinear = true;
  static constexpr bool standardizes = requires { requires Estimator::standardizes; };

  /// Compares siblings. Any estimator that sees only its group's rewards will do.
  Estimator estimator{};
  /// Its settings.
  sibling_settings settings{};

  void validate() const {
    validate_inner(estimator);
    settings.backup.validate();
    settings.range.validate();
    check_setting("sibling_settings::ancestor_weight", settings.ancestor_weight,
                  accepts::non_negative);
  }

  CALIBRANT_HOST_DEVICE void map_group(span_of<const double> rewards, span_of<double> advantages,
                                       span_of<const index_t> parents, span_of<const double> values,
                                       span_of<node> nodes, span_of<index_t> order,
                                       reward_list compared, span_of<double> off_leaf,
                                       span_of<bool> on_cycle, span_of<bool> outside,
                                       span_of<bool> not_finite) const {
    if (!order_breadth_first(parents, nodes, order, on_cycle)) return;

    for (index_t k = order.size() - 1; k >= 0; --k) {
      const index_t i = order[k];
      tree::child_values children;
      for (index_t child = nodes[i].first_child; child >= 0; child = nodes[child].next_sibling)
        children.add(nodes[child].worth);
      const bool is_leaf = nodes[i].first_child < 0;
      const bool scored = !math::is_missing(rewards[i]);
      nodes[i].worth = is_leaf && scored ? rewards[i] : settings.backup.worth(values[i], children);
      if (scored) off_leaf[i] = is_leaf ? 0 : 1;
      outside[i] = settings.range.excludes(values[i]);
    }

    for (index_t k = 0; k < order.size();) {
      const index_t eldest = order[k];
      for (index_t i = eldest; i >= 0; i = nodes[i].next_sibling) compared.add(nodes[i].worth);
      const reward_group all = compared.take();
      for (index_t i = eldest; i >= 0; i = nodes[i].next_sibling, ++k) {
        const bool valued = !math::is_missing(nodes[i].worth);
        const double own =
            valued ? estimator.advantage(all.flat() ? all.highest() : nodes[i].worth, all) : 0;
        nodes[i].worth = parents[i] < 0 ? own : nodes[parents[i]].worth;
        const double whole = parents[i] < 0 ? own : own + settings.ancestor_weight * nodes[i].worth;
        not_finite[i] = !math::is_finite(whole + all.statistics().squares);
        advantages[i] = valued ? whole : math::missing();
      }
    }
  }

 private:
  /// Links the nodes, and orders them with parents before children and siblings side by side.
  /// Returns false, and marks a cycle, if some cannot be reached from the top.
  CALIBRANT_HOST_DEVICE static bool order_breadth_first(span_of<const index_t> parents,
                                                        span_of<node> nodes, span_of<index_t> order,
                                                        span_of<bool> on_cycle) {
    for (node& each : nodes) each.first_child = -1;
    index_t top = -1;
    for (index_t i = nodes.size() - 1; i >= 0; --i) {
      index_t& eldest = parents[i] < 0 ? top : nodes[parents[i]].first_child;
      nodes[i].next_sibling = eldest;
      eldest = i;
    }
    index_t placed = 0;
    for (index_t k = -1; k < placed; ++k) {
      for (index_t i = k < 0 ? top : nodes[order[k]].first_child; i >= 0; i = nodes[i].next_sibling)
        order[placed++] = i;
    }
    if (placed == nodes.size()) return true;

    // From a node that was not reached, as many steps up as there are such nodes end on a cycle.
    for (node& each : nodes) each.worth = 0;
    for (index_t k = 0; k < placed; ++k) nodes[order[k]].worth = 1;
    index_t i = 0;
    while (nodes[i].worth != 0) ++i;
    for (index_t step = placed; step < nodes.size(); ++step) i = parents[i];
    for (; !on_cycle[i]; i = parents[i]) on_cycle[i] = true;
    return false;
  }
};

template <class Estimator>
siblings(Estimator, sibling_settings = {}) -> siblings<Estimator>;

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
