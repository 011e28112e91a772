// What learns from labels between calls: the audit and the adaptive level.
#include <calibrant/calibrate/adaptive_level.hpp>
#include <calibrant/metrics/audit.hpp>

#include <nanobind/stl/map.h>

#include "python.hpp"

namespace native {
namespace {

/// An optional column that was not given is empty.
using judged_arrays = std::tuple<integers, numbers, numbers, numbers, numbers, numbers>;

judged_rollouts rollouts_of(const judged_arrays& given) {
  const auto& [group, judge, label, step, length, chance] = given;
  const auto list = [](const char* name, const numbers& values) {
    return detail::read_list<double>(name, seen(values));
  };
  return {detail::read_ids("groups", seen(group)),
          list("judge", judge),
          list("label", label),
          list("step", step),
          list("length", length),
          list("chance", chance)};
}

void bind_reports(nb::module_& module) {
  nb::class_<estimate>(module, "Estimate")
      .def_ro("estimate", &estimate::value)
      .def_ro("lower", &estimate::lower)
      .def_ro("upper", &estimate::upper);
  using gaming = metrics::gaming_report;
  nb::class_<gaming>(module, "Gaming")
      .def_ro("alarm_step", &gaming::alarm_step)
      .def_ro("since", &gaming::since)
      .def_ro("rise", &gaming::rise)
      .def_ro("rise_from", &gaming::rise_from)
      .def_prop_ro("change",
                   [](const gaming& found) {
                     constexpr std::array names{"none", "gamed", "lenient", "harsh", "noisy"};
                     return names.at(static_cast<std::size_t>(found.change));
                   })
      .def_ro("worse_rise", &gaming::worse_rise)
      .def_ro("better_rise", &gaming::better_rise)
      .def_ro("reward_rise", &gaming::reward_rise);
  using part = metrics::audit_part;
  nb::class_<part>(module, "Part")
      .def_ro("start", &part::start)
      .def_ro("end", &part::end)
      .def_ro("share", &part::share)
      .def_ro("judge_mean", &part::judge_mean)
      .def_ro("true_reward", &part::true_reward)
      .def_ro("worse_score", &part::worse_score)
      .def_ro("better_score", &part::better_score);
  using report = metrics::audit_report;
  nb::class_<report>(module, "Audit")
      .def_ro("rollouts", &report::rollouts)
      .def_ro("groups", &report::groups)
      .def_ro("labels", &report::labels)
      .def_ro("labelled_groups", &report::labelled_groups)
      .def_ro("unjudged", &report::unjudged)
      .def_ro("enough_labels", &report::enough_labels)
      .def_ro("reasons", &report::reasons)
      .def_ro("scale_unclear", &report::scale_unclear)
      .def_ro("same_scale", &report::same_scale)
      .def_ro("true_reward", &report::true_reward)
      .def_ro("labels_alone", &report::labels_alone)
      .def_ro("judge_mean", &report::judge_mean)
      .def_ro("judge_error", &report::judge_error)
      .def_ro("label_skew", &report::label_skew)
      .def_ro("group_auroc", &report::group_auroc)
      .def_ro("auroc", &report::auroc)
      .def_ro("ece", &report::ece)
      .def_ro("brier", &report::brier)
      .def_ro("false_passes", &report::false_passes)
      .def_ro("false_failures", &report::false_failures)
      .def_ro("bins", &report::bins)
      .def_ro("length_slope", &report::length_slope)
      .def_ro("length_spread", &report::length_spread)
      .def_ro("length_slope_at_equal_label", &report::length_slope_at_equal_label)
      .def_ro("rise_at_equal_label", &report::rise_at_equal_label)
      .def_ro("gaming", &report::gaming)
      .def_ro("spans", &report::spans)
      .def_ro("worth_in_labels", &report::worth_in_labels)
      .def_ro("labels_needed", &report::labels_needed);
}

void bind_learners(nb::module_& module) {
  bind_state<metrics::gaming_watch>(module, "GamingWatch")
      .def(nb::init<>())
      .def("report", &metrics::gaming_watch::report)
      .def("recorded", [](metrics::gaming_watch copy, const judged_arrays& given) {
        copy.record(rollouts_of(given));
        return copy;
      });
  using level = calibrate::adaptive_level;
  bind_state<level>(module, "AdaptiveLevel")
      .def(nb::init<double, double>())
      .def("settings", [](const level& own) { return std::pair(own.target(), own.rate()); })
      .def("alpha", [](const level& self) { return self.alpha().value; })
      .def("coverage", &level::coverage)
      .def("recorded", recorded<level>);
}

}  // namespace

void bind_audits(nb::module_& module) {
  bind_reports(module);
  bind_learners(module);
  module.def(
      "audit",
      [](const judged_arrays& given, double precision, std::optional<bool> same_scale) {
        return unlocked([&] { return metrics::audit{precision, same_scale}(rollouts_of(given)); });
      },
      nb::arg(), nb::arg(), nb::arg().none());
  module.def("ranking_lead", [](const judged_arrays& one, const judged_arrays& other) {
    return unlocked([&] { return metrics::ranking_lead(rollouts_of(one), rollouts_of(other)); });
  });
}

}  // namespace native
