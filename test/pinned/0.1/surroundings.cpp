// A user of release 0.1: logits, metrics, fits, planning, ranks, and the state that it saved.
#include <fstream>
#include <iterator>

#include <calibrant/adapt/eigen.hpp>
#include <calibrant/adapt/mdspan.hpp>
#include <calibrant/adapt/xtensor.hpp>
#include <calibrant/calibrant.hpp>
#include <calibrant/calibrate/conformal_cutoffs.hpp>
#include <calibrant/fit/calibration_set.hpp>
#include <calibrant/fit/count_ratio.hpp>
#include <calibrant/fit/distil.hpp>
#include <calibrant/fit/isotonic.hpp>
#include <calibrant/fit/linear_model.hpp>
#include <calibrant/fit/online_judge.hpp>
#include <calibrant/fit/range_judge.hpp>
#include <calibrant/fit/regression.hpp>
#include <calibrant/fit/split.hpp>
#include <calibrant/judge/curriculum.hpp>
#include <calibrant/judge/options.hpp>
#include <calibrant/judge/pick_labels.hpp>
#include <calibrant/judge/windows.hpp>
#include <calibrant/metrics/auroc.hpp>
#include <calibrant/metrics/calibration.hpp>
#include <calibrant/metrics/coverage.hpp>
#include <calibrant/metrics/effective_sample_size.hpp>
#include <calibrant/ranks/across.hpp>
#include <calibrant/saved_state.hpp>
#include <calibrant/token_stats.hpp>
#include <calibrant/tree/backup.hpp>
#include <calibrant/tree/parents.hpp>
#include <calibrant/tree/paths.hpp>
#include <calibrant/tree/search.hpp>

#include "near.hpp"

using namespace calibrant;

