// Orders the rows of each group as a forest: parents before children, and siblings side by side.
#pragma once

#include <calibrant/detail/engine/rollouts.hpp>

namespace calibrant::detail {

/// By row.
struct node_links {
  index_t parent;
  index_t first_child;
  index_t next_sibling;
};

struct forest {
  group_table table;
  node_links* links;
  /// By position: the group's rows, breadth first.
  index_t* order;
};

struct link_node {
  forest trees;
  const double* parents;
  check exists;
  check in_group;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const double given = parents[row];
    if (given >= static_cast<double>(trees.table.rollouts)) return exists.report(row);
    const auto parent = static_cast<index_t>(given);
    if (static_cast<double>(parent) != given) return exists.report(row);
    trees.links[row] = {parent, -1, -1};
    if (parent >= 0 && trees.table.group_start[parent] != trees.table.group_start[row])
      in_group.report(row);
  }
};

struct order_group {
  forest trees;
  check acyclic;

  CALIBRANT_HOST_DEVICE void operator()(index_t first) const {
    const index_t end = trees.table.group_end[first];
    node_links* const links = trees.links;
    index_t top = -1;
    for (index_t position = end - 1; position >= first; --position) {
      const index_t row = trees.table.row_at[position];
      index_t& eldest = links[row].parent < 0 ? top : links[links[row].parent].first_child;
      links[row].next_sibling = eldest;
      eldest = row;
    }
    index_t placed = first;
    for (index_t position = first - 1; position < placed; ++position) {
      for (index_t row = position < first ? top : links[trees.order[position]].first_child;
           row >= 0; row = links[row].next_sibling) {
        trees.order[placed++] = row;
      }
    }
    if (placed < end) report_cycle(first, placed, end);
  }

 private:
  /// What the top does not reach is on a cycle, or below one.
  CALIBRANT_HOST_DEVICE void report_cycle(index_t first, index_t placed, index_t end) const {
    for (index_t position = first; position < placed; ++position)
      trees.links[trees.order[position]].parent = -1;
    index_t position = first;
    while (trees.links[trees.table.row_at[position]].parent < 0) ++position;
    index_t row = trees.table.row_at[position];
    for (index_t steps = placed; steps < end; ++steps) row = trees.links[row].parent;
    const index_t start = row;
    do {
      acyclic.report(row);
      row = trees.links[row].parent;
    } while (row != start);
  }
};

template <class Context>
forest order_forest(Context& work) {
  const index_t rows = work.rollouts();
  const forest trees{work.groups(), work.template scratch<node_links>(rows),
                     work.template scratch<index_t>(rows)};
  work.for_each(rows,
                link_node{trees, rollout_column<name_of<column::parent>>(work),
                          work.add_check({"parent", "is missing: it is not the number of a row"}),
                          work.add_check({"parent", "is in another group"})});
  work.for_each(rows, order_group{trees, work.add_check({"parent", "is part of a cycle"})});
  return trees;
}

}  // namespace calibrant::detail
