// Takes the advantages of a tree's nodes to the rows of `tree::lay_out`.
#pragma once

#include <calibrant/detail/engine/stage_traits.hpp>
#include <calibrant/detail/engine/turns.hpp>

namespace calibrant {
namespace detail {

template <class Element>
struct fetch_node {
  turn_column nodes;
  strided<const Element> advantages;
  index_t count;
  check exists;
  check finite;

  CALIBRANT_HOST_DEVICE double operator()(index_t row, index_t turn, index_t slot) const {
    if (nodes.masked(slot)) return math::missing();
    const double node = nodes[slot];
    if (node >= static_cast<double>(count) ||
        static_cast<double>(static_cast<index_t>(node)) != node) {
      exists.report(row, turn);
      return 0;
    }
    const auto advantage = static_cast<double>(advantages[static_cast<index_t>(node)]);
    if (!math::is_finite(advantage))
      finite.report(static_cast<index_t>(node), 0, cause_of(advantage));
    return advantage;
  }
};

}  // namespace detail

namespace advantage {

/// Starts a pipeline, in which each turn has `column::node_advantages`[its `column::turn_node`].
struct of_nodes {
  static constexpr detail::stage_traits traits{detail::role::source, detail::signal_kind::none,
                                               detail::signal_kind::turns};
  using reads = columns<column::turn_node, column::node_advantages>;
  using writes = detail::list<>;

  static detail::turn_signal run(auto& work, detail::no_signal /*start*/) {
    const auto given = work.template input<detail::name_of<column::node_advantages>>();
    detail::check_shape("node_advantages", given.shape(), {given.size()},
                        "one value for each node");
    return detail::map_turns(
        work,
        detail::fetch_node<detail::element_of<decltype(given)>>{
            detail::load_turns<column::turn_node>(work), detail::as_strided(given), given.size(),
            detail::add_turn_check(work, detail::slots_of(work), "turn_node",
                                   "is not the number of a node"),
            work.add_check({"node_advantages", accepts::finite.description, "node"})});
  }
};

}  // namespace advantage
}  // namespace calibrant
