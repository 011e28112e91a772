// A user of release 0.1: its headers, and every pipeline stage with every option.
#include <calibrant/advantage/batch_scaled.hpp>
#include <calibrant/advantage/broadcast.hpp>
#include <calibrant/advantage/decoupled.hpp>
#include <calibrant/advantage/dr_grpo.hpp>
#include <calibrant/advantage/gae.hpp>
#include <calibrant/advantage/grpo.hpp>
#include <calibrant/advantage/label_budget.hpp>
#include <calibrant/advantage/of_nodes.hpp>
#include <calibrant/advantage/onto_tokens.hpp>
#include <calibrant/advantage/opo.hpp>
#include <calibrant/advantage/pairwise.hpp>
#include <calibrant/advantage/pass_at_k.hpp>
#include <calibrant/advantage/remax.hpp>
#include <calibrant/advantage/reshaped.hpp>
#include <calibrant/advantage/rloo.hpp>
#include <calibrant/advantage/siblings.hpp>
#include <calibrant/advantage/turns.hpp>
#include <calibrant/advantage/uarm.hpp>
#include <calibrant/advantage/whiten.hpp>
#include <calibrant/backend/cpu.hpp>
#include <calibrant/calibrate/confidence.hpp>
#include <calibrant/calibrate/conformal.hpp>
#include <calibrant/calibrate/discrimination.hpp>
#include <calibrant/calibrate/expertise.hpp>
#include <calibrant/calibrate/interval_point.hpp>
#include <calibrant/calibrate/length_term.hpp>
#include <calibrant/calibrate/log_odds_line.hpp>
#include <calibrant/calibrate/monotone.hpp>
#include <calibrant/calibrate/potential_shaping.hpp>
#include <calibrant/calibrate/reliability_product.hpp>
#include <calibrant/calibrate/return_scale.hpp>
#include <calibrant/filter/rewards_differ.hpp>
#include <calibrant/filter/spread.hpp>
#include <calibrant/judge/gate.hpp>
#include <calibrant/objective/clipped.hpp>
#include <calibrant/objective/token_loss.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/recipes/judged.hpp>
#include <calibrant/recipes/range_grpo.hpp>
#include <calibrant/recipes/rlpr.hpp>
#include <calibrant/recipes/trac.hpp>
#include <calibrant/recipes/whitened.hpp>
#include <calibrant/reward/given.hpp>
#include <calibrant/reward/judge_interval.hpp>
#include <calibrant/reward/judge_reply.hpp>
#include <calibrant/reward/judged_outcome.hpp>
#include <calibrant/reward/partial_score.hpp>
#include <calibrant/reward/reference_probability.hpp>
#include <calibrant/reward/rubric.hpp>
#include <calibrant/reward/scorer.hpp>
#include <calibrant/reward/teacher_logprob.hpp>
#include <calibrant/reward/top_k_entropy.hpp>
#include <calibrant/reward/window_progress.hpp>

#include "near.hpp"

using namespace calibrant;

CALIBRANT_COLUMN(bonus, per_rollout, accepts::finite);

/// One policy of each concept.
struct own {
  using reads = columns<bonus>;
  static constexpr const char* name = "own";
  reward_range range{};

  void validate() const { check_setting("own", range.span(), accepts::positive); }
  CALIBRANT_HOST_DEVICE static double reward(double x) {
    return math::clamp(x, 0.0, math::infinity());
  }
  template <class Real>
  static Real token_reward(Real x) {
    return math::select(math::is_missing(x), x, math::abs(x));
  }
  static double calibrate(double r, double x) {
    return math::max(r, math::min(math::sqrt(x), math::log(x)));
  }
  template <class Real>
  static Real token_weight(Real x) {
    return math::exp(-x);
  }
  static double rollout_weight(double x) { return math::sigmoid(x); }
  static double group_weight(group<scored_rollout> all) {
    return all[0].reward * all[0].mean_token_reward * all[0].tokens;
  }
  static bool keep(const reward_group& all) {
    return math::both(!all.flat(), math::either(all.stddev() > 0, math::is_finite(all.mean())));
  }
  static double advantage(double r, const reward_group& all) {
    return r - all.highest() + all.second_highest() + all.statistics().sample_variance();
  }
  static interval bounds(double x) { return {x, x}; }
  static double reduce(interval x) {
    return x.contains(x.lower) ? x.midpoint() : x.upper + x.width();
  }
  static double advantage(interval, const interval_group& all) {
    return all.midpoints().mean + all.widths().population_variance();
  }
  static double pair_weight(double a, double b) { return a + b; }
  static double answer(group<double> p) { return *p.begin() * static_cast<double>(p.size()); }
  static double gate(double safety, double change) { return safety * change; }
};
static_assert(rollout_source<own> && token_source<own> && rollout_calibrator<own> &&
              token_factor<own> && rollout_factor<own> && group_factor<own> &&
              reliability_factor<own> && group_filter<own> && group_estimator<own> &&
              interval_source<own> && interval_reducer<own> && interval_estimator<own> &&
              pair_weighting<own> && judge_question<own> && safety_gate<own>);

