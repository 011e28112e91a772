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

struct any_gate {
  bool gates_losses;

  void validate() const { check_setting("gate_losses", gates_losses ? 1 : 0, accepts::flag); }
  [[nodiscard]] CALIBRANT_HOST_DEVICE double gate(double safety, double change) const {
    return gates_losses ? advantage::gate_gains_and_losses::gate(safety, change)
                        : advantage::gate_gains::gate(safety, change);
  }
};

auto conformal_of(const job& w) {
  return w.kept({"alpha", "cap", "cap_quantile"}, [&] {
    return calibrate::conformal(w.on, *w.asked.set, {w["alpha"], w["cap"], w["cap_quantile"]});
  });
}

auto range_grpo_of(const job& w) {
  return w.kept({"alpha", "cap_quantile", "reference_width"}, [&] {
    return recipes::range_grpo(w.on, *w.asked.set,
                               {w["alpha"], w["cap_quantile"], w["reference_width"]});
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
    stage("reward.outcome(*, lowest=0.0, highest=1.0)", "The verifier's `reward`. Only a sum with intervals needs its range.", MADE(reward::outcome{w.range()})),
    stage("reward.judged()", "The `judge`'s probability.", MADE(reward::judged{})),
    stage("reward.prediction()", "A scorer's `prediction`.", MADE(reward::prediction{})),
    stage("reward.given_turns()", "The batch's `turn_rewards`.", MADE(reward::given_turns{})),
    stage("reward.judge_interval(*, lowest=0.0, highest=1.0)", "", MADE(reward::judge_interval{w.range()})),
    stage("reward.partial_score(*, lowest=0.0, highest=1.0)", "", MADE(reward::partial_score{w.range()})),
    stage("reward.judge_reply(question=('yes_no', 'score', 'choice'), *, temperature=1.0, lowest=0.0, highest=1.0)", "", MADE(reward::judge_reply{any_question{w.whole("question"), {w.range()}}, w["temperature"]})),
    stage("reward.additive(*, judge_weight=0.2)", "", MADE(reward::additive{w["judge_weight"]})),
    stage("reward.gated()", "", MADE(reward::gated{})),
    stage("reward.rubric(weights, *, verifier_weight=1.0, base=0.2, scale=0.5, floor=0.05)", "", MADE(reward::rubric(w.asked.weights, {w["verifier_weight"], {w["base"], w["scale"], w["floor"]}}))),
    stage("reward.scorer(model)", "", MADE(scorer_of(w))),
};

const methods calibrators{
    stage("calibrate.conformal(calibration, *, alpha=0.1, cap=1e999, cap_quantile=0.0)", "", MADE(conformal_of(w))),
    stage("calibrate.length_term(*, free_length, halving_length)", "", MADE(calibrate::length_term{w["free_length"], w["halving_length"]})),
    stage("calibrate.overlong_penalty(*, limit, buffer, factor=1.0)", "Takes up to `factor` from the reward, over the last `buffer` tokens before the `limit` (DAPO).", MADE(calibrate::overlong_penalty{w["limit"], w["buffer"], w["factor"]})),
    stage("calibrate.log_odds_line(slope, intercept, margin=1e-4)", "", MADE(calibrate::log_odds_line{w["slope"], w["intercept"], w["margin"]})),
    stage("calibrate.monotone(curve)", "", MADE(monotone_of(w))),
    stage("calibrate.midpoint()", "Each interval's midpoint.", MADE(calibrate::midpoint{})),
    stage("calibrate.lower_bound()", "Each interval's lower bound.", MADE(calibrate::lower_bound{})),
    stage("calibrate.upper_bound()", "Each interval's upper bound.", MADE(calibrate::upper_bound{})),
    stage("calibrate.turn_mean()", "The mean of a row's turn rewards.", MADE(calibrate::turn_mean{})),
    stage("calibrate.turn_sum()", "The sum of a row's turn rewards.", MADE(calibrate::turn_sum{})),
    stage("filter.rewards_differ()", "", MADE(filter::rewards_differ{})),
    stage("filter.spread(*, threshold)", "", MADE(filter::spread{w["threshold"]})),
    whole("conformal_prediction", MADE(pipeline(reward::prediction{}, conformal_of(w)))),
    whole("judged_line", MADE(pipeline(reward::judged{}, calibrate::log_odds_line{w["slope"], w["intercept"], w["margin"]}))),
};

const methods estimators{
    stage("advantage.grpo(*, epsilon=1e-6, keep_lone_reward=False)", "", MADE(advantage::grpo{w["epsilon"], w.flag("keep_lone_reward")})),
    stage("advantage.dr_grpo()", "", MADE(advantage::dr_grpo{})),
    stage("advantage.rloo()", "", MADE(advantage::rloo{})),
    stage("advantage.batch_scaled(*, epsilon=1e-4)", "", MADE(advantage::batch_scaled{w["epsilon"]})),
    stage("advantage.max_rl(*, epsilon=1e-6)", "(reward - mean) / (mean + epsilon) in each group, for rewards of 0 or 1 (MaxRL).", MADE(advantage::max_rl{w["epsilon"]})),
    stage("advantage.opo()", "", MADE(advantage::opo{})),
    stage("advantage.pass_at_k(*, epsilon=1e-6, divide_by_std=True)", "", MADE(advantage::pass_at_k{w["epsilon"], w.flag("divide_by_std")})),
    stage("advantage.decoupled(weights, *, epsilon=1e-6)", "", MADE(advantage::decoupled(w.asked.weights, {w["epsilon"]}))),
    stage("advantage.label_budget()", "", MADE(advantage::label_budget{})),
    stage("advantage.uarm(*, alpha=0.1, zeta=1e-6)", "", MADE(advantage::uarm({w["alpha"], w["zeta"]}))),
    stage("advantage.pairwise(*, reference_width=0.2, squared=False)", "", MADE(advantage::pairwise{any_width{w["reference_width"], w.flag("squared")}})),
    stage("advantage.turns(*, gate_losses=False)", "", MADE(advantage::turns{any_gate{w.flag("gate_losses")}})),
    stage("advantage.siblings(*, own_share=0.25, use_mean=False, ancestor_weight=0.2, epsilon=1e-6, lowest=0.0, highest=1.0)", "", MADE(advantage::siblings{advantage::grpo{w["epsilon"]}, {{w["own_share"], w.flag("use_mean")}, w["ancestor_weight"], w.range()}})),
    whole("judged_budget", MADE(recipes::label_budget())),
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
