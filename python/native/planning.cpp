// What runs on the host between calls: running statistics, schedules, windows, trees and the
// chunks of a head.
#include <calibrant/calibrate/return_scale.hpp>
#include <calibrant/detail/head/chunks.hpp>
#include <calibrant/filter/spread.hpp>
#include <calibrant/judge/curriculum.hpp>
#include <calibrant/judge/options.hpp>
#include <calibrant/judge/windows.hpp>
#include <calibrant/reward/top_k_entropy.hpp>
#include <calibrant/tree/parents.hpp>
#include <calibrant/tree/paths.hpp>
#include <calibrant/tree/search.hpp>

#include "python.hpp"

namespace native {
namespace {

void bind_running_state(nb::module_& module) {
  bind_state<filter::spread_state>(module, "SpreadState")
      .def(nb::init<>())
      .def_ro("finished_steps", &filter::spread_state::finished_steps)
      .def("recorded", recorded<filter::spread_state>);
  nb::class_<filter::spread_schedule>(module, "SpreadSchedule")
      .def(nb::init<index_t, index_t, double, double>())
      .def("threshold",
           [](const filter::spread_schedule& schedule, const filter::spread_state& state) {
             return schedule.filter(state).threshold;
           })
      .def("finished", [](const filter::spread_schedule& schedule, filter::spread_state copy) {
        schedule.finish_step(copy);
        return copy;
      });
  bind_state<calibrate::return_state>(module, "ReturnState")
      .def(nb::init<>())
      .def("recorded", recorded<calibrate::return_state>)
      .def("moments", [](const calibrate::return_state& state) {
        return std::tuple(state.returns.count, state.returns.mean, state.returns.squares);
      });
}

void bind_judges(nb::module_& module) {
  module.def("curriculum",
             [](const std::vector<std::pair<double, double>>& given, int join, double progress) {
               std::vector<judge::knot> knots(given.size());
               for (std::size_t k = 0; k < knots.size(); ++k)
                 knots[k] = {given[k].first, given[k].second};
               return judge::curriculum(knots, static_cast<judge::easing>(join))(progress);
             });
  module.def("option_probabilities", [](const std::vector<std::string>& options,
                                        const std::vector<std::pair<std::string, double>>& given) {
    std::vector<judge::alternative> top(given.size());
    for (std::size_t k = 0; k < top.size(); ++k) top[k] = {given[k].first, given[k].second};
    return judge::option_probabilities(options, top);
  });
  module.def("top_k_entropy",
             [](const std::vector<double>& logprobs) { return reward::top_k_entropy(logprobs); });
  module.def("cut_windows", [](const numbers& done, index_t length, bool time_major) {
    const judge::windows cut =
        unlocked([&] { return judge::cut_windows(seen(done), length, time_major); });
    return std::vector{to_numpy(cut.turn_offsets), to_numpy(cut.turn_begin),
                       to_numpy(cut.turn_end)};
  });
}

void bind_trees(nb::module_& module) {
  module.def(
      "parent_rows", [](const integers& groups, const integers& ids, const integers& parents) {
        return to_numpy(
            unlocked([&] { return tree::parent_rows(seen(groups), seen(ids), seen(parents)); }));
      });
  module.def("lay_out", [](const integers& parents, const integers& lengths) {
    const tree::paths laid = unlocked([&] { return tree::lay_out(seen(parents), seen(lengths)); });
    return std::vector{to_numpy(laid.leaves),       to_numpy(laid.first_trained),
                       to_numpy(laid.turn_offsets), to_numpy(laid.turn_begin),
                       to_numpy(laid.turn_end),     to_numpy(laid.turn_node)};
  });
  using verdict = std::tuple<double, double, double, double, double>;
  nb::class_<tree::search>(module, "Search")
      .def_static(
          "start",
          [](double base, double scale, double floor, double prune_below, std::size_t keep_best,
             double exploration, index_t expansions, double own_share, bool use_mean) {
            return tree::search({{base, scale, floor},
                                 prune_below,
                                 keep_best,
                                 exploration,
                                 expansions,
                                 {own_share, use_mean}});
          })
      .def("expand",
           [](tree::search& nodes, index_t parent, const std::vector<verdict>& given) {
             std::vector<tree::verdict> children(given.size());
             for (std::size_t k = 0; k < given.size(); ++k) {
               const auto [value, sound, step_score, confidence, prior] = given[k];
               children[k] = {value, sound, step_score, confidence, prior};
             }
             return nodes.expand(parent, children);
           })
      .def("finish", &tree::search::finish)
      .def("select", &tree::search::select)
      .def("pruned", &tree::search::pruned)
      .def("parents", &tree::search::parents)
      .def("values", &tree::search::values)
      .def("rewards", &tree::search::rewards);
}

template <class T>
using flat = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <class T>
std::span<const T> span_of(const flat<T>& array) {
  return {array.data(), array.size()};
}

void bind_head(nb::module_& module) {
  using offset_list = std::vector<index_t>;
  module.def("rows_per_chunk", detail::rows_per_chunk);
  module.def("chunk_sizes",
             [](const flat<index_t>& rows, const offset_list& offsets, index_t most) {
               std::vector<std::vector<std::size_t>> runs;
               for (const auto& chunks : detail::plan_runs(span_of(rows), offsets, most)) {
                 auto& sizes = runs.emplace_back();
                 for (const detail::row_list chunk : chunks) sizes.push_back(chunk.size());
               }
               return runs;
             });
  module.def("with_advantage", [](const flat<index_t>& rows, const offset_list& offsets,
                                  const flat<double>& advantages) {
    return to_numpy(detail::with_advantage(span_of(rows), offsets, span_of(advantages), true));
  });
  module.def("plan_backward", [](const flat<double>& sizes) {
    const detail::backward_plan plan = detail::plan_backward(span_of(sizes), 1, false);
    return std::tuple(plan.live, plan.holes, plan.fillers);
  });
}

}  // namespace

void bind_planning(nb::module_& module) {
  bind_running_state(module);
  bind_judges(module);
  bind_trees(module);
  bind_head(module);
}

}  // namespace native
