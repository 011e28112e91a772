// A user of release 0.2: a policy of each shape that it adds, with all that a policy can ask for.
#include <calibrant/calibrant.hpp>
#include <calibrant/concepts/arguments.hpp>
#include <calibrant/concepts/comparison.hpp>
#include <calibrant/concepts/loss.hpp>
#include <calibrant/concepts/policy.hpp>
#include <calibrant/concepts/rollout_map.hpp>
#include <calibrant/concepts/row_reduction.hpp>
#include <calibrant/concepts/scan.hpp>
#include <calibrant/concepts/summary.hpp>
#include <calibrant/concepts/token_map.hpp>
#include <calibrant/concepts/turn_map.hpp>
#include <calibrant/laws.hpp>

#include "../0.1/near.hpp"

using namespace calibrant;

CALIBRANT_COLUMN(parts, per_feature, accepts::finite);

/// A source with a table, rows of features, and notes.
struct looked_up {
  using reads = columns<parts, column::in_place<column::state>, column::if_given<column::genuine>>;
  using reports = notes<note::mean<"first">, note::share<"large">, note::ratio<"balance">,
                        note::warning<"odd", "is odd", 10>, note::refusal<"parts", "is negative">,
                        note::output<output::confidence>,
                        note::if_given<column::genuine, note::share<"doubted">>>;
  fitted_table<double> table{};

  void check_batch(const auto& /*data*/) const {
    if (table.size() != 2) throw_error("the table has ", table.size(), " entries");
  }
  double reward(feature_row row, const auto& state, double genuine, double& first, bool& large,
                summands<2>& balance, bool& odd, bool& negative, double& confidence,
                bool& doubted) const {
    confidence = first = row[0];
    odd = large = row[0] > 2;
    balance = {row[0], row[row.size() - 1]};
    negative = row[0] < 0;
    doubted = genuine < 1;
    return table[1] * state[0] * math::value_or(genuine, 1);
  }
};

/// An estimator with its own summary of a group, and a plan from the whole batch.
struct planned {
  using reads = columns<column::episode_total<column::length>>;
  using reports = notes<note::group_share<"long_groups">>;
  using plan_reports = notes<note::mean<"total">>;

  static summands<2> group_terms(double r, double length) { return {r * length, length}; }
  static summands<1> batch_terms(const summands<2>& sums) { return {sums[1]}; }
  static double batch_plan(const summands<1>& all, double& total) { return total = all[0]; }
  static double advantage(double r, const summands<2>& sums, double plan, double /*length*/,
                          bool& is_long) {
    is_long = sums[1] > 3;
    return (r - sums[0] / sums[1]) / plan;
  }
};

struct floored {
  static constexpr bool sees_missing = true;
  static const char* check_batch(const auto& /*data*/) { return nullptr; }
  static double calibrate(double r) { return math::value_or(r, 0); }
};

/// Returns of the rewards plus the next value, which start from the last value.
struct looking_ahead {
  using reads = columns<column::next<column::values, column::bootstrap_value>>;
  using row_reads = columns<column::last<column::values>>;
  using row_reports = notes<note::mean<"last_value">>;

  static double after_row(double last, double& noted) { return noted = last; }
  template <class Real>
  CALIBRANT_INLINE static scan_step scan_back(Real r, Real next) {
    return {.add = r + next, .keep = 0.5};
  }
};

template <class Step>
struct stepping {
  using reads = columns<column::values, column::old_values>;
  using reports = notes<note::only_where<column::old_values>>;
  using same_tokens = reads;
  static Step scan_back(auto r, auto /*value*/, auto /*old*/, bool& used) {
    used = r > 0;
    return {};
  }
};
struct discounting : stepping<discounted_step> {
  static double scan_discount() { return 0.5; }
  static std::optional<looking_ahead> output_scan() { return {}; }
};
static_assert(backward_scan<discounting> && backward_scan<stepping<varying_step>> &&
              backward_scan<stepping<shared_step>>);
