// Says which nodes of one prompt's tree to expand. The caller generates the text, and keeps its own
// cache. Published (DC-Jev).
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <vector>

#include <calibrant/core/interval.hpp>
#include <calibrant/judge/gate.hpp>
#include <calibrant/tree/backup.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::tree {

/// What the judge says of a new node. All but the value are probabilities.
struct verdict {
  /// How good the node looks.
  double value = 0;
  /// Whether its text is free of error.
  double sound = 1;
  /// The quality of its step.
  double step_score = 1;
  /// How sure the judge is. A search explores where it is not.
  double confidence = 0;
  /// How likely the node is beforehand.
  double prior = 1;
};

/// The prompt, which is the parent of the top-level nodes.
inline constexpr index_t top = -1;

/// The settings of `search`.
struct search_settings {
  /// Turns a verdict's `sound` and `step_score` into the node's gate.
  judge::gate gate{.scale = 0.45, .floor = 0.02};
  /// A new node is pruned if its gate is below this.
  double prune_below = 0.3;
  /// Unless this is 0, so many of the best nodes of each expansion are kept instead.
  std::size_t keep_best = 0;
  /// The weight of the judge's uncertainty in `select`.
  double exploration = 1.25;
  /// How often one node may be expanded.
  index_t expansions = 1;
  /// How an inner node gets its worth Q.
  tree::backup backup{};
};

/// Nodes are numbered from 0 as they are added. A visit is an expansion of a node or of any below
/// it.
class search {
 public:
  /// Throws `error` if a setting is out of range.
  explicit search(const search_settings& settings = {}) : settings_(settings) {
    settings.gate.validate();
    settings.backup.validate();
    check_setting("search_settings::prune_below", settings.prune_below, accepts::probability);
    check_setting("search_settings::exploration", settings.exploration, accepts::non_negative);
    check_setting("search_settings::expansions", static_cast<double>(settings.expansions),
                  accepts::positive);
  }

  /// Adds children to a node and prunes them. Returns the number of the first.
  index_t expand(index_t parent, const std::vector<verdict>& children) {
    if (parent != top && !is_open(at(parent))) {
      detail::fail("node ", parent,
                   " cannot be expanded: it is pruned, finished or fully expanded");
    }
    const std::vector<bool> kept = survivors(children);
    ++(parent == top ? top_expansions_ : nodes_[at(parent)].expansions);
    for (std::size_t k = 0; k < children.size(); ++k) {
      nodes_.push_back(
          {children[k].prior * std::sqrt(1 - children[k].confidence), 0, !kept[k], false});
      parents_.push_back(parent);
      values_.push_back(children[k].value);
      rewards_.push_back(math::missing());
    }
    return static_cast<index_t>(nodes_.size() - children.size());
  }

  /// Ends a rollout at this leaf. The reward may be missing.
  void finish(index_t node, double reward) {
    if (nodes_[at(node)].expansions > 0)
      detail::fail("node ", node, " cannot finish: it has been expanded");
    if (!math::is_missing(reward)) check_setting("the reward", reward, accepts::finite);
    nodes_[at(node)].finished = true;
    rewards_[at(node)] = reward;
  }

  /// Up to `count` open nodes, best first by this score, where N counts visits:
  ///   U = Q + exploration · prior · √(1 − confidence) · √(N_parent) / (1 + N)
  /// It takes time linear in the nodes, and returns none once the search is over.
  [[nodiscard]] std::vector<index_t> select(std::size_t count = 1) const {
    // Entry 0 is the top's, and entry k + 1 node k's.
    std::vector<child_values> below(nodes_.size() + 1);
    std::vector<double> visits(nodes_.size() + 1);
    std::vector<double> scores(nodes_.size());
    visits[0] = static_cast<double>(top_expansions_);
    for (std::size_t k = nodes_.size(); k-- > 0;) {
      scores[k] = math::is_missing(rewards_[k]) ? settings_.backup.worth(values_[k], below[k + 1])
                                                : rewards_[k];
      below[entry_above(k)].add(scores[k]);
      visits[entry_above(k)] += visits[k + 1] += static_cast<double>(nodes_[k].expansions);
    }
    std::vector<index_t> open;
    for (std::size_t k = 0; k < nodes_.size(); ++k) {
      scores[k] += settings_.exploration * nodes_[k].uncertainty *
                   std::sqrt(visits[entry_above(k)]) / (1 + visits[k + 1]);
      if (is_open(k)) open.push_back(static_cast<index_t>(k));
    }
    return best(std::move(open), scores, count);
  }

  /// Whether the node was pruned as it was added.
  [[nodiscard]] bool pruned(index_t node) const { return nodes_[at(node)].pruned; }

  /// For `column::parent`. In a batch of several trees, add each tree's first row to its parents,
  /// or pass them through `parent_rows`.
  [[nodiscard]] const std::vector<index_t>& parents() const { return parents_; }
  /// For `column::value`.
  [[nodiscard]] const std::vector<double>& values() const { return values_; }
  /// For `column::reward`.
  [[nodiscard]] const std::vector<double>& rewards() const { return rewards_; }

 private:
  struct node_state {
    double uncertainty;
    index_t expansions;
    bool pruned;
    bool finished;
  };

  [[nodiscard]] std::size_t at(index_t node) const {
    if (node < 0 || node >= static_cast<index_t>(nodes_.size())) {
      detail::fail("node ", node, " is missing: the tree has ", nodes_.size(), " nodes");
    }
    return static_cast<std::size_t>(node);
  }

  [[nodiscard]] std::size_t entry_above(std::size_t k) const {
    return static_cast<std::size_t>(parents_[k] + 1);
  }

  [[nodiscard]] bool is_open(std::size_t k) const {
    return !nodes_[k].pruned && !nodes_[k].finished && nodes_[k].expansions < settings_.expansions;
  }

  /// Of equal scores, the earlier comes first.
  static std::vector<index_t> best(std::vector<index_t> among, const std::vector<double>& scores,
                                   std::size_t count) {
    const auto last = among.begin() + static_cast<index_t>(std::min(count, among.size()));
    std::partial_sort(among.begin(), last, among.end(), [&](index_t a, index_t b) {
      const double one = scores[static_cast<std::size_t>(a)];
      const double other = scores[static_cast<std::size_t>(b)];
      return one != other ? one > other : a < b;
    });
    among.erase(last, among.end());
    return among;
  }

  [[nodiscard]] std::vector<bool> survivors(const std::vector<verdict>& children) const {
    std::vector<double> gates;
    std::vector<bool> kept;
    for (const verdict& child : children) {
      check_setting("verdict::value", child.value, accepts::finite);
      check_setting("verdict::sound", child.sound, accepts::probability);
      check_setting("verdict::step_score", child.step_score, accepts::probability);
      check_setting("verdict::confidence", child.confidence, accepts::probability);
      check_setting("verdict::prior", child.prior, accepts::probability);
      gates.push_back(settings_.gate(child.sound, child.step_score));
      kept.push_back(settings_.keep_best == 0 && gates.back() >= settings_.prune_below);
    }
    std::vector<index_t> all(children.size());
    std::iota(all.begin(), all.end(), 0);
    for (const index_t k : best(std::move(all), gates, settings_.keep_best))
      kept[static_cast<std::size_t>(k)] = true;
    return kept;
  }

  search_settings settings_;
  index_t top_expansions_ = 0;
  std::vector<node_state> nodes_;
  std::vector<index_t> parents_;
  std::vector<double> values_;
  std::vector<double> rewards_;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::tree
