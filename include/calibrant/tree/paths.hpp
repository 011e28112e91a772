// Lays a forest out as one row for each leaf, in which a shared prefix is trained only once.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include <calibrant/detail/host/host_data.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::tree {

/// A row holds the tokens of all nodes from the top to its leaf. It trains those that no earlier
/// row has: each is a turn. The tokens before them are context, and must be masked from the loss.
struct paths {
  /// Each row's leaf.
  std::vector<index_t> leaves;
  /// Each row's first trained token.
  std::vector<index_t> first_trained;
  /// For `column::turn_offsets`.
  std::vector<index_t> turn_offsets{0};
  /// For `column::turn_begin`.
  std::vector<index_t> turn_begin;
  /// For `column::turn_end`.
  std::vector<index_t> turn_end;
  /// For `column::turn_node`.
  std::vector<index_t> turn_node;
};

/// `parents` is as `column::parent`, and `lengths` counts each node's tokens.
template <class Parents, class Lengths>
paths lay_out(const Parents& parents, const Lengths& lengths) {
  const auto parent = detail::read_ids("parent", parents);
  const auto length = detail::read_ids("length", lengths);
  detail::check_count("length", length.size(), "parent", parent.size());
  const auto at = [](index_t node) { return static_cast<std::size_t>(node); };
  std::vector<bool> inner(parent.size());
  for (std::size_t k = 0; k < parent.size(); ++k) {
    if (parent[k] < -1 || parent[k] >= static_cast<index_t>(parent.size())) {
      detail::refuse("parent", k, "is missing: it is not the number of a row");
    }
    if (length[k] < 0 || length[k] > INT32_MAX)
      detail::refuse("length", k, "is not from 0 to 2^31 - 1");
    if (parent[k] >= 0) inner[at(parent[k])] = true;
  }

  paths laid;
  constexpr index_t unseen = -1;
  constexpr index_t climbing = -2;
  std::vector<index_t> ends(parent.size(), unseen);
  for (std::size_t leaf = 0; leaf < parent.size(); ++leaf) {
    if (inner[leaf]) continue;
    auto node = static_cast<index_t>(leaf);
    for (; node >= 0 && ends[at(node)] < 0; node = parent[at(node)]) {
      if (ends[at(node)] == climbing) detail::refuse("parent", at(node), "is part of a cycle");
      ends[at(node)] = climbing;
      laid.turn_node.push_back(node);
    }
    index_t reached = node < 0 ? 0 : ends[at(node)];
    laid.leaves.push_back(static_cast<index_t>(leaf));
    laid.first_trained.push_back(reached);
    std::reverse(laid.turn_node.begin() + laid.turn_offsets.back(), laid.turn_node.end());
    std::size_t turns = laid.turn_begin.size();
    for (std::size_t step = turns; step < laid.turn_node.size(); ++step) {
      const index_t own = laid.turn_node[step];
      ends[at(own)] = reached + length[at(own)];
      // A node with no token has nothing to train, and so is no turn.
      if (length[at(own)] == 0) continue;
      laid.turn_node[turns++] = own;
      laid.turn_begin.push_back(reached);
      laid.turn_end.push_back(reached = ends[at(own)]);
    }
    laid.turn_node.resize(turns);
    laid.turn_offsets.push_back(static_cast<index_t>(laid.turn_node.size()));
  }
  const auto leafless = std::ranges::find(ends, unseen);
  if (leafless != ends.end())
    detail::refuse("parent", at(leafless - ends.begin()), "is part of a cycle");
  return laid;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::tree