static_assert(discounted_step{.value = 1, .add = 2}.add == 2 &&
              varying_step{.value = 1, .add = 2, .keep = 3}.keep == 3 &&
              shared_step{.value = 1, .share = 2, .add = 3, .keep = 4}.keep == 4);

struct widening {
  static interval calibrate_interval(interval r) { return {r.lower / 2, r.upper}; }
};
struct scaling {
  static discounting batch_scan() { return {}; }
  static double batch_plan(const moments& all) { return all.mean; }
  template <class Real>
  static Real calibrate_token(Real r, double plan) {
    return r * math::narrow<Real>(plan);
  }
};
struct copying {
  static auto onto_token(auto advantage) { return advantage; }
};
struct negating {
  static auto finish_token(auto advantage) { return -advantage; }
};
static_assert(interval_calibrator<widening> && token_calibrator<scaling> &&
              token_broadcast<copying> && token_finisher<negating>);

struct by_turn {
  using reads = columns<column::progress>;
  static double turn_reward(double progress) { return progress; }
};
struct by_span {
  using reads = columns<column::progress>;
  static double span_reward(double progress) { return progress; }
};
struct to_span {
  static double onto_span(double advantage) { return advantage; }
};
static_assert(turn_source<by_turn> && span_source<by_span> && span_broadcast<to_span>);

struct per_length {
  using row_reads = columns<column::length>;
  static double row_reward(summands<1> sums, double count, double length) {
    return sums[0] / (count + length);
  }
};
struct of_row : per_length {
  using reads = columns<column::logprobs>;
  static summands<1> row_terms(auto logprob) { return {math::wide_exp_of_minus(-logprob)}; }
};
struct of_tokens : per_length {
  static summands<1> reward_terms(auto r) { return {r}; }
};
struct of_turns : per_length {
  static summands<1> turn_terms(double r) { return {r}; }
};
static_assert(row_source<of_row> && token_reducer<of_tokens> && turn_reducer<of_turns>);

int main() {
  backend::cpu on;
  const group_index groups(on, std::vector{0, 0});
  const numbers features{1, 2, 3, 6}, states{1, 3}, lengths{3, 1};
  numbers got(2), confidence(2);

  // The rewards are 2 and 6, and their mean by length is 3.
  const pipeline stages(with_table(on, numbers{0, 2}, looked_up{}), floored{}, planned{});
  const batch data(groups, parts = reshape(features, {2, 2}),
                   column::state = reshape(states, {2, 1}), column::length = lengths);
  const diagnostics stats = stages(on, data, got, output::confidence = confidence).get();
  near(got, {-0.25, 0.75});
  near(confidence, {1, 3});
  near({stats["first"], stats["large"], stats["balance"], stats["long_groups"], stats["total"]},
       {2, 0.5, 0.5, 1, 4});
  if (stats.contains("doubted") || stats.warnings().at(0) != "odd: is odd") return 1;

  const std::vector offsets{0, 2};
  const numbers after{4};
  const batch row(column::offsets = offsets, column::token_rewards = lengths,
                  column::values = states, column::bootstrap_value = after);
  near({pipeline(looking_ahead{})(on, row, got).get()["last_value"]}, {3});
  near(got, {3 + 3 + 6.5 / 2, 1 + 4 + 3.0 / 2});

  check_laws(on, floored{}, column::reward = lengths);
  validate_inner(widening{});
  near({accepts::rounding_slack * 1000, accepts::open_unit.highest, accepts::flag.lowest,
        accepts::logprob.highest * 1000, accepts::flag.whole_numbers ? 1.0 : 0.0},
       {1, 1, 0, 1, 1});
  near({math::has_fraction(0.5) ? 1.0 : 0.0,
        static_cast<double>(math::first_where(0, 9, [](index_t i) { return i > 3; }))},
       {1, 4});
}
