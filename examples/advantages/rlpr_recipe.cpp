#include <calibrant/backend/cpu.hpp>
#include <calibrant/recipes/rlpr.hpp>

#include "index_groups.hpp"
#include "recipe.hpp"
#include "state_file.hpp"

namespace advantages {
namespace {

using namespace calibrant;

std::vector<std::string> unused_in(const job& work) {
  if (work.path("--state").empty())
    return work.unused({"ignored_steps", "starting_steps", "decay", "factor"}, {},
                       "without --state");
  if (work.assigned.contains("threshold")) return work.unused({"factor"}, {}, "beside a threshold");
  return {};
}

answer compute_rlpr(const job& work) {
  const filter::spread_schedule schedule{work.whole_number("ignored_steps"),
                                         work.whole_number("starting_steps"),
                                         work.settings.at("decay"), work.settings.at("factor")};
  const saved_state saved(work.path("--state"));
  auto state = saved.exists() ? saved.as<filter::spread_state>() : filter::spread_state{};
  const filter::spread spread = work.assigned.contains("threshold")
                                    ? filter::spread{work.settings.at("threshold")}
                                    : schedule.filter(state);
  const auto rlpr = recipes::rlpr({.reward = {.pooling = work.choice<reward::pooling>("pooling"),
                                              .format_weight = work.settings.at("format_weight")},
                                   .filter = spread});
  const rollout_file& file = work.file;
  backend::cpu on;
  const auto groups = index_groups(on, file, file.groups());
  const lists<double> reference = file.number_lists("reference_logprobs");
  const lists<double> baseline = file.number_lists("baseline_logprobs", "reference_logprobs");

  std::vector<double> rewards(file.size());
  std::vector<double> advantages(file.size());
  std::vector<std::uint8_t> kept(file.size());
  const auto run_with = [&](auto... optional) {
    const batch data(groups, column::reference_offsets = reference.offsets,
                     column::reference_logprobs = reference.values,
                     column::baseline_logprobs = baseline.values, optional...);
    return rlpr(on, data, advantages, output::reward = rewards, output::kept = kept).get();
  };
  const auto format_ok = file.has("format_ok") ? file.flags("format_ok") : std::vector<double>{};
  const diagnostics stats =
      format_ok.empty() ? run_with() : run_with(column::format_ok = format_ok);
  state.record(stats);
  schedule.finish_step(state);
  return {{{"reward", std::move(rewards)},
           {"advantage", std::move(advantages)},
           {"kept", std::vector<bool>(kept.begin(), kept.end())}},
          stats,
          save(state),
          {join("step ", state.finished_steps, ", with the threshold ", spread.threshold)},
          unused_in(work)};
}

}  // namespace

std::vector<double> rlpr_scores(const rollout_file& file) {
  return std::get<std::vector<double>>(
      run(make_job(find_recipe("rlpr"), file, {})).fields[0].second);
}

recipe rlpr_recipe() {
  const filter::spread_schedule schedule;
  return {"rlpr",
          "GRPO on how much the reasoning raises the reference answer's probability",
          "lists `reference_logprobs` and `baseline_logprobs`; optional `format_ok`",
          "reward, advantage, kept",
          {{"pooling",
            0,
            "or geometric_mean or product, of the reference tokens' probabilities",
            {"mean", "geometric_mean", "product"}},
           {"format_weight", reward::reference_probability{}.format_weight,
            "the share of format_ok in the reward"},
           {"threshold", filter::spread{}.threshold,
            "the least std of rewards that keeps a group; if set, it overrides --state's"},
           {"ignored_steps", static_cast<double>(schedule.ignored_steps),
            "calls with --state that are not recorded"},
           {"starting_steps", static_cast<double>(schedule.starting_steps),
            "the calls after those, whose mean std starts the average"},
           {"decay", schedule.decay, "of that average"},
           {"factor", schedule.factor, "the threshold over that average"}},
          compute_rlpr,
          {"--state"},
          {"reference_mask"}};
}

}  // namespace advantages
