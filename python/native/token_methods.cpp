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

  static auto run(auto& /*work*/, const detail::by_rollout<double>& given) { return given; }
};

/// After a rollout's reward, it leaves that at the last token.
struct unchanged {
  template <class Real>
  CALIBRANT_INLINE static Real calibrate_token(Real reward) {
    return reward;
  }
};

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
    stage("reward.teacher_logprob(*, clip=5.0, student_temperature=0.0, teacher_temperature=0.0, allow_different_temperatures=False)", "", MADE(teacher_of(w))),
    stage("reward.reference_probability(*, pooling=('mean', 'geometric_mean', 'product'), subtract_baseline=True, format_weight=0.1)", "", MADE(reference_of(w))),
    stage("reward.given_tokens()", "The batch's `token_rewards`.", MADE(reward::given_tokens{})),
    stage("reward.kl_penalty(*, weight=0.05)", "-weight (logprobs - ref_policy_logprobs) on each token.", MADE(reward::kl_penalty{w["weight"]})),
    stage("reward.window_progress()", "", MADE(reward::window_progress{})),
    stage("calibrate.token_mean()", "The mean of a row's token rewards.", MADE(calibrate::token_mean{})),
    stage("calibrate.token_sum()", "The sum of a row's token rewards.", MADE(calibrate::token_sum{})),
    stage("calibrate.potential_shaping(*, gamma=0.99)", "", MADE(calibrate::potential_shaping{w["gamma"]})),
    stage("calibrate.verifier_veto(*, passing_reward=1.0)", "Raises negative token rewards to 0 in a rollout whose `reward` passes. Ours.", MADE(calibrate::verifier_veto{w["passing_reward"]})),
    factor("calibrate.expertise()", "The teacher's pass rate on the prompt. Ours.", MADE(calibrate::expertise{})),
    factor("calibrate.discrimination()", "How far the signal ranks a group as `reward` does. Ours.", MADE(calibrate::discrimination{})),
    factor("calibrate.confidence()", "exp(-teacher_entropy). Ours.", MADE(calibrate::confidence{})),
    factor("calibrate.linear_confidence(vocabulary)", "1 - teacher_entropy / log(vocabulary). Ours.", MADE(calibrate::linear_confidence(w.whole("vocabulary")))),
    factor("calibrate.sharp_confidence(*, entropy_scale=0.1)", "exp(-teacher_entropy / entropy_scale). Ours.", MADE(calibrate::sharp_confidence{w["entropy_scale"]})),
    stage("advantage.broadcast()", "", MADE(advantage::broadcast{})),
    stage("advantage.whiten(*, epsilon=1e-8)", "", MADE(advantage::whiten{w["epsilon"]})),
    stage("advantage.onto_tokens()", "", MADE(advantage::onto_tokens{})),
    whole("pay", MADE(pipeline(reward::outcome{}, unchanged{}))),
    whole("reshaped", MADE(pipeline(advantage::reshaped(as_given{}, {w["beta"]})))),
    whole("trac", MADE(recipes::trac({w["beta"], teacher_of(w), {w["epsilon"]}}))),
    whole("rlpr", MADE(recipes::rlpr({reference_of(w), {w["threshold"]}, {w["epsilon"]}}))),
};
// clang-format on

}  // namespace
}  // namespace NATIVE_PLACE
