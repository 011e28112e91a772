// `check_laws` passes sound policies, ours and a user's, and names the law that others break.
#include "harness.hpp"
#include "user_methods.hpp"

namespace conformance::laws_cases {
namespace faulty {

struct against_the_first {
  CALIBRANT_HOST_DEVICE static double advantage(double reward, const reward_group& all) {
    return reward - all[0];
  }
};

struct against_the_first_alike {
  using role = as_estimator<per_rollout>;
  using reads = columns<column::length>;
  using scratch = temporaries<index_t>;

  CALIBRANT_HOST_DEVICE static void map_group(span_of<const double> rewards,
                                              span_of<double> advantages,
                                              span_of<const double> keys, span_of<index_t> order) {
    for_each_subgroup(keys, order, [&](span_of<const index_t> alike) {
      for (const index_t i : alike) advantages[i] = rewards[i] - rewards[alike[0]] + 1;
    });
  }
};

struct divides_by_zero {
  CALIBRANT_HOST_DEVICE static double advantage(double reward, const reward_group& all) {
    return (reward - all.mean()) / all.stddev();
  }
};

struct cancels {
  template <class Real>
  CALIBRANT_HOST_DEVICE static Real calibrate_token(Real reward) {
    return (reward + Real{1e6}) - Real{1e6};
  }
};

struct lopsided {
  CALIBRANT_HOST_DEVICE static double pair_weight(double width, double /*other*/) {
    return 1 - width;
  }
};

struct wrong_slope {
  using reads = columns<column::logprobs>;
  template <class Real>
  CALIBRANT_HOST_DEVICE static with_slope<Real> token_loss(Real logprob) {
    return {logprob * logprob, logprob};
  }
};

struct fails_when_given {
  using reads = columns<column::if_given<column::length>>;
  CALIBRANT_HOST_DEVICE static double calibrate(double reward, double length) {
    return length >= 0 ? math::missing() : reward;
  }
};

struct fails_when_long {
  using reads = columns<column::length>;
  CALIBRANT_HOST_DEVICE static double calibrate(double reward, double length) {
    return reward * math::sqrt(100 - length);
  }
};

struct needs_a_member {
  static constexpr const char* name = "needs_a_member";
  CALIBRANT_HOST_DEVICE static double group_weight(group<scored_rollout> all) {
    return 1 / static_cast<double>(all.size());
  }
};

struct needs_a_token : user::steady_confidence {
  CALIBRANT_HOST_DEVICE static double row_reward(summands<2> /*sums*/, double count) {
    return 1 / count;
  }
};

}  // namespace faulty

CASE("laws: the library's policies keep them") {
  const auto check = [&](const auto&... policies) { (check_laws(rig.on, policies), ...); };
  check(advantage::grpo{}, advantage::dr_grpo{}, advantage::rloo{}, advantage::pass_at_k{},
        advantage::batch_scaled{}, advantage::opo{}, advantage::uarm(), advantage::inverse_width{},
        advantage::inverse_square_width{}, advantage::discounted_return{0.9}, advantage::whiten{},
        advantage::onto_tokens{}, filter::rewards_differ{}, filter::spread{0.2},
        calibrate::discrimination{}, calibrate::token_mean{}, calibrate::turn_sum{},
        calibrate::length_term{0.5, 1}, reward::teacher_logprob{}, reward::rubric({1, 2, 3}),
        reward::window_progress{});
  const numbers scores{0.1, 0.2, 0.3, 0.4};
  check(calibrate::conformal(rig.on, fit::calibration_set::from_scores(scores), {.alpha = 0.5}));
  const numbers logits{1, 2, -inf, 0};
  check_laws(rig.on, reward::judge_reply{judge::score{}},
             column::option_logits = view(logits.data(), {2, 2}));
  const numbers nodes{0, 2};
  check_laws(rig.on, advantage::of_nodes{}, column::turn_node = nodes,
             column::node_advantages = scores);
}

CASE("laws: a user's policies keep them") {
  const auto check = [&](const auto&... policies) { (check_laws(rig.on, policies), ...); };
  check(user::easy_prompts_only{}, user::weighted_baseline{}, user::cut_trace{},
        user::steady_confidence{}, user::reinforce{}, user::verifier_and_judge(),
        with_table(rig.on, numbers{1, 2}, user::binned{}));
}

CASE("laws: a broken one is named") {
  const auto breaks = [&](const std::string& words, const auto&... arguments) {
    expect_error<error>("a law is broken" + words, [&] { check_laws(rig.on, arguments...); });
  };
  const std::string promise = ", or a column needs values of your own: the ";
  breaks(": the order of the rollouts does not matter", faulty::against_the_first{});
  breaks(": the order of the rollouts does not matter", faulty::against_the_first_alike{});
  breaks(": float and double agree", faulty::cancels{});
  breaks(": a pair's weight is symmetric", faulty::lopsided{});
  breaks(": the slope is the loss's derivative", faulty::wrong_slope{});
  breaks(promise + "estimator's advantage, rollout 0: is NaN", faulty::divides_by_zero{});
  breaks(promise + "calibrated reward", faulty::fails_when_given{});
  breaks(promise + "source's reward, rollout 9", faulty::needs_a_token{});
  breaks(", or a column needs values of your own: needs_a_member", faulty::needs_a_member{});
  const numbers lengths{10, 200};
  check_laws(rig.on, faulty::fails_when_long{});
  breaks(promise + "calibrated reward", faulty::fails_when_long{}, column::length = lengths);
}

}  // namespace conformance::laws_cases
