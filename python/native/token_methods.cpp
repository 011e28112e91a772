// The methods that walk over tokens.
#include <calibrant/calibrant.hpp>

#include "job.hpp"

namespace NATIVE_PLACE {
namespace {

/// Takes advantages that an earlier call worked out, as `reshaped`'s base.
struct as_given {
  static constexpr detail::stage_traits traits{
      detail::role::estimator, detail::signal_kind::rollouts, detail::signal_kind::rollouts};
  using reads = columns<>;
  using writes = columns<>;

  static detail::rollout_signal run(auto& /*work*/, detail::rollout_signal given) { return given; }
};

reward::teacher_logprob teacher_of(const job& work) {
  return {work["clip"], work["student_temperature"], work["teacher_temperature"],
          work.flag("allow_different_temperatures")};
}

reward::reference_probability reference_of(const job& work) {
  return {static_cast<reward::pooling>(work.whole("pooling")), work.flag("subtract_baseline"),
          work["format_weight"]};
}

template <class Factor>
diagnostics weigh(const job& work, const Factor& factor) {
  return work.run(pipeline(calibrate::reliability_product(factor)));
}

using format = columns<column::format_ok>;

const methods token_methods{
    {"teacher_logprob", [](const job& w) { return w.run(pipeline(teacher_of(w))); }},
    {"expertise", [](const job& w) { return weigh(w, calibrate::expertise{}); }},
    {"discrimination", [](const job& w) { return weigh(w, calibrate::discrimination{}); }},
    {"confidence", [](const job& w) { return weigh(w, calibrate::confidence{}); }},
    {"linear_confidence",
     [](const job& w) { return weigh(w, calibrate::linear_confidence(w.whole("vocabulary"))); }},
    {"reshaped",
     [](const job& w) { return w.run(pipeline(advantage::reshaped(as_given{}, {w["beta"]}))); }},
    {"trac",
     [](const job& w) {
       return w.run(recipes::trac({w["beta"], teacher_of(w), {w["epsilon"]}}));
     }},
    {"reference_probability",
     [](const job& w) { return w.run<columns<>, format>(pipeline(reference_of(w))); }},
    {"rlpr",
     [](const job& w) {
       return w.run<columns<output::reward, output::kept>, format>(
           recipes::rlpr({reference_of(w), {w["threshold"]}, {w["epsilon"]}}));
     }},
    {"broadcast", [](const job& w) { return w.run(pipeline(advantage::broadcast{})); }},
    {"whiten", [](const job& w) { return w.run(pipeline(advantage::whiten{w["epsilon"]})); }},
    {"onto_tokens", [](const job& w) { return w.run(pipeline(advantage::onto_tokens{})); }},
    {"window_progress", [](const job& w) { return w.run(pipeline(reward::window_progress{})); }},
    {"potential_shaping",
     [](const job& w) { return w.run(pipeline(calibrate::potential_shaping{w["gamma"]})); }},
};

}  // namespace
}  // namespace NATIVE_PLACE
