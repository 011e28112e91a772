// The methods that give one value a rollout or a turn, and the metrics.
#include <calibrant/calibrant.hpp>

#include "registry.hpp"

namespace NATIVE_PLACE {
namespace {

// Python chooses among these policies when it runs.
struct any_question {
  index_t chosen;
  judge::score levels;

  void validate() const {
    levels.validate();
    check_setting("question", static_cast<double>(chosen), {0, 2, false, "one of its choices"});
    if (chosen != 1 && (levels.range.lowest != 0 || levels.range.highest != 1))
      throw_error("`lowest` and `highest` spread only a score");
  }
  [[nodiscard]] CALIBRANT_HOST_DEVICE double answer(group<double> p) const {
    return chosen == 0   ? judge::yes_no::answer(p)
           : chosen == 1 ? levels.answer(p)
                         : judge::choice::answer(p);
  }
};

struct any_width {
  double width;
  bool squared;

  void validate() const {
    advantage::inverse_width{width}.validate();
    check_setting("squared", squared ? 1 : 0, accepts::flag);
  }
  [[nodiscard]] CALIBRANT_HOST_DEVICE double pair_weight(double one, double other) const {
    return squared ? advantage::inverse_square_width{width}.pair_weight(one, other)
                   : advantage::inverse_width{width}.pair_weight(one, other);
  }
};

/// One type, so that the three stages are compiled once.
struct any_point {
  enum class end { lower, middle, upper } chosen;

  void validate() const { check_setting("point", static_cast<double>(chosen), accepts::flag); }
  [[nodiscard]] CALIBRANT_HOST_DEVICE double reduce(interval reward) const {
    return chosen == end::lower   ? calibrate::lower_bound::reduce(reward)
           : chosen == end::upper ? calibrate::upper_bound::reduce(reward)
                                  : calibrate::midpoint::reduce(reward);
  }
};

struct any_gate {
  bool gates_losses;

