// Tests a policy against the laws that concepts/ states, on any back end.
#pragma once

#include <calibrant/advantage/pairwise.hpp>
#include <calibrant/backend/cpu.hpp>
#include <calibrant/calibrate/reliability_product.hpp>
#include <calibrant/concepts/row_reduction.hpp>
#include <calibrant/concepts/scan.hpp>
#include <calibrant/concepts/span_map.hpp>
#include <calibrant/concepts/turn_map.hpp>
#include <calibrant/detail/stages/law_trial.hpp>
#include <calibrant/loss.hpp>
#include <calibrant/pipeline.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

template <class First, class... Rest>
const char* first_name(list<First, Rest...> /*names*/) {
  return First::text;
}

struct law_outcome {
  std::vector<double> values;
  diagnostics stats;
};

inline void require_near(const char* law, double one, double other, double tolerance) {
  if (!same_reward(one, other) && !(math::abs(one - other) <= tolerance * (1 + math::abs(one))))
    fail("a law is broken: ", law, ", but ", one, " became ", other);
}

inline void require_agreement(const char* law, const std::vector<double>& one,
                              const std::vector<double>& other, double tolerance) {
  for (std::size_t i = 0; i < one.size(); ++i) require_near(law, one[i], other[i], tolerance);
}

template <class Real, class Names, class Output, class Backend, class Pools>
law_outcome run_trial(Backend& on, const auto& stages, const Pools& pools, bool reversed = false,
                      column_shift shift = {}) {
  law_trial<Real, Backend, Pools> trial(on, pools, reversed, shift);
  const auto output = trial.template blank<Output>();
  try {
    const diagnostics stats = stages(on, trial.batch_of(Names{}), output).get();
    law_outcome outcome{trial.read(output), stats};
    for (const diagnostic& each : stats) {
      if (!math::is_finite(each.value))
        fail("a law is broken: diagnostics are finite, but ", each.name, " is ", each.value);
    }
    return outcome;
  } catch (const data_error& fault) {
    fail("a law is broken, or a column needs values of your own: ", fault.what());
  }
}

template <class Part, class Names, class Output, class Backend>
void check_trials(Backend& on, const auto& stages, const auto& pools) {
  const auto run = [&](bool reversed, column_shift shift = {}) {
    return run_trial<double, Names, Output>(on, stages, pools, reversed, shift);
  };
  const auto [values, stats] = run(false);
  const law_outcome again = run(false);
  require_agreement("the same batch gives the same result", values, again.values, 0);
  for (const diagnostic& each : stats)
    require_near("the same batch gives the same diagnostics", each.value, again.stats[each.name],
                 0);
  require_agreement("the order of the rollouts does not matter", values, run(true).values, 1e-9);
  require_agreement("float and double agree", values,
                    run_trial<float, Names, Output>(on, stages, pools).values, 1e-3);
  // A table lies in one back end's memory, and a pipeline may hold one.
  if constexpr (!std::is_same_v<Backend, backend::cpu> && std::is_trivially_copyable_v<Part>) {
    backend::cpu host({.threads = 1});
    require_agreement("every back end agrees with the CPU",
                      run_trial<double, Names, Output>(host, stages, pools).values, values, 1e-9);
  }
  if constexpr (token_objective<policy_of<Part>> && !stops_gradient<policy_of<Part>>) {
    constexpr double step = 0x1p-24;
    const auto loss_at = [&](double shift) {
      return run(false, {first_name(reads_of<policy_of<Part>>{}), shift}).stats["loss"];
    };
    double slope = 0;
    for (const double value : values) slope += value;
    require_near("the slope is the loss's derivative",
                 (loss_at(step) - loss_at(-step)) / (2 * step), slope, 1e-6);
  }
}

/// A `check_batch` may refuse some optional columns.
template <class Names, class Backend, class Pools>
bool accepts_batch(Backend& on, const auto& part, const Pools& pools) try {
  law_trial<double, Backend, Pools> trial(on, pools);
  const auto data = trial.batch_of(Names{});
  if constexpr (requires { unwrap(part).check_batch(data); }) unwrap(part).check_batch(data);
  return true;
} catch (const error&) {
  return false;
}

/// Part tried inside Stages: without the columns that are optional, and then with its own.
template <class Reads, class Output, class Part, class... Pools>
void check_with_columns(auto& on, const Part& part, const auto& stages, const Pools&... given) {
  using needed = distinct<join<decltype(required_in(Reads{})), list<typename Pools::name...>>>;
  using all = distinct<join<needed, decltype(stored_names(typename policy_stage<Part>::reads{}))>>;
  static_assert((contains<typename Pools::name, decltype(stored_names(Reads{}))> && ...),
                "calibrant: check_laws is given values for a column that the policy does not read");
  const named_arguments<Pools...> pools{given...};
  check_trials<Part, needed, Output>(on, stages, pools);
  if constexpr (!std::is_same_v<all, needed>) {
    if (accepts_batch<all>(on, part, pools)) check_trials<Part, all, Output>(on, stages, pools);
  }
}

}  // namespace detail

/// Runs a policy, or a pipeline, on seeded batches with ties, empty rows and groups, and missing
/// values, and throws `error` with the first law that it breaks. Optional columns are tried absent
/// and present. Values are made up from 0 to 1, or from -1 to 1 if not by rollout, within each
/// column's domain. To choose them, name some on the host: `column::length = lengths`.
template <back_end Backend, class Part, class... Pools>
void check_laws(Backend& on, const Part& part, const Pools&... values) {
  using policy = detail::policy_of<Part>;
  if constexpr (pair_weighting<policy>) {
    for (int one = 0; one <= 16; ++one) {
      for (int other = 0; other < one; ++other)
        detail::require_near("a pair's weight is symmetric",
                             part.pair_weight(one / 16.0, other / 16.0),
                             part.pair_weight(other / 16.0, one / 16.0), 1e-12);
    }
    check_laws(on, advantage::pairwise{part}, values...);
  } else if constexpr (token_objective<policy>) {
    detail::check_with_columns<typename detail::policy_stage<Part>::reads,
                               detail::name_of<detail::of_loss::gradient>>(
        on, part,
        objective::aggregated{part, {.sampler_weight = objective::sampler_weighting::none}},
        values...);
  } else {
    using whole =
        std::conditional_t<reliability_factor<policy>, calibrate::reliability_product<Part>, Part>;
    using sequence = detail::sequence_for<whole>;
    detail::check_with_columns<typename sequence::reads,
                               detail::main_output<sequence::whole.gives>>(
        on, part, pipeline<whole>(whole(part)), values...);
  }
}

}  // namespace calibrant::inline CALIBRANT_RELEASE
