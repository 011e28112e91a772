// Programs that must not compile. MISUSE picks one, and the comment gives the compiler's first
// error. With no MISUSE the file must compile, so each failure is due to its own lines.
#include <vector>

#include <calibrant/advantage/gae.hpp>
#include <calibrant/advantage/pairwise.hpp>
#include <calibrant/advantage/whiten.hpp>
#include <calibrant/backend/cpu.hpp>
#include <calibrant/calibrate/active_labels.hpp>
#include <calibrant/calibrate/per_rollout.hpp>
#include <calibrant/concepts/span_map.hpp>
#include <calibrant/filter/rewards_differ.hpp>
#include <calibrant/recipes/trac.hpp>
#include <calibrant/reward/sum.hpp>

using namespace calibrant;

struct estimator {
  static double advantage(double reward, const reward_group& /*all*/) { return reward; }
};
struct two_roles : estimator {
  static bool keep(const reward_group& /*all*/) { return true; }
};
struct changing_validate : estimator {
  int checks = 0;
  void validate() { ++checks; }
};
struct ignored_reads : estimator {
  using reads = columns<column::length>;
};
struct changing_function {
  int calls = 0;
  double calibrate(double reward) { return reward + ++calls; }
};
struct stray_companion final : estimator {
  static double after_row() { return 0; }
};
struct wrong_terms : estimator {
  static summands<1> group_terms(double reward, double unread) { return {reward * unread}; }
};
struct note_by_value {
  using reports = notes<note::share<"high">>;
  static double calibrate(double reward, bool high) { return high ? 1 : reward; }
};
struct empty_table : estimator {
  fitted_table<double> table;
};
struct owns_memory : estimator {
  std::vector<double> values;
};
struct unfinished_row {
  static summands<1> reward_terms(float reward) { return {reward}; }
};
struct overloaded_role : estimator {
  static double calibrate(auto reward, auto unread, auto also_unread) {
    return reward * unread * also_unread;
  }
};
struct answering_validate : estimator {
  static bool validate() { return false; }
};
struct answering_check : estimator {
  static bool check_batch(const auto& /*data*/) { return false; }
};
struct changing_check final : estimator {
  int checks = 0;
  void check_batch(const auto& /*data*/) { ++checks; }
};
struct reads_as_value : estimator {
  columns<column::length> reads;
};
struct second_note_by_value {
  using reports = notes<note::share<"low">, note::share<"high">>;
  static double calibrate(double reward, bool& low, bool high) { return low || high ? 1 : reward; }
};
struct plan_for_column {
  using reads = columns<column::judge>;
  static summands<1> group_terms(double reward, double judge) { return {reward * judge}; }
  static double batch_plan(const moments& all) { return all.mean; }
  static double advantage(double reward, const summands<1>& /*all*/, double judge) {
    return reward * judge;
  }
};
struct reading_factor : calibrate::discrimination {
  using reads = columns<column::length>;
};

struct no_role {
  static void map_group(span_of<const double> /*rewards*/, span_of<double> /*advantages*/) {}
};
struct result_by_value {
  using role = as_calibrator<per_token, per_rollout>;
  static void map_row(span_of<const double> /*rewards*/, double /*reward*/) {}
};
struct unused_scratch : no_role {
  using role = as_estimator<per_rollout>;
  using scratch = temporaries<double>;
};

struct token_output {
  using reports = notes<note::output<output::returns>>;
  static double calibrate(double reward, double& returns) { return returns = reward; }
};

