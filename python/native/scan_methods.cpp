// The methods that scan each row from its end.
#include <calibrant/advantage/remax.hpp>
#include <calibrant/advantage/vtrace.hpp>
#include <calibrant/calibrate/return_scale.hpp>

#include "registry.hpp"

namespace NATIVE_PLACE {
namespace {

/// Refuses several episodes a row when it runs, since both kinds of batch are compiled.
struct remax : advantage::remax {
  static void check_batch(const auto& data) {
    if (data.shape(column::terminated).rank() > 0) throw_error("ReMax needs one episode a row");
  }
};

/// Names the column in which `next` ends, so that the stage is given it.
struct vtrace : advantage::vtrace {
  using row_reads = columns<column::if_given<column::bootstrap_value>>;

  CALIBRANT_HOST_DEVICE static double after_row(double /*bootstrap*/) { return 0; }
};

// clang-format off
const methods scan_methods{
    stage("advantage.gae(*, gamma=1.0, lam=1.0, returns_lam=None)", "", MADE(advantage::gae{w["gamma"], w["lam"], w["returns_lam"]})),
    stage("advantage.gae_by_row(*, gamma=1.0, returns_lam=None)", "GAE with each row's own lambda, `row_lambda`.", MADE(advantage::gae_by_row{w["gamma"], w["returns_lam"]})),
    stage("advantage.length_adaptive_gae(*, gamma=1.0, alpha=0.05)", "GAE with lambda = max(1 - 1 / (alpha length), 0), and returns at lambda 1 (VAPO).", MADE(advantage::length_adaptive_gae{w["gamma"], w["alpha"]})),
    stage("advantage.vtrace(*, gamma=1.0, rho_cap=1.0, c_cap=1.0)", "V-trace. `old_logprobs` are of the policy that acted, and the advantages hold the ratio.", MADE(vtrace{{w["gamma"], w["rho_cap"], w["c_cap"]}})),
    stage("advantage.discounted_return(*, gamma=1.0)", "", MADE(advantage::discounted_return{w["gamma"]})),
    stage("advantage.remax()", "", MADE(remax{})),
    whole("return_scale", MADE(pipeline(calibrate::return_scale{{{w["count"], w["mean"], w["squares"]}}, w["gamma"], w["clip"], w["epsilon"]}))),
};
// clang-format on

}  // namespace
}  // namespace NATIVE_PLACE
