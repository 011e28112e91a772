// Saved state, as it is and with its size and checksum made right. What loads is saved again, and
// used.
#include <cstdint>

#include <calibrant/calibrate/adaptive_level.hpp>
#include <calibrant/calibrate/conformal_cutoffs.hpp>
#include <calibrant/calibrate/return_scale.hpp>
#include <calibrant/filter/spread.hpp>
#include <calibrant/fit/isotonic.hpp>
#include <calibrant/fit/online_judge.hpp>
#include <calibrant/fit/range_judge.hpp>
#include <calibrant/judge/budget.hpp>
#include <calibrant/metrics/gaming.hpp>
#include <calibrant/saved_state.hpp>

#include "require.hpp"

using namespace calibrant;

namespace {

const std::vector<double> values{0.25, 1, 0};

template <class State>
void try_as(const std::string& kind, std::string_view bytes, void (*use)(State&)) {
  if (kind != detail::state_access::kind<State>) return;
  auto state = load<State>(bytes);
  // A budget or a watch of release 0.2 is migrated as it loads.
  const bool migrates = kind == "budget" || kind == "gaming_watch";
  const std::string saved = migrates ? save(state) : std::string(bytes);
  require(save(load<State>(saved)) == saved, "what loads is saved unchanged");
  use(state);
}

void use_set(const fit::calibration_set& set) {
  require(calibrate::conformal_cutoffs(set, {.alpha = 0.5, .cap_quantile = 0.9})(1) >= 0,
          "a cutoff is a score");
}

void try_each_kind(std::string_view bytes) try {
  const std::string kind = saved_kind(bytes);
  try_as<filter::spread_state>(kind, bytes,
                               [](auto& state) { filter::spread_schedule{}.finish_step(state); });
  try_as<calibrate::return_state>(kind, bytes, [](auto& state) { state.returns.add(1); });
  try_as<fit::linear_model>(kind, bytes, [](auto& model) { static_cast<void>(model(values)); });
  try_as<fit::ratio_table>(kind, bytes, [](auto& table) { static_cast<void>(table(values)); });
  try_as<fit::monotone_curve>(kind, bytes, [](auto& curve) { static_cast<void>(curve(values)); });
  try_as<fit::online_probe>(kind, bytes,
                            [](auto& probe) { probe.score_then_learn(values, values); });
  try_as<fit::online_recalibration>(kind, bytes,
                                    [](auto& judge) { judge.score_then_learn(values, values); });
  try_as<judge::budget>(kind, bytes, [](auto& budget) { static_cast<void>(budget.pick(values)); });
  try_as<fit::mix>(kind, bytes, [](auto& mix) {
    fit::signals given;
    for (const std::string& name : mix.names()) given.add(name, values);
    static_cast<void>(mix.predictions(given, std::vector{0, 0, 1}));
  });
  try_as<metrics::gaming_watch>(kind, bytes, [](auto& watch) {
    watch.record({{0, 1, 2}, values, values});
    static_cast<void>(watch.report());
  });
  try_as<calibrate::adaptive_level>(
      kind, bytes, [](auto& level) { require(level.alpha() > 0, "alpha is above 0"); });
  try_as<fit::calibration_set>(kind, bytes, [](auto& set) {
    use_set(set);
    set.reweigh(std::vector<double>(set.size(), 1));
  });
  try_as<fit::range_judge>(kind, bytes, [](auto& judge) {
    static_cast<void>(judge.predictions(values));
    static_cast<void>(judge.weights(values));
    judge.refresh(values);
    use_set(judge.calibration());
  });
} catch (const error&) {
}

std::string resealed(std::string_view bytes) {
  detail::state_writer out{std::string(bytes.substr(0, 16))};
  out(bytes.size());
  out.bytes += bytes.substr(24, bytes.size() - 32);
  out(detail::checksum(out.bytes));
  return out.bytes;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  try_each_kind(bytes);
  if (size >= 32) try_each_kind(resealed(bytes));
  return 0;
}
