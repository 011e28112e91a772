// The fitted models. A method that would change one returns a changed copy.
#include <calibrant/calibrate/conformal_cutoffs.hpp>
#include <calibrant/fit/bradley_terry.hpp>
#include <calibrant/fit/distil.hpp>
#include <calibrant/fit/isotonic.hpp>
#include <calibrant/fit/online_judge.hpp>
#include <calibrant/fit/range_judge.hpp>
#include <calibrant/judge/pick_pairs.hpp>

#include "python.hpp"

namespace native {
namespace {

using no_lock = nb::call_guard<nb::gil_scoped_release>;
using scale_tuple = std::tuple<double, double, int, double>;

fit::score_scale scale_of(const scale_tuple& given) {
  const auto [lowest, highest, normalizer, floor] = given;
  return {{lowest, highest}, static_cast<fit::normalizer>(normalizer), floor};
}

template <class Model>
auto predict(const Model& model, const numbers& given) {
  return to_numpy(unlocked([&] { return model(seen(given)); }));
}

template <class Judge>
auto score_then_learn(Judge judge, const numbers& inputs, const numbers& labels) {
  auto scores =
      to_numpy(unlocked([&] { return judge.score_then_learn(seen(inputs), seen(labels)); }));
  return std::pair(std::move(judge), scores);
}

void bind_regressions(nb::module_& module) {
  bind_state<fit::linear_model>(module, "LinearModel")
      .def_ro("coefficients", &fit::linear_model::coefficients)
      .def("predict", predict<fit::linear_model>)
      .def_static("logistic", [](const std::vector<double>& coefficients, double intercept) {
        fit::linear_model model{coefficients, std::vector<double>(coefficients.size()), intercept,
                                fit::link::logistic};
        model.validate();
        return model;
      });
  bind_state<fit::ratio_table>(module, "RatioTable").def("predict", predict<fit::ratio_table>);
  bind_state<fit::monotone_curve>(module, "MonotoneCurve")
      .def("predict", predict<fit::monotone_curve>);

  module.def(
      "ridge",
      [](const numbers& states, const numbers& rewards, const numbers& weights, double penalty) {
        return fit::ridge{penalty}(seen(states), seen(rewards), seen(weights));
      },
      no_lock());
  module.def(
      "logistic",
      [](const numbers& states, const numbers& rewards, const numbers& weights, double penalty,
         double lowest, double highest) {
        return fit::logistic{penalty, {lowest, highest}}(seen(states), seen(rewards),
                                                         seen(weights));
      },
      no_lock());
  module.def(
      "distil",
      [](const numbers& states, const numbers& verdicts, const numbers& confidences,
         double penalty) {
        return fit::distil(seen(states), seen(verdicts), seen(confidences), fit::logistic{penalty});
      },
      no_lock());
  module.def(
      "logistic_ratio",
      [](const numbers& source, const numbers& target, double penalty) {
        return fit::logistic_ratio{penalty}(seen(source), seen(target));
      },
      no_lock());
  module.def(
      "count_ratio",
      [](const numbers& source, const numbers& target, double smoothing) {
        return fit::count_ratio{smoothing}(seen(source), seen(target));
      },
      no_lock());
  module.def(
      "isotonic",
      [](const numbers& scores, const numbers& labels, const numbers& weights) {
        return fit::isotonic{}(seen(scores), seen(labels), seen(weights));
      },
      no_lock());
}

void bind_conformal(nb::module_& module) {
  using set = fit::calibration_set;
  bind_state<set>(module, "CalibrationSet")
      .def_static(
          "fit",
          [](const numbers& predictions, const numbers& rewards, const scale_tuple& scale) {
            return set(seen(predictions), seen(rewards), scale_of(scale));
          },
          no_lock())
      .def_static(
          "from_scores",
          [](const numbers& scores, const scale_tuple& scale) {
            return set::from_scores(seen(scores), scale_of(scale));
          },
          no_lock())
      .def_static(
          "from_intervals",
          [](const numbers& lower, const numbers& upper, const numbers& rewards, double lowest,
             double highest) {
            return set::from_intervals(seen(lower), seen(upper), seen(rewards), {lowest, highest});
          },
          no_lock())
      .def("range",
           [](const set& scores) {
             return std::pair(scores.scale().range.lowest, scores.scale().range.highest);
           })
      .def(
          "reweighed",
          [](set copy, const numbers& weights) {
            copy.reweigh(seen(weights));
            return copy;
          },
          no_lock())
      .def(
          "cutoff",
          [](const set& scores, double weight, double alpha, double cap, double cap_quantile) {
            return calibrate::conformal_cutoffs(scores, {alpha, cap, cap_quantile})(weight);
          },
          no_lock())
      .def("size", &set::size);

  using judge = fit::range_judge;
  bind_state<judge>(module, "RangeJudge")
      .def_static(
          "fit",
          [](const integers& groups, const numbers& states, const numbers& rewards,
             const scale_tuple& scale, int scorer, int ratio, double scorer_share, double penalty,
             double smoothing, std::uint64_t seed) {
            return judge(
                seen(groups), seen(states), seen(rewards),
                {scale_of(scale), static_cast<fit::scorer_method>(scorer),
                 static_cast<fit::ratio_method>(ratio), scorer_share, penalty, smoothing, seed});
          },
          no_lock())
      .def(
          "refreshed",
          [](judge copy, const numbers& target) {
            copy.refresh(seen(target));
            return copy;
          },
          no_lock())
      .def("predictions",
           [](const judge& fitted, const numbers& states) {
             return to_numpy(unlocked([&] { return fitted.predictions(seen(states)); }));
           })
      .def("weights",
           [](const judge& fitted, const numbers& states) {
             return to_numpy(unlocked([&] { return fitted.weights(seen(states)); }));
           })
      .def("calibration", &judge::calibration);

  module.def("split_by_prompt", [](const integers& groups, double share, std::uint64_t seed) {
    return fit::split_by_prompt(seen(groups), share, seed);
  });
}

void bind_pairs(nb::module_& module) {
  module.def("pick_pairs", [](const integers& groups, std::uint64_t seed) {
    const judge::pairs picked = unlocked([&] { return judge::pick_pairs(seen(groups), seed); });
    return std::vector{to_numpy(picked.first), to_numpy(picked.second)};
  });
  module.def("bradley_terry",
             [](const integers& first, const integers& second, const numbers& verdicts,
                const integers& groups, double penalty, std::optional<double> first_bias) {
               const fit::strengths found = unlocked([&] {
                 return fit::bradley_terry{penalty, first_bias}(seen(first), seen(second),
                                                                seen(verdicts), seen(groups));
               });
               return std::pair(std::vector{to_numpy(found.reward), to_numpy(found.standard_error),
                                            to_numpy(found.lower), to_numpy(found.upper)},
                                found.first_bias);
             });
}

void bind_online(nb::module_& module) {
  bind_state<fit::online_probe>(module, "OnlineProbe")
      .def_static("start",
                  [](const fit::linear_model& start, std::size_t window, double anchor) {
                    return fit::online_probe(start, {window, anchor});
                  })
      .def("score_then_learn", score_then_learn<fit::online_probe>)
      .def("model", &fit::online_probe::model);
  bind_state<fit::online_recalibration>(module, "OnlineRecalibration")
      .def_static("start",
                  [](std::size_t window, double anchor, double margin) {
                    return fit::online_recalibration({window, anchor}, margin);
                  })
      .def("score_then_learn", score_then_learn<fit::online_recalibration>)
      .def("line", [](const fit::online_recalibration& judge) {
        const calibrate::log_odds_line line = judge.line();
        return std::tuple(line.slope, line.intercept, line.margin);
      });
}

}  // namespace

void bind_fits(nb::module_& module) {
  bind_regressions(module);
  bind_conformal(module);
  bind_online(module);
  bind_pairs(module);
}

}  // namespace native
