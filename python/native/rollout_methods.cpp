// The methods that give one value a rollout or a turn, and the metrics.
#include <calibrant/calibrant.hpp>

#include "job.hpp"

namespace NATIVE_PLACE {
namespace {

using bounds = columns<output::lower, output::upper>;
using labels = columns<column::label>;
using labelled = columns<column::prediction, column::label>;
using queries = columns<column::label, column::weight, column::normalizer>;

/// For an estimator or reducer of intervals.
template <class Stage>
diagnostics on_intervals(const job& work, const Stage& stage) {
  return work.run<bounds, labels>(pipeline(reward::judge_interval{work.range()}, stage));
}

template <class Question>
diagnostics read_reply(const job& work, const Question& question) {
  const pipeline read(reward::judge_reply<Question>{question, work["temperature"]});
  using outputs = columns<output::confidence>;
  return work.has("option_logits") ? work.run<outputs, columns<column::option_logits>>(read)
                                   : work.run<outputs, columns<column::option_probabilities>>(read);
}

const methods sources{
    {"judge_interval",
     [](const job& w) {
       return w.run<bounds, labels>(pipeline(reward::judge_interval{w.range()}));
     }},
    {"partial_score",
     [](const job& w) { return w.run<bounds>(pipeline(reward::partial_score{w.range()})); }},
    {"yes_no", [](const job& w) { return read_reply(w, judge::yes_no{}); }},
    {"score", [](const job& w) { return read_reply(w, judge::score{w.range()}); }},
    {"choice", [](const job& w) { return read_reply(w, judge::choice{}); }},
    {"additive", [](const job& w) { return w.run(pipeline(reward::additive{w["judge_weight"]})); }},
    {"gated", [](const job& w) { return w.run(pipeline(reward::gated{})); }},
    {"rubric",
     [](const job& w) {
       const reward::rubric rubric(w.asked.weights,
                                   {w["verifier_weight"], {w["base"], w["scale"], w["floor"]}});
       return w.run<columns<>, columns<column::score_confidences>>(pipeline(rubric));
     }},
    {"scorer", [](const job& w) { return w.run(pipeline(reward::scorer(w.on, *w.asked.model))); }},
};

const methods calibrators{
    {"conformal",
     [](const job& w) {
       const calibrate::conformal stage(w.on, *w.asked.set,
                                        {w["alpha"], w["cap"], w["cap_quantile"]});
       return w.run<bounds, queries>(pipeline(reward::prediction{}, stage));
     }},
    {"length_term",
     [](const job& w) {
       return w.run(pipeline(calibrate::length_term{w["free_length"], w["halving_length"]}));
     }},
    {"log_odds_line",
     [](const job& w) {
       return w.run(pipeline(reward::judged{},
                             calibrate::log_odds_line{w["slope"], w["intercept"], w["margin"]}));
     }},
    {"monotone",
     [](const job& w) { return w.run(pipeline(calibrate::monotone(w.on, *w.asked.curve))); }},
    {"rewards_differ",
     [](const job& w) { return w.run<columns<output::kept>>(pipeline(filter::rewards_differ{})); }},
    {"spread",
     [](const job& w) {
       return w.run<columns<output::kept>>(pipeline(filter::spread{w["threshold"]}));
     }},
};

const methods estimators{
    {"grpo",
     [](const job& w) {
       return w.run(pipeline(advantage::grpo{w["epsilon"], w.flag("keep_lone_reward")}));
     }},
    {"dr_grpo", [](const job& w) { return w.run(pipeline(advantage::dr_grpo{})); }},
    {"rloo", [](const job& w) { return w.run(pipeline(advantage::rloo{})); }},
    {"batch_scaled",
     [](const job& w) { return w.run(pipeline(advantage::batch_scaled{w["epsilon"]})); }},
    {"opo", [](const job& w) { return w.run(pipeline(advantage::opo{})); }},
    {"pass_at_k",
     [](const job& w) {
       return w.run(pipeline(advantage::pass_at_k{w["epsilon"], w.flag("divide_by_std")}));
     }},
    {"decoupled",
     [](const job& w) {
       return w.run(pipeline(advantage::decoupled(w.asked.weights, {w["epsilon"]})));
     }},
    {"label_budget", [](const job& w) { return w.run(recipes::label_budget()); }},
    {"uarm",
     [](const job& w) {
       return on_intervals(w, advantage::uarm({w["alpha"], w["zeta"]}));
     }},
    {"pairwise",
     [](const job& w) {
       const double width = w["reference_width"];
       if (w.flag("squared"))
         return on_intervals(w, advantage::pairwise{advantage::inverse_square_width{width}});
       return on_intervals(w, advantage::pairwise{advantage::inverse_width{width}});
     }},
    {"range_grpo",
     [](const job& w) {
       return w.run<bounds, queries>(recipes::range_grpo(
           w.on, *w.asked.set, {w["alpha"], w["cap_quantile"], w["reference_width"]}));
     }},
    {"turns",
     [](const job& w) {
       if (w.flag("gate_losses"))
         return w.run(pipeline(advantage::turns{advantage::gate_gains_and_losses{}}));
       return w.run(pipeline(advantage::turns{}));
     }},
    {"siblings",
     [](const job& w) {
       const advantage::sibling_settings settings{
           {w["own_share"], w.flag("use_mean")}, w["ancestor_weight"], w.range()};
       return w.run(pipeline(advantage::siblings{advantage::grpo{w["epsilon"]}, settings}));
     }},
    {"pick_labels",
     [](const job& w) {
       const judge::pick_labels pick{w.whole("per_group"),
                                     static_cast<std::uint64_t>(w.whole("seed"))};
       return pick(w.on, w.groups(), w.output<double>("")).get();
     }},
};

const methods measures{
    {"calibration",
     [](const job& w) {
       return metrics::calibration{w.whole("bins")}(w.on, w.batch_of<false>(labelled{}),
                                                    output::bins = w.output<double>(""))
           .get();
     }},
    {"auroc",
     [](const job& w) { return metrics::auroc{}(w.on, w.batch_of<false>(labelled{})).get(); }},
    {"group_auroc",
     [](const job& w) { return metrics::auroc{}(w.on, w.batch_of<true>(labelled{})).get(); }},
    {"coverage",
     [](const job& w) {
       return metrics::coverage{}(
                  w.on, w.batch_of<false>(columns<column::lower, column::upper, column::label>{}))
           .get();
     }},
    {"effective_sample_size",
     [](const job& w) {
       return metrics::effective_sample_size{}(w.on, w.batch_of<false>(columns<column::weight>{}))
           .get();
     }},
};

}  // namespace
}  // namespace NATIVE_PLACE
