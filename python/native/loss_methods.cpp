// The losses. Python gives each the columns of all its terms or, in float32, of none.
#include <calibrant/calibrant.hpp>

#include "job.hpp"

namespace NATIVE_PLACE {
namespace {

CALIBRANT_COLUMN(own_loss, per_token, accepts::finite);
CALIBRANT_COLUMN(own_slope, per_token, accepts::finite);

/// A loss that a user's function has worked out.
struct custom {
  using reads = detail::join<objective::ppo::reads, columns<own_loss, own_slope>>;
  using same_tokens = objective::ppo::same_tokens;

  template <class Real>
  CALIBRANT_INLINE static with_slope<Real> token_loss(Real /*logprob*/, Real /*old*/,
                                                      Real /*advantage*/, Real value, Real slope) {
    return {value, slope};
  }
};

/// Python has checked that each rollout has one advantage.
struct gmpo : objective::gmpo {
  using reads = objective::ppo::reads;
};

objective::loss_settings settings_of(const job& w) {
  return {static_cast<objective::aggregation>(w.whole("aggregate")),
          w["divisor"],
          w["kl_weight"],
          static_cast<objective::kl_estimator>(w.whole("kl")),
          w["entropy_bonus"],
          static_cast<objective::sampler_weighting>(w.whole("sampler_weight")),
          static_cast<objective::sampler_scope>(w.whole("sampler_level")),
          w["sampler_floor"],
          w["sampler_cap"],
          w["off_policy_limit"],
          w.flag("continuous_actions")};
}

using term_columns =
    columns<column::sampler_logprobs, column::ref_policy_logprobs, column::entropy>;

template <class Real, class Loss, class Terms>
pending run_in(const job& w, const objective::aggregated<Loss>& whole, Terms /*columns*/) {
  using own = detail::join<detail::reads_of<Loss>, columns<column::mask, column::offsets>>;
  const auto total = (detail::of_loss::total = w.output<double>("total"));
  if constexpr (detail::is_policy_loss<Loss>) {
    using all = detail::distinct<detail::join<own, columns<column::old_logprobs>, Terms>>;
    return whole(w.on, w.batch_of<false, Real>(all{}), w.output<Real>(""), total,
                 output::entropy_gradient = w.output<Real>("entropy_gradient"));
  } else {
    return whole(w.on, w.batch_of<false, Real>(own{}), w.output<Real>(""), total);
  }
}

template <class Loss>
pending run_loss(const job& w, const objective::aggregated<Loss>& whole) {
  if (w.asked.outputs.at("").type == element::float32) {
    if constexpr (detail::is_policy_loss<Loss>) {
      if (w.has("entropy")) return run_in<float>(w, whole, term_columns{});
    }
    return run_in<float>(w, whole, columns<>{});
  }
  return run_in<double>(w, whole, term_columns{});
}

/// Tells what a head needs to know of the loss.
template <class Loss>
facts check_loss(const objective::aggregated<Loss>& whole) {
  whole.validate();
  return {{"couples_tokens", detail::couples_tokens<Loss>(whole.settings, true)},
          {"couples_tokens_without_old", detail::couples_tokens<Loss>(whole.settings, false)},
          {"idle_without_advantage", detail::idle_without_advantage<Loss>(whole.settings)}};
}

template <class Make>
methods::entry loss(const char* name, Make /*make*/) {
  using whole = objective::aggregated<std::invoke_result_t<Make, const job&>>;
  return {name,
          [](const job& w) {
            return run_loss(w, whole{Make{}(w), settings_of(w)});
          },
          [](const job& w) {
            return check_loss(whole{Make{}(w), settings_of(w)});
          }};
}

// clang-format off
const methods losses{
    loss("reinforce", MADE(objective::reinforce{})),
    loss("ppo", MADE(objective::ppo{w["clip_low"], w["clip_high"], w["dual_clip"]})),
    loss("gspo", MADE(objective::gspo{w["clip_low"], w["clip_high"]})),
    loss("cispo", MADE(objective::cispo{w["clip_high"]})),
    loss("sapo", MADE(objective::sapo{w["tau_positive"], w["tau_negative"]})),
    loss("gmpo", MADE(gmpo{{w["clip"]}})),
    loss("dppo", MADE(objective::dppo{static_cast<objective::binary_divergence>(w.whole("divergence")), w["delta"]})),
    loss("value_loss", MADE(objective::value_loss{w["clip"]})),
    loss("custom", MADE(custom{})),
};
// clang-format on

}  // namespace
}  // namespace NATIVE_PLACE
