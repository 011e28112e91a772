// The mix of signals, and the label budget that learns one.
#include <calibrant/judge/budget.hpp>

#include "python.hpp"

namespace native {
namespace {

using named_arrays = std::vector<std::pair<std::string, numbers>>;
using names = std::vector<std::string>;

fit::signals signals_of(const named_arrays& given) {
  fit::signals table;
  for (const auto& [name, values] : given) table.add(name, seen(values));
  return table;
}

void bind_mix(nb::module_& module) {
  bind_state<fit::mix>(module, "Mix")
      .def_ro_static("least_labels", &fit::mix::least_labels)
      .def_static("fit",
                  [](const named_arrays& signals, const numbers& labels, const integers& groups,
                     const names& covariates) {
                    return unlocked([&] {
                      return fit::mix(signals_of(signals), seen(labels), seen(groups), covariates);
                    });
                  })
      .def("predictions",
           [](const fit::mix& mix, const named_arrays& signals, const integers& groups) {
             return to_numpy(
                 unlocked([&] { return mix.predictions(signals_of(signals), seen(groups)); }));
           })
      .def("report",
           [](const fit::mix& mix) {
             std::vector<std::tuple<std::string, estimate, estimate, estimate, estimate>> rows;
             for (const fit::signal_report& each : mix.report()) {
               rows.emplace_back(each.name, each.weight, each.worth, each.false_passes,
                                 each.false_failures);
             }
             return rows;
           })
      .def("worth", &fit::mix::worth)
      .def("labels", &fit::mix::labels);
}

void bind_budget(nb::module_& module) {
  using judge::budget;
  using optional_ids = std::optional<integers>;
  const auto picked = [](budget copy, const named_arrays& given, const optional_ids& groups) {
    const nb::gil_scoped_release released;
    const fit::signals signals = signals_of(given);
    static_cast<void>(groups ? copy.pick(signals, seen(*groups)) : copy.pick(signals));
    return copy;
  };
  const auto corrected = [](budget copy, const named_arrays& given, const numbers& labels,
                            const optional_ids& groups) {
    auto rewards = to_numpy(unlocked([&] {
      const fit::signals signals = signals_of(given);
      return groups ? copy.correct(signals, seen(labels), seen(*groups))
                    : copy.correct(signals, seen(labels));
    }));
    return std::pair(std::move(copy), rewards);
  };
  bind_state<budget>(module, "Budget")
      .def_static("start",
                  [](double share, std::uint64_t seed, double fade, bool unbiased,
                     const names& covariates) {
                    return budget({share, seed, fade, unbiased, covariates});
                  })
      .def("settings",
           [](const budget& own) { return std::pair(own.settings().share, own.settings().fade); })
      .def("choices",
           [](const budget& own) {
             return std::pair(own.settings().unbiased, own.settings().covariates);
           })
      .def("picked", picked, nb::arg(), nb::arg().none())
      .def("corrected", corrected, nb::arg(), nb::arg(), nb::arg().none())
      .def("strength", &budget::strength)
      .def("mix", [](const budget& own) { return own.mix(); })
      .def("last_pick", [](const budget& own) {
        judge::picked_labels all = own.last_pick();
        return std::tuple(to_numpy(std::move(all.asked)), to_numpy(std::move(all.chance)),
                          to_numpy(own.guesses()));
      });
}

}  // namespace

void bind_mixes(nb::module_& module) {
  bind_mix(module);
  bind_budget(module);
}

}  // namespace native