auto misuse(backend::cpu& on, const group_index<backend::cpu>& groups, view<float> floats,
            [[maybe_unused]] view<double> doubles) {
  const batch rewards(groups, column::reward = floats);
  const pipeline grpo(advantage::grpo{});
#if MISUSE == 1  // the batch lacks the column `logprobs`
  return recipes::trac()(on, rewards, floats);
#elif MISUSE == 2   // this pipeline needs groups
  return grpo(on, batch(column::reward = floats), floats);
#elif MISUSE == 3   // insert calibrate::token_mean or calibrate::token_sum
  return pipeline(reward::teacher_logprob{}, advantage::grpo{});
#elif MISUSE == 4   // insert advantage::broadcast
  return pipeline(advantage::grpo{}, advantage::whiten{});
#elif MISUSE == 5   // the stages must run source, calibrators, filter, estimator
  return pipeline(advantage::grpo{}, reward::outcome{});
#elif MISUSE == 6   // a pipeline has one advantage estimator
  return pipeline(advantage::grpo{}, advantage::gae{});
#elif MISUSE == 7   // a factor goes inside calibrate::reliability_product
  return pipeline(reward::teacher_logprob{}, calibrate::confidence{});
#elif MISUSE == 8   // nothing in this call writes the output `returns`
  return grpo(on, rewards, floats, output::returns = floats);
#elif MISUSE == 9   // token columns and outputs must all hold float, or all double
  return grpo(on, batch(groups, column::reward = floats, column::values = doubles), floats);
#elif MISUSE == 10  // is not in this back end's memory space
  return grpo(on, rewards, device_view(floats.data(), {1}));
#elif MISUSE == 11  // a view of a temporary container would dangle
  return batch(column::reward = std::vector<float>(2));
#elif MISUSE == 12  // an output must be writable
  return grpo(on, rewards, view<const float>(floats));
#elif MISUSE == 13  // offsets and masks must hold integers
  return batch(column::mask = floats);
#elif MISUSE == 14  // group ids must be integers
  return group_index(on, floats).rollouts();
#elif MISUSE == 15  // the same name is given twice
  return batch(column::reward = floats, column::reward = doubles);
#elif MISUSE == 16  // insert calibrate::turn_mean or calibrate::turn_sum
  return pipeline(reward::given_turns{}, advantage::pairwise{});
#elif MISUSE == 17  // insert calibrate::midpoint
  return pipeline(reward::judge_interval{}, advantage::gae{});
#elif MISUSE == 18  // insert advantage::onto_tokens
  return pipeline(reward::given_turns{}, advantage::gae{});
#elif MISUSE == 19  // insert calibrate::midpoint
  return pipeline(reward::sum(reward::judge_interval{}, reward::teacher_logprob{}));
#elif MISUSE == 20  // reward::sum adds several
  return pipeline(reward::outcome{}, reward::teacher_logprob{});
#elif MISUSE == 21  // a pipeline that serves as a source has no estimator
  return pipeline(reward::weighted(2, grpo));
#elif MISUSE == 22  // `keep` would never be called
  return pipeline(two_roles{});
#elif MISUSE == 23  // `validate` must be const
  return pipeline(changing_validate{});
#elif MISUSE == 24  // with one column for each of its `reads`
  return pipeline(ignored_reads{});
#elif MISUSE == 25  // `calibrate` must be const or static
  return pipeline(changing_function{});
#elif MISUSE == 26  // `after_row` would never be called
  return pipeline(stray_companion{});
#elif MISUSE == 27  // `group_terms` must be const or static
  return pipeline(wrong_terms{});
#elif MISUSE == 28  // a reference for each of its `reports`
  return pipeline(note_by_value{});
#elif MISUSE == 29  // `table` stays empty
  return pipeline(empty_table{});
#elif MISUSE == 30  // a policy must be trivially copyable
  return pipeline(owns_memory{});
#elif MISUSE == 31  // `row_reward` must be const or static
  return pipeline(unfinished_row{});
#elif MISUSE == 32  // `group_weight` takes no `reads`
  return pipeline(calibrate::reliability_product(reading_factor{}));
#elif MISUSE == 33  // name the source beside this filter
  return pipeline(filter::rewards_differ{}, advantage::pairwise{});
#elif MISUSE == 34  // `calibrate` would never be called
  return pipeline(overloaded_role{});
#elif MISUSE == 35  // take no argument, and return void
  return pipeline(answering_validate{});
#elif MISUSE == 36  // `reads`, `row_reads` and `reports` are public types
  return pipeline(reads_as_value{});
#elif MISUSE == 37  // a reference for each of its `reports`
  return pipeline(second_note_by_value{});
#elif MISUSE == 38  // `advantage` must be const or static
  return pipeline(plan_for_column{});
#elif MISUSE == 39  // and return void or a warning's text
  return pipeline(answering_check{})(on, rewards, floats);
#elif MISUSE == 40  // `check_batch` must be const
  return pipeline(changing_check{})(on, rewards, floats);
#elif MISUSE == 41  // undoes a trust that the group shares; use advantage::dr_grpo
  return pipeline(calibrate::reliability_product(calibrate::expertise{}), calibrate::token_mean{},
                  grpo);
#elif MISUSE == 42  // follow the budget with advantage::dr_grpo or advantage::rloo
  const pipeline corrected(reward::judged{}, calibrate::active_labels(on, judge::budget()));
  return pipeline(reward::sum(reward::outcome{}, corrected), grpo);
#elif MISUSE == 43  // a budget's rewards are right only on average
  return pipeline(calibrate::active_labels(on, judge::budget()), filter::rewards_differ{});
#elif MISUSE == 44  // beside a `role`, where each is a `span_of`
  return pipeline(no_role{});
#elif MISUSE == 45  // `map_row` must be const or static
  return pipeline(result_by_value{});
#elif MISUSE == 46  // `map_group` must be const or static
  return pipeline(unused_scratch{});
#elif MISUSE == 47  // needs an estimator
  return pipeline(advantage::sum(grpo, reward::outcome{}));
#elif MISUSE == 48  // only the first term of advantage::sum may have a filter
  return pipeline(advantage::sum(grpo, pipeline(filter::rewards_differ{}, grpo)));
#elif MISUSE == 49  // this estimator has its own source
  return pipeline(calibrate::token_sum{}, advantage::sum(grpo, grpo));
#elif MISUSE == 50  // only a scan or a loss `reports` an output by token
  return pipeline(token_output{})(on, batch(column::reward = floats), floats);
#else
  return grpo(on, rewards, floats);
#endif
}
