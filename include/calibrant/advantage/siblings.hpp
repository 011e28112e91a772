// Advantages for the nodes of a search tree, each against its siblings.
#pragma once

#include <calibrant/advantage/grpo.hpp>
#include <calibrant/detail/engine/forest.hpp>
#include <calibrant/detail/stages/policy_stage.hpp>
#include <calibrant/tree/backup.hpp>

namespace calibrant {
namespace advantage {

/// The settings of `siblings`.
struct sibling_settings {
  /// How an inner node gets its worth Q.
  tree::backup backup{};
  /// The share of its top-level ancestor's advantage that a node adds. This term is ours.
  double ancestor_weight = 0.2;
  /// Where the judged values lie.
  reward_range range{};
};

}  // namespace advantage

namespace detail {

template <class Estimator>
struct estimate_tree {
  Estimator estimator;
  advantage::sibling_settings settings;
  forest trees;
  const double* rewards;
  const double* values;
  /// By row: Q, and later the top-level ancestor's advantage.
  double* worth;
  double* members;
  double* advantages;
  double rounding;
  mean_terms ignored;
  lone_groups lone;
  check value_fits;
  check finite;

  CALIBRANT_HOST_DEVICE void operator()(index_t first) const {
    const index_t end = trees.table.group_end[first];
    lone.share.set(first, end == first + 1 ? 1 : 0, end > first);
    for (index_t position = end - 1; position >= first; --position) back_up(trees.order[position]);
    for (index_t position = first; position < end;) position = compare_siblings(position);
  }

 private:
  CALIBRANT_HOST_DEVICE void back_up(index_t row) const {
    if (settings.range.excludes(values[row])) value_fits.report(row);
    child_values children;
    const index_t eldest = trees.links[row].first_child;
    for (index_t child = eldest; child >= 0; child = trees.links[child].next_sibling)
      children.add(worth[child]);
    const bool scored = !math::is_missing(rewards[row]);
    worth[row] = eldest < 0 && scored ? rewards[row]
                                      : detail::back_up(settings.backup, values[row], children);
    ignored.set(row, eldest >= 0 ? 1 : 0, scored);
  }

  /// Takes the position of an eldest child, and returns the next such position.
  CALIBRANT_HOST_DEVICE index_t compare_siblings(index_t position) const {
    const index_t eldest = trees.order[position];
    index_t size = 0;
    index_t all = 0;
    for (index_t row = eldest; row >= 0; row = trees.links[row].next_sibling, ++all) {
      if (!math::is_missing(worth[row])) members[position + size++] = worth[row];
    }
    const reward_group compared = levelled(members + position, size, all - size, rounding);
    const index_t parent = trees.links[eldest].parent;
    for (index_t row = eldest; row >= 0; row = trees.links[row].next_sibling, ++position) {
      const bool valued = !math::is_missing(worth[row]);
      const double own =
          valued ? estimator.advantage(compared.flat() ? compared.highest() : worth[row], compared)
                 : 0;
      worth[row] = parent < 0 ? own : worth[parent];
      const double whole = parent < 0 ? own : own + settings.ancestor_weight * worth[row];
      if (!math::is_finite(whole + compared.statistics().squares)) finite.report(row);
      advantages[row] = valued ? whole : math::missing();
    }
    return position;
  }
};

}  // namespace detail

namespace advantage {

/// Each row is a node, with `column::parent` and a judged `column::value`; a group is one prompt's
/// trees. A leaf's worth Q is its reward, or else its value, and other nodes get theirs by
/// `tree::backup`. With S as the estimator's advantage of a node's Q among its siblings':
///   A = S + ancestor_weight · S_top
/// S_top is that of its top-level ancestor, and a top-level node gets S alone. Published (DC-Jev),
/// but for the second term.
template <class Estimator = grpo>
struct siblings {
  static_assert(detail::gives<Estimator, detail::member::advantage, double,
                              detail::list<double, reward_group>>,
                "calibrant: advantage::siblings needs an estimator that sees only its group's "
                "rewards, like grpo");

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

  static constexpr detail::stage_traits traits{
      detail::role::estimator,
      detail::signal_kind::rollouts,
      detail::signal_kind::rollouts,
      true,
      detail::also_takes::nothing,
      {.standardizes = detail::effects_of<Estimator>().standardizes, .nonlinear = true}};
  using reads = columns<column::parent, column::value>;
  using writes = detail::list<>;

  detail::by_rollout<double> run(auto& work, detail::by_rollout<double> rewards) const {
    const index_t rows = work.rollouts();
    const auto numbers = [&] { return work.template scratch<double>(rows); };
    double* const advantages = numbers();
    work.for_each(rows,
                  detail::estimate_tree<Estimator>{
                      estimator, settings, detail::order_forest(work), rewards.values,
                      detail::rollout_column<detail::name_of<column::value>>(work), numbers(),
                      numbers(), advantages, math::max(work.rounding, work.rounding_of(reads{})),
                      work.add_mean("rewards_off_leaves", rows), detail::lone_groups::declare(work),
                      work.add_check({"value", detail::outside_range}),
                      work.add_check({"the node's advantage", "is not finite"})});
    require_comparisons(work, rewards.values, advantages);
    return {advantages};
  }
};

template <class Estimator>
siblings(Estimator, sibling_settings = {}) -> siblings<Estimator>;

}  // namespace advantage
}  // namespace calibrant
