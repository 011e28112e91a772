// The judge's sources, calibrators and estimators for whole rollouts, against their references.
#include <numeric>

#include <calibrant/advantage/siblings.hpp>
#include <calibrant/calibrate/length_term.hpp>
#include <calibrant/calibrate/log_odds_line.hpp>
#include <calibrant/calibrate/monotone.hpp>
#include <calibrant/recipes/judged.hpp>
#include <calibrant/reward/judge_reply.hpp>
#include <calibrant/reward/rubric.hpp>

#include "conforms.hpp"
#include "judge_reference.hpp"

namespace conformance::judge_policies_cases {
namespace {

using namespace reference;

double first_best(const rollout& row) {
  const numbers p = options(row, 1);
  return std::isnan(p[0]) ? nan : static_cast<double>(std::ranges::max_element(p) - p.begin());
}

double sharpened(double p) {
  return 1 / (1 + std::exp(1) * std::pow(1 / std::clamp(p, 0.1, 0.9) - 1, 2));
}

double shortened(double reward, double length) {
  return reward < 0 ? reward : reward / std::max(1.0, 0.75 + length / 4);
}

double weighted(const rollout& row) {
  return std::inner_product(row.scores.begin(), row.scores.end(), row.score_confidences.begin(),
                            0.0);
}

}  // namespace

#define EACH(FORMULA) each_rollout(rows, [](const rollout& row) { return FORMULA; })
#define JUDGE column::judge = data.by_rollout(&rollout::judge)
#define GENUINE column::genuine = data.by_rollout(&rollout::genuine)
#define LOGITS column::option_logits = data.by_feature(&rollout::option_logits)
#define NODES                                         \
  column::parent = data.by_rollout(&rollout::parent), \
  column::value = data.by_rollout(&rollout::judge)

// clang-format off
CONFORMS(pipeline(reward::judge_reply{judge::yes_no{}, 0.7}), EACH(options(row, 0.7)[0]), LOGITS)
CONFORMS(pipeline(reward::judge_reply{judge::score{{1, 3}}}), EACH(1 + options(row, 1)[1] + 2 * options(row, 1)[2]), LOGITS)
CONFORMS(pipeline(reward::judge_reply{judge::choice{}}), EACH(first_best(row)), LOGITS)
CONFORMS(recipes::additive_judge({0.3}), batch_scaled(rows, EACH(row.reward + 0.3 * row.judge)), JUDGE, GENUINE)
CONFORMS(recipes::gated_judge(), batch_scaled(rows, EACH(row.reward < 0 ? row.reward + 0 * row.genuine : row.reward * row.genuine)), JUDGE, GENUINE)
CONFORMS(pipeline(reward::judged{}, calibrate::log_odds_line{2, -1, 0.1}), EACH(sharpened(row.judge)), JUDGE, GENUINE)
CONFORMS(pipeline(reward::judged{}, calibrate::monotone(rig.on, fit::isotonic{}(numbers{0.2, 0.7}, numbers{0, 1}))), EACH(std::clamp(2 * row.judge - 0.4, 0.0, 1.0)), JUDGE, GENUINE)
CONFORMS(pipeline(reward::rubric({0.5, 0, 0.25}), calibrate::length_term{1, 4}), EACH(shortened(rubric(row, {0.5, 0, 0.25}), row.weight)), GENUINE, column::process = data.by_rollout(&rollout::process), column::length = data.by_rollout(&rollout::weight), column::scores = data.by_feature(&rollout::scores), column::score_confidences = data.by_feature(&rollout::score_confidences))
MIXES(pipeline(reward::rubric{}), EACH(row.reward + weighted(row)), column::scores = data.by_feature(&rollout::scores), column::score_weights = data.by_feature(&rollout::score_confidences))
CONFORMS(pipeline(advantage::siblings{}), reference::tree(rows, false), NODES)
CONFORMS(pipeline(advantage::siblings{advantage::grpo{}, {.backup = {.use_mean = true}}}), reference::tree(rows, true), NODES)
// clang-format on

CASE("a line on log-odds refuses a reward that is no probability") {
  const batch data(column::reward = rig.put<double>({1, nan, 1.5}));
  expect_error("the reward, rollout 2: is outside 0 to 1", [&] {
    pipeline(calibrate::log_odds_line{})(rig.on, data, rig.blank<double>({3})).get();
  });
}

}  // namespace conformance::judge_policies_cases