namespace {

const numbers won{1, 0}, one{1};

numbers as_numbers(const auto& values) {
  return {values.begin(), values.end()};
}

struct in_turn : backend::executor {
  void run(index_t count, backend::task work) override {
    for (index_t i = 0; i < count; ++i) work(i);
  }
};

struct alone {
  static int rank() { return 0; }
  static std::vector<std::string> all_gather(std::string_view bytes) {
    return {std::string(bytes)};
  }
};

void use_logits(backend::cpu& on) {
  const std::vector logits{bfloat16(2), bfloat16(2)};
  std::vector<bfloat16> gradient(2);
  const std::vector tokens{0}, mask{1};
  std::vector<softmax_state> states(1), none(1);
  numbers logprobs(1), entropy(1);
  const token_stats stats{.temperature = 1, .vocabulary = 2, .first_token = 0};
  const auto row = reshape(logits, {1, 2});
  stats(on, row, tokens, column::mask = mask, output::entropy = entropy, output::states = states)
      .get();
  stats.partial(on, row.slice(1, 0, 0), tokens, none).get();
  token_stats::merge(on, states, none).get();
  stats.finish(on, states, output::logprobs = logprobs).get();
  stats
      .backward(on, row, tokens, states, reshape(gradient, {1, 2}), column::logprobs_gradient = one,
                column::entropy_gradient = one)
      .get();
  near({logprobs[0], entropy[0], static_cast<float>(gradient[0]), static_cast<float>(float16(2))},
       {-0.693, 0.693, 0.5, 2});
}

void use_metrics(backend::cpu& on) {
  const Eigen::Vector2d scores(0.9, 0.3);
  const batch data(column::prediction = scores, column::label = won, column::lower = won,
                   column::upper = won, column::weight = as_view(won));
  numbers bins(3);
  alone ranks;
  const diagnostics figures = across(ranks, on, [&] {
    return metrics::calibration{.bins = 1}(on, data, output::bins = reshape(bins, {1, 3})).get();
  });
  const diagnostic& brier = figures.at("brier");
  near({brier.value, brier.count, figures["ece"],
        figures.contains(figures.begin()->name) ? 1.0 : 0.0},
       {0.05, 2, 0.1, 1});
  near({metrics::auroc{}(on, data).get()["auroc"], metrics::coverage{}(on, data).get()["coverage"],
        metrics::effective_sample_size{}(on, data).get()["effective_sample_size"]},
       {1, 1, 1});
}

void use_planning(backend::cpu& on) {
  const group_index groups(on, std::vector{4, 4});
  numbers picked(2);
  judge::pick_labels{.per_group = 2, .seed = 1}(on, groups, picked).get();
  near(picked, {1, 1});
  near(judge::option_probabilities({"yes", "no"},
                                   {judge::alternative{.text = " Yes", .logprob = 0}}),
       won);
  near({judge::curriculum({{.progress = 0, .value = 0}, {2, 1}}, judge::easing::linear)(1)}, {0.5});
  const judge::windows cut = judge::cut_windows(reshape(won, {1, 2}), 32);
  near(as_numbers(std::vector{cut.turn_offsets[1], cut.turn_begin[1], cut.turn_end[1]}), {2, 1, 2});

  tree::search search({.gate = {},
                       .prune_below = 0.3,
                       .keep_best = 1,
                       .exploration = 1,
                       .expansions = 1,
                       .backup = {}});
  search.expand(tree::top,
                {{.value = 1, .sound = 1, .step_score = 1, .confidence = 0, .prior = 1}, {0, 0}});
  search.finish(search.select(1).at(0), 0.5);
  near({search.values()[0], search.rewards()[0], search.pruned(1) ? 1.0 : 0.0}, {1, 0.5, 1});
  const std::vector ids{5, 6};
  const tree::paths laid =
      tree::lay_out(tree::parent_rows(std::vector{0, 0}, ids, search.parents()), ids);
  near(as_numbers(std::vector{laid.leaves[1], laid.first_trained[1], laid.turn_offsets[1],
                              laid.turn_begin[1], laid.turn_end[1], laid.turn_node[1]}),
       {1, 0, 1, 0, 6, 1});
}

void use_fits() {
  const numbers ones{1, 1};
  near(fit::ridge{.penalty = 1e-9}(won, won, ones)(won), won);
  near(fit::logistic{.penalty = 1, .range = {}}(ones, won)(one), {0.5});
  near(fit::distil(ones, won, ones)(one), {0.5});
  near({fit::logistic_ratio{.penalty = 1}(won, won)(one)[0],
        fit::count_ratio{.smoothing = 1}(won, won)(one)[0]},
       ones);
  const std::vector ids{0, 1};
  const std::vector<bool> split = fit::split_by_prompt(ids, 0.5, 1);
  fit::range_judge judge(
      ids, won, won,
      {.scale = {.range = {}, .normalizer = fit::normalizer::none, .floor = 0.05},
       .scorer = fit::scorer_method::ridge,
       .ratio = fit::ratio_method::counts,
       .scorer_share = 0.5,
       .penalty = 1,
       .smoothing = 1,
       .seed = 1});
  judge.refresh(won);
  near({judge.calibration().scores()[0], judge.scorer()(one)[0]}, {1, split[0] ? 1.0 : 0.0});
  fit::calibration_set set(won, won, judge.settings().scale);
  set.reweigh(ones);
  const calibrate::conformal_cutoffs cutoffs(set, {.alpha = 0.5, .cap = 3});
  near({cutoffs(1), cutoffs.cap(), cutoffs.effective_sample_size(), set.weights()[0],
        set.scale().floor},
       {0, 3, 2, 1, 0.05});
  near(fit::online_probe(1, {.window = 8, .anchor = 1}).score_then_learn(one, one), {0.5});
}

template <class State>
State saved(const std::string& kind) {
  std::ifstream file("state/" + kind + ".state", std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  near({saved_kind(bytes) == kind ? 1.0 : 0.0}, one);
  return load<State>(save(load<State>(bytes)));
}

void use_state() {
  auto spread = saved<filter::spread_state>("spread_state");
  const filter::spread_schedule schedule{
      .ignored_steps = 5, .starting_steps = 5, .decay = 0.99, .factor = 0.5};
  spread.merge(spread);
  schedule.finish_step(spread);
  near({schedule.filter(spread).threshold, static_cast<double>(spread.finished_steps)},
       {0.354, 13});
  const moments returns = saved<calibrate::return_state>("return_state").returns;
  near({returns.count, returns.mean, returns.squares}, {2, 2, 2});
  near(saved<fit::linear_model>("linear_model")(one), {0.731});
  near(saved<fit::ratio_table>("ratio_table")(numbers{1, 7}), {2.333, 1});
  near(saved<fit::monotone_curve>("monotone_curve")(numbers{0.25}), {0.25});
  near({calibrate::conformal_cutoffs(saved<fit::calibration_set>("calibration_set"),
                                     {.alpha = 0.7})()},
       {3});
  const auto judge = saved<fit::range_judge>("range_judge");
  near({judge.predictions(one)[0], judge.weights(one)[0],
        static_cast<double>(judge.calibration().size())},
       {0.75, 15.5 / 10.5, 20});
  const auto probe = saved<fit::online_probe>("online_probe");
  near({probe.model()(one)[0], static_cast<double>(probe.remembered())}, {0.25, 4});
  near({saved<fit::online_recalibration>("online_recalibration").line().calibrate(0.9)}, {0.25});
}

}  // namespace

int main() {
  in_turn executor;
  backend::cpu on({.isa = backend::best_isa(), .executor = &executor});
  use_logits(on);
  use_metrics(on);
  use_planning(on);
  use_fits();
  use_state();
  return backend::available(on.settings().isa) && on.scratch_bytes() > 0 &&
                 *backend::name(on.settings().isa) != 0
             ? 0
             : 1;
}
