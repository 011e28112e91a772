// The methods that run over tokens.
#include <calibrant/calibrant.hpp>

#include "registry.hpp"

namespace NATIVE_PLACE {
namespace {

/// Takes advantages that an earlier call worked out, as `reshaped`'s base.
struct as_given {
  static constexpr detail::stage_traits traits{
      detail::role::estimator, detail::signal_kind::rollouts, detail::signal_kind::rollouts};
  using reads = columns<>;
  using writes = columns<>;

  static auto run(auto& /*work*/, const detail::by_rollout<double>& given,
                  const detail::upstream& /*before*/) {
    return given;
  }
};

/// After a rollout's reward, it leaves that at the last token.
struct unchanged {
  template <class Real>
  CALIBRANT_INLINE static Real calibrate_token(Real reward) {
    return reward;
  }
};

CALIBRANT_COLUMN(base_advantages, per_rollout, accepts::finite);

/// A recipe's base, which a trainer's settings choose.
struct any_base {
  using reads = columns<column::if_given<base_advantages>>;

  advantage::grpo scaled;
  bool divide_by_std;

  void validate() const {
    scaled.validate();
    check_setting("divide_by_std", divide_by_std ? 1 : 0, accepts::flag);
  }
  [[nodiscard]] CALIBRANT_HOST_DEVICE double advantage(double reward, const reward_group& rewards,
                                                       double given) const {
    return math::value_or(given, divide_by_std ? scaled.advantage(reward, rewards)
                                               : advantage::dr_grpo::advantage(reward, rewards));
  }
};

/// Gives minus the signal, and 0 where it or the rollout's reward is missing. With a trust as the
/// signal, the plain policy gradient's loss on these advantages is the trust's weighted sum.
struct negated {
  static constexpr detail::stage_traits traits{detail::role::estimator, detail::signal_kind::tokens,
                                               detail::signal_kind::tokens};
  using reads = columns<column::reward>;
  using writes = columns<>;

  static auto run(auto& work, const auto& trust, const detail::upstream& /*before*/) {
    const double* const rewards = detail::rollout_column<detail::name_of<column::reward>>(work);
    const double* const zeros = detail::map_rollouts(work, detail::mark_present{rewards, 0});
    return then(trust,
                detail::reshape_step<detail::real_of<decltype(work)>>{{}, {zeros, -1, nullptr}});
  }
};

auto distillation_weights(const job& work) {
  const calibrate::reliability_product product(calibrate::expertise{}, calibrate::discrimination{},
                                               calibrate::confidence{});
  return pipeline(reward::teacher_logprob{work["clip"]}, product.trust(), negated{});
}

any_base base_of(const job& work) {
  return {{work["epsilon"]}, work.flag("divide_by_std")};
}

reward::teacher_logprob teacher_of(const job& work) {
  return {work["clip"], work["student_temperature"], work["teacher_temperature"],
          work.flag("allow_different_temperatures")};
}

reward::reference_probability reference_of(const job& work) {
  return {static_cast<reward::pooling>(work.whole("pooling")), work.flag("subtract_baseline"),
          work["format_weight"]};
}

// clang-format off
const methods token_methods{
    stage("teacher_logprob", MADE(teacher_of(w))),
    stage("reference_probability", MADE(reference_of(w))),
    stage("given_tokens", MADE(reward::given_tokens{})),
    stage("kl_penalty", MADE(reward::kl_penalty{w["weight"], w.flag("continuous_actions")})),
    stage("window_progress", MADE(reward::window_progress{})),
    stage("token_mean", MADE(calibrate::token_mean{})),
    stage("token_sum", MADE(calibrate::token_sum{})),
    stage("potential_shaping", MADE(calibrate::potential_shaping{w["gamma"]})),
    stage("verifier_veto", MADE(calibrate::verifier_veto{w["passing_reward"]})),
    factor("expertise", MADE(calibrate::expertise{})),
    factor("discrimination", MADE(calibrate::discrimination{})),
    factor("confidence", MADE(calibrate::sharp_confidence{1})),
    factor("linear_confidence", MADE(calibrate::linear_confidence(w.whole("vocabulary")))),
    factor("sharp_confidence", MADE(calibrate::sharp_confidence{w["entropy_scale"]})),
    stage("broadcast", MADE(advantage::broadcast{})),
    stage("reweighted", MADE(advantage::reweighted{w["lam"], w["clip"]})),
    stage("whiten", MADE(advantage::whiten{w["epsilon"]})),
    stage("onto_tokens", MADE(advantage::onto_tokens{})),
    whole("pay", MADE(pipeline(reward::outcome{}, unchanged{}))),
    whole("pay_turns", MADE(pipeline(reward::weighted(1, pipeline(reward::given_turns{}, advantage::onto_tokens{}))))),
    whole("reshaped", MADE(pipeline(advantage::reshaped(as_given{}, {w["beta"]})))),
    whole("trac", MADE(recipes::trac(base_of(w), teacher_of(w), w["beta"]))),
    whole("veto", MADE(recipes::veto(base_of(w), {w["beta"], {w["passing_reward"]}, {w["clip"]}}))),
    whole("rlsd", MADE(recipes::rlsd(base_of(w), {w["lam"], w["clip"]}))),
    whole("calibrated_distillation", MADE(distillation_weights(w))),
    whole("rlpr", MADE(recipes::rlpr({reference_of(w), {w["threshold"]}, {w["epsilon"]}}))),
};
// clang-format on

}  // namespace
}  // namespace NATIVE_PLACE
