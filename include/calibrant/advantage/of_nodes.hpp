// Takes the advantages of a tree's nodes to the rows of `tree::lay_out`.
#pragma once

#include <calibrant/concepts/turn_map.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

/// Starts a pipeline, in which each turn has `column::node_advantages`[its `column::turn_node`].
struct of_nodes {
  using reads = columns<column::turn_node, column::in_place<column::node_advantages>>;
  using reports = notes<note::refusal<"turn_node", "is not the number of a node">>;

  CALIBRANT_HOST_DEVICE static double turn_reward(double node, const auto& advantages,
                                                  bool& unknown) {
    unknown = !(node < static_cast<double>(advantages.size())) || std::floor(node) != node;
    return unknown ? 0 : advantages[static_cast<index_t>(node)];
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
