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

/// The state of a mix that knows which scores mean failure. It is of a kind of its own, so that a
/// C++ program refuses it, and cannot take such a score for a real one.
struct mix_with_missing_scores {
  struct score {
    std::string signal;
    std::string text;

    static void each_member(auto& self, auto& visit) { visit(self.signal, self.text); }
    void check_loaded() const {}
  };
  std::vector<score> scores;
  /// A saved `fit::mix`.
  std::string mix;

  static constexpr const char* kind = "mix_with_missing_scores";
  static void each_member(auto& self, auto& visit) { visit(self.scores, self.mix); }
  void check_loaded() const {}
};

/// Pairs of a signal's name and a score.
using missing_scores = std::vector<std::pair<std::string, std::string>>;

nb::bytes save_with(const fit::mix& mix, const missing_scores& missing) {
  mix_with_missing_scores both{{}, save(mix)};
  for (const auto& [signal, text] : missing) both.scores.push_back({signal, text});
  const std::string bytes = missing.empty() ? both.mix : save(both);
  return nb::bytes(bytes.data(), bytes.size());
}

std::pair<fit::mix, missing_scores> load_with(const nb::bytes& bytes) {
  const std::string_view saved(bytes.c_str(), bytes.size());
  if (saved_kind(saved) != mix_with_missing_scores::kind) return {load<fit::mix>(saved), {}};
  const auto both = load<mix_with_missing_scores>(saved);
  missing_scores missing;
  for (const auto& [signal, text] : both.scores) missing.emplace_back(signal, text);
  return {load<fit::mix>(both.mix), missing};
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
      .def("save_with", save_with)
      .def_static("load_with", load_with)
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
