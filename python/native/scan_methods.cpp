// The methods that scan each row from its end.
#include <calibrant/advantage/gae.hpp>
#include <calibrant/advantage/remax.hpp>
#include <calibrant/advantage/vtrace.hpp>
#include <calibrant/calibrate/return_scale.hpp>

#include "registry.hpp"

namespace NATIVE_PLACE {
namespace {

/// A scan is slow to compile, so each has only the forms that Python calls. With TakesOutcome it
/// can also pay a rollout's `reward` at the last token, in the same pass.
template <bool TakesOutcome, bool EndsEpisodes = true, class Make>
methods::entry scan(const char* name, Make /*make*/) {
  description about = describe<detail::sequence_for<std::invoke_result_t<Make, const job&>>>();
  about.traits["takes_outcome"] = TakesOutcome;
  const method run = [](const job& w) {
    if (!EndsEpisodes && w.has("terminated")) throw_error("ReMax needs one episode a row");
    if constexpr (TakesOutcome) {
      if (!w.has("token_rewards")) return w.run<false>(pipeline(reward::outcome{}, Make{}(w)));
    }
    return w.run<EndsEpisodes>(pipeline(Make{}(w)));
  };
  return {name, run, check_settings<Make>, about};
}

/// Names the column in which `next` ends, so that the stage is given it.
struct vtrace : advantage::vtrace {
  using row_reads = columns<column::if_given<column::bootstrap_value>>;

  CALIBRANT_HOST_DEVICE static double after_row(double /*bootstrap*/) { return 0; }
};

// clang-format off
const methods scan_methods{
    scan<true>("gae", MADE(advantage::gae{w["gamma"], w["lam"], w["returns_lam"]})),
    scan<true>("gae_by_row", MADE(advantage::gae_by_row{w["gamma"], w["returns_lam"]})),
    scan<false>("length_adaptive_gae", MADE(advantage::length_adaptive_gae{w["gamma"], w["alpha"]})),
    scan<false>("vtrace", MADE(vtrace{{w["gamma"], w["rho_cap"], w["c_cap"], false, w.flag("continuous_actions")}})),
    scan<true>("discounted_return", MADE(advantage::discounted_return{w["gamma"]})),
    scan<true, false>("remax", MADE(advantage::remax{})),
    whole("return_scale", MADE(pipeline(calibrate::return_scale{{{w["count"], w["mean"], w["squares"]}}, w["gamma"], w["clip"], w["epsilon"]}))),
};
// clang-format on

}  // namespace
}  // namespace NATIVE_PLACE