int main() {
  backend::cpu on({.threads = 1, .isa = backend::isa::portable, .executor = nullptr, .grain = 64});
  const std::vector<index_t> ids = number_ids(std::vector<std::string>{"a", "a"});
  group_index groups(on, ids, std::vector{0, 1});
  groups.assign(on, fixed_groups{.rollouts = 2, .size = 2});

  // Two rollouts of one token and one turn each.
  const numbers won{1, 0}, ones{1, 1}, zeros{0, 0}, halves{0.5, 0.5}, minus{-1, -1},
      eye{1, 0, 0, 1};
  const std::vector offsets{0, 1, 2}, mask{1, 1};
  const auto pairs = view(eye.data(), {2, 2}, {2, 1});
  namespace c = column;
  const batch data(
      groups, c::offsets = offsets, c::mask = mask, c::reference_offsets = offsets,
      c::reference_mask = mask, c::turn_offsets = offsets, c::turn_mask = mask, c::reward = won,
      c::token_rewards = won, c::turn_rewards = won, c::reward_parts = pairs,
      c::greedy_reward = halves, c::logprobs = minus, c::teacher_logprobs = zeros,
      c::teacher_entropy = zeros, c::teacher_pass_rate = halves, c::reference_logprobs = zeros,
      c::baseline_logprobs = minus, c::format_ok = won, c::values = halves,
      c::bootstrap_value = zeros, c::lower = zeros, c::upper = won, c::prediction = won,
      c::weight = ones, c::state = pairs, c::option_probabilities = pairs, c::judge = halves,
      c::genuine = halves, c::process = ones, c::scores = pairs, c::score_confidences = pairs,
      c::length = ones, c::progress = won, c::safe = ones, c::healthy = halves,
      c::turn_begin = zeros, c::turn_end = ones, c::parent = minus, c::value = halves,
      c::turn_node = won, c::node_advantages = won, c::advantage = won, c::old_logprobs = minus,
      c::sampler_logprobs = minus, c::ref_policy_logprobs = minus, c::entropy = ones, bonus = won);
  numbers out(2), second(2), third(2);
  const auto on_batch = [&](const auto& given, const auto& stages, const auto&... outputs) {
    const result<backend::cpu> pending = stages(on, given, out, outputs...);
    pending.get();
    return out;
  };
  const auto run = [&](const auto&... stages) { return on_batch(data, pipeline(stages...)); };
  const numbers apart{0.707, -0.707}, centred{0.5, -0.5}, unit{1, -1};

  near(run(reward::outcome{}, advantage::grpo{.epsilon = 0, .keep_lone_reward = false}), apart);
  near({run(advantage::grpo::verl())[0], run(advantage::grpo::trl())[1]}, apart);
  near(run(filter::rewards_differ{}, advantage::dr_grpo{}), centred);
  near(run(reward::prediction{}, advantage::rloo{}), unit);
  near(run(advantage::batch_scaled{.epsilon = 0}), unit);
  near(run(advantage::opo{}), centred);
  near(run(advantage::pass_at_k{.epsilon = 0, .divide_by_std = false}), won);
  near(run(advantage::decoupled(weight_list{1, 0}, advantage::grpo{})), apart);
  near(run(advantage::remax{}), centred);
  near(run(reward::given_tokens{}, advantage::discounted_return{.gamma = 0.5}), won);
  near(run(advantage::dr_grpo{}, advantage::broadcast{}, advantage::whiten{.epsilon = 1e-9}),
       apart);
  near(on_batch(data, recipes::reinforce_plus_plus(0.5)), apart);
  near(on_batch(data, recipes::reinforce_plus_plus_baseline()), apart);
  near(on_batch(data, recipes::gdpo({1, 0})), apart);

  const reward::teacher_logprob teacher{.clip = 5,
                                        .student_temperature = 1,
                                        .teacher_temperature = 2,
                                        .allow_different_temperatures = true};
  near(on_batch(data, recipes::trac({.beta = 1, .teacher = teacher, .grpo = {}})), apart);
  near(run(teacher,
           calibrate::reliability_product(calibrate::expertise{}, calibrate::linear_confidence(9)),
           advantage::reshaped(advantage::dr_grpo{}, {.beta = 1})),
       won);
  static_assert(group_factor<calibrate::discrimination> && token_factor<calibrate::confidence>);
  const reward::reference_probability reference{
      .pooling = reward::pooling::product, .subtract_baseline = false, .format_weight = 0.5};
  near(on_batch(data,
                recipes::rlpr(
                    {.reward = reference, .filter = filter::spread{.threshold = 0.1}, .grpo = {}}),
                output::reward = second, output::kept = third),
       apart);
  near({second[1], third[1], reward::top_k_entropy(numbers{-std::log(2)})}, {0.5, 1, 0.693});

  const objective::clipped loss{.clip_low = 0.2,
                                .clip_high = 0.2,
                                .sampler_cap = 2,
                                .entropy_bonus = 1,
                                .kl_weight = 1,
                                .kl = objective::kl_estimator::k2,
                                .aggregate = objective::aggregation::constant,
                                .divisor = 4};
  near(on_batch(data, loss, output::entropy_gradient = second), {-0.25, 0});
  near({second[0], recipes::rlpr_objective().clip_high}, {-0.25, 0.27});

  near(run(reward::judge_interval{.range = {.lowest = 0, .highest = 1}}, calibrate::lower_bound{}),
       zeros);
  near({run(calibrate::upper_bound{})[0], run(calibrate::midpoint{})[0]}, {1, 0.5});
  near(run(advantage::pairwise{advantage::inverse_width{.reference_width = 1}}), {0.125, -0.125});
  near(run(advantage::pairwise{advantage::inverse_square_width{.reference_width = 1}}),
       {0.125, -0.125});
  near(run(advantage::uarm({.alpha = 0.1, .zeta = 0})), zeros);
  const auto exact = fit::calibration_set::from_scores(numbers(9, 0));
  near(run(reward::prediction{},
           calibrate::conformal(on, exact, {.alpha = 0.1, .cap = 2, .cap_quantile = 1})),
       won);
  near(on_batch(data,
                recipes::range_grpo(on, exact,
                                    {.alpha = 0.1, .cap_quantile = 0.95, .reference_width = 0.2}),
                output::lower = second, output::upper = third),
       centred);
  const fit::linear_model model{.coefficients = {1, 0},
                                .centres = {0, 0},
                                .intercept = 0,
                                .link = fit::link::identity,
                                .range = {}};
  near(run(reward::scorer(on, model), calibrate::monotone(on, fit::isotonic{}(won, won))), won);

  near(on_batch(data, pipeline(reward::judge_reply{judge::yes_no{}, 1}),
                output::confidence = second),
       won);
  near({run(reward::judge_reply{judge::score{.range = {1, 3}}})[1],
        run(reward::judge_reply{judge::choice{}})[1]},
       {3, 1});
  near(run(reward::partial_score{.range = {}}), {0, 1});
  near(run(reward::judged{}, calibrate::log_odds_line{.slope = 1, .intercept = 1, .margin = 0.1}),
       {0.731, 0.731});
  near(run(reward::additive{.judge_weight = 1},
           calibrate::length_term{.free_length = 0, .halving_length = 1}),
       {0.75, 0.25});
  near(run(reward::gated{}), {0.5, 0});
  near({on_batch(data, recipes::additive_judge({0.2}))[0],
        on_batch(data, recipes::gated_judge())[1]},
       unit);
  near(run(reward::rubric({1, 1},
                          {.verifier_weight = 1, .gate = {.base = 0.2, .scale = 0.5, .floor = 0}})),
       {3, 2});
  const batch labelled(groups, c::judge = halves, c::label = won, c::option_logits = pairs,
                       c::normalizer = ones);
  near(on_batch(labelled, recipes::label_budget()), centred);
  near(on_batch(labelled, pipeline(reward::judged{}, advantage::label_budget{})), centred);

  near(run(advantage::turns{advantage::gate_gains{}}), unit);
  near(run(advantage::turns{advantage::gate_gains_and_losses{}}, advantage::onto_tokens{}), unit);
  near(run(reward::window_progress{}), {0.5, 0});
  near(run(advantage::of_nodes{}), {0, 1});
  near(run(advantage::siblings{
           advantage::dr_grpo{},
           {.backup = {.own_share = 0, .use_mean = true}, .ancestor_weight = 0, .range = {}}}),
       centred);
  const batch steps(c::offsets = offsets, c::token_rewards = won, c::values = halves,
                    c::terminated = ones, c::truncated = zeros, c::next_values = zeros,
                    c::potential = halves, c::next_potential = ones, c::token_advantages = won);
  const pipeline control(
      calibrate::potential_shaping{.gamma = 1},
      calibrate::return_scale{.state = {}, .gamma = 1, .clip = 9, .epsilon = 1e-9},
      advantage::gae{.gamma = 1, .lambda = 1});
  near(on_batch(steps, control, output::returns = second), {0.5, -1.5});

  const numbers bad{0, math::infinity()};
  try {
    on_batch(batch(c::reward = bad), pipeline(reward::outcome{}));
    return 1;
  } catch (const data_error& fault) {
    const error& base = fault;
    return fault.argument() == "reward" && fault.row() == 1 && fault.position() == -1 &&
                   std::string_view(base.what()).ends_with(fault.cause())
               ? 0
               : 1;
  }
}