  void validate() const { check_setting("gate_losses", gates_losses ? 1 : 0, accepts::flag); }
  [[nodiscard]] CALIBRANT_HOST_DEVICE double gate(double safety, double change) const {
    return gates_losses ? advantage::gate_gains_and_losses::gate(safety, change)
                        : advantage::gate_gains::gate(safety, change);
  }
};

auto conformal_of(const job& w) {
  return w.kept({"alpha", "adapts", "cap", "cap_quantile"}, [&] {
    return calibrate::conformal(w.on, *w.asked.set,
                                {{w["alpha"], w.flag("adapts")}, w["cap"], w["cap_quantile"]});
  });
}

auto range_grpo_of(const job& w) {
  return w.kept({"alpha", "adapts", "cap_quantile", "reference_width"}, [&] {
    return recipes::range_grpo(
        w.on, *w.asked.set,
        {{w["alpha"], w.flag("adapts")}, w["cap_quantile"], w["reference_width"]});
  });
}

auto scorer_of(const job& w) {
  return w.kept({}, [&] { return reward::scorer(w.on, *w.asked.model); });
}

auto monotone_of(const job& w) {
  return w.kept({}, [&] { return calibrate::monotone(w.on, *w.asked.curve); });
}

// clang-format off
const methods sources{
    stage("outcome", MADE(reward::outcome{w.range()})),
    stage("judged", MADE(reward::judged{})),
    stage("prediction", MADE(reward::prediction{})),
    stage("given_turns", MADE(reward::given_turns{})),
    stage("judge_interval", MADE(reward::judge_interval{w.range()})),
    stage("partial_score", MADE(reward::partial_score{w.range()})),
    stage("judge_reply", MADE(reward::judge_reply{any_question{w.whole("question"), {w.range()}}, w["temperature"]})),
    stage("additive", MADE(reward::additive{w["judge_weight"]})),
    stage("gated", MADE(reward::gated{})),
    stage("rubric", MADE(reward::rubric(w.asked.weights, {w["verifier_weight"], {w["base"], w["scale"], w["floor"]}}))),
    stage("scorer", MADE(scorer_of(w))),
};

const methods calibrators{
    stage("conformal", MADE(conformal_of(w))),
    stage("length_term", MADE(calibrate::length_term{w["free_length"], w["halving_length"]})),
    stage("overlong_penalty", MADE(calibrate::overlong_penalty{w["limit"], w["buffer"], w["factor"]})),
    stage("log_odds_line", MADE(calibrate::log_odds_line{w["slope"], w["intercept"], w["margin"]})),
    stage("monotone", MADE(monotone_of(w))),
    stage("midpoint", MADE(any_point{any_point::end::middle})),
    stage("lower_bound", MADE(any_point{any_point::end::lower})),
    stage("upper_bound", MADE(any_point{any_point::end::upper})),
    stage("turn_mean", MADE(calibrate::turn_mean{})),
    stage("turn_sum", MADE(calibrate::turn_sum{})),
    stage("rewards_differ", MADE(filter::rewards_differ{})),
    stage("spread", MADE(filter::spread{w["threshold"]})),
    whole("conformal_prediction", MADE(pipeline(reward::prediction{}, conformal_of(w)))),
    whole("judged_line", MADE(pipeline(reward::judged{}, calibrate::log_odds_line{w["slope"], w["intercept"], w["margin"]}))),
};

const methods estimators{
    stage("grpo", MADE(advantage::grpo{w["epsilon"], w.flag("keep_lone_reward")})),
    stage("dr_grpo", MADE(advantage::dr_grpo{})),
    stage("rloo", MADE(advantage::rloo{})),
    stage("batch_scaled", MADE(advantage::batch_scaled{w["epsilon"]})),
    stage("max_rl", MADE(advantage::max_rl{w["epsilon"]})),
    stage("opo", MADE(advantage::opo{})),
    stage("pass_at_k", MADE(advantage::pass_at_k{w["epsilon"], w.flag("divide_by_std")})),
    stage("decoupled", MADE(advantage::decoupled(w.asked.weights, {w["epsilon"]}))),
    stage("uarm", MADE(advantage::uarm({w["alpha"], w["zeta"]}))),
    stage("pairwise", MADE(advantage::pairwise{any_width{w["reference_width"], w.flag("squared")}})),
    stage("turns", MADE(advantage::turns{any_gate{w.flag("gate_losses")}})),
    stage("turn_returns", MADE(advantage::turn_returns{any_gate{w.flag("gate_losses")}})),
    stage("siblings", MADE(advantage::siblings{advantage::grpo{w["epsilon"]}, {{w["own_share"], w.flag("use_mean")}, w["ancestor_weight"], w.range()}})),
    whole("additive_judge", MADE(recipes::additive_judge({w["judge_weight"]}))),
    whole("gated_judge", MADE(recipes::gated_judge())),
    whole("range_grpo", MADE(range_grpo_of(w))),
};
// clang-format on

using labelled = columns<column::prediction, column::label>;

const methods others{
    {"pick_labels",
     [](const job& w) -> pending {
       const judge::pick_labels pick{w.whole("per_group"),
                                     static_cast<std::uint64_t>(w.whole("seed"))};
       return pick(w.on, w.groups(), w.output<double>(""));
     }},
    {"calibration",
     [](const job& w) -> pending {
       return metrics::calibration{w.whole("bins")}(w.on, w.batch_of<false>(labelled{}),
                                                    output::bins = w.output<double>(""));
     }},
    {"auroc",
     [](const job& w) -> pending { return metrics::auroc{}(w.on, w.batch_of<false>(labelled{})); }},
    {"group_auroc",
     [](const job& w) -> pending { return metrics::auroc{}(w.on, w.batch_of<true>(labelled{})); }},
    {"coverage",
     [](const job& w) -> pending {
       return metrics::coverage{}(
           w.on, w.batch_of<false>(columns<column::lower, column::upper, column::label>{}));
     }},
    {"effective_sample_size",
     [](const job& w) -> pending {
       return metrics::effective_sample_size{}(w.on, w.batch_of<false>(columns<column::weight>{}));
     }},
};

}  // namespace
}  // namespace NATIVE_PLACE
