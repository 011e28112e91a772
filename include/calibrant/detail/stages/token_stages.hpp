// The stages that map a token. Each appends a step to the signal's chain.
#pragma once

#include <calibrant/detail/stages/scan_stage.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

template <class Call, class Real>
struct source_step : Call {
  static constexpr bool is_given =
      takes_rewards_from<decltype(Call::policy), column::token_rewards>;
  static constexpr int rule_count = Call::rule_count + (is_given ? 1 : 0);
  static constexpr int sum_count = Call::sum_count + 2;

  bool masked_is_padding = false;

  template <class At, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real /*signal*/, const Inputs& inputs, Sink& sink) const {
    const auto reward = static_cast<Real>(this->template evaluate<At>(inputs, sink, true, Real{1}));
    if constexpr (At::observes)
      Call::observe(sink, At::sum + Call::sum_count, lacks(sink, reward), true);
    return reward;
  }

  template <class At, class Team, class Pass>
  CALIBRANT_INLINE void look_under_mask([[maybe_unused]] Team team,
                                        [[maybe_unused]] const Pass& pass,
                                        [[maybe_unused]] const segment& part) const {
    if constexpr (is_given) {
      const auto rewards =
          pass.inputs[At::input +
                      position_in<name_of<column::token_rewards>, typename Call::reads>];
      if (masked_is_padding || team.count(masked_nonzero{}, pass.mask, rewards, part) == 0) return;
      team.each(part.begin, part.end, [&](index_t token) {
        if (!pass.is_active(part, token) && masked_nonzero::holds(rewards.at(part, token)))
          pass.report_rule(At::rule + Call::rule_count, part, token);
      });
    }
  }

  void describe_rules(check_text* rules) const {
    Call::describe_rules(rules);
    if (is_given) {
      rules[Call::rule_count] = {"token_rewards",
                                 "is not 0 under the mask, where it would be lost; give an outcome "
                                 "as `reward`, which is paid at the last unmasked token, or set "
                                 "`masked_is_padding`"};
    }
  }

  void add_diagnostics(auto& work, const auto& sums, int first) const {
    work.add_diagnostic("missing_token_rewards",
                        sums.terms(first + Call::sum_count, first + Call::sum_count + 1));
    Call::add_diagnostics(work, sums, first);
  }
};

template <class Call, class Real>
struct calibrator_step : Call {
  static constexpr int rule_count = Call::rule_count + 1;

  template <class At, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real signal, const Inputs& inputs, Sink& sink) const {
    const bool given = !lacks(sink, signal);
    const auto result = static_cast<Real>(
        this->template evaluate<At>(inputs, sink, Call::takes_missing || given, Real{1}, signal));
    sink.flag_rule(At::rule + Call::rule_count, math::both(given, lacks(sink, result)));
    return Call::takes_missing ? result : math::select(given, result, signal);
  }

  void describe_rules(check_text* rules) const {
    Call::describe_rules(rules);
    rules[Call::rule_count] = {"the calibrated value", "is NaN; expected a finite number"};
  }
};

template <class Part>
struct stage_for<member::token_reward, Part> : stage_base<member::token_reward, Part> {
  auto run(auto& work, no_signal /*start*/, const upstream& /*before*/) const {
    auto step =
        bind_tokens<source_step, member::token_reward>(work, this->policy_in(work), no_plan);
    step.body.masked_is_padding = work.data.settings().masked_is_padding;
    return step;
  }
};

template <class Policy>
concept has_batch_scan = fits<result_of<member::batch_scan, Policy, double>>;

template <one_of<member::calibrate_token, member::finish_token> Member, class Part>
struct stage_for<Member, Part> : stage_base<Member, Part> {
  using companions = list<member::batch_scan, member::batch_plan>;
  using policy = policy_of<Part>;
  using reads = join<typename policy_stage<Part>::reads,
                     std::conditional_t<has_batch_scan<policy>, episode_ends, list<>>>;

  auto run(auto& work, const auto& rewards, const upstream& before) const {
    const policy& own = this->policy_in(work);
    const auto tokens = as_tokens(work, rewards);
    const auto made = then(
        tokens, bind_tokens<calibrator_step, Member>(work, own, plan(work, own, tokens, before)));
    if constexpr (Member::part == role::calibrator && contains<name_of<column::reward>, reads>) {
      // What is made from a missing reward is missing.
      const double* const verified = row_column<name_of<column::reward>>(work);
      return weigh(work, made, map_rollouts(work, mark_present{verified}));
    } else {
      return made;
    }
  }

  static const auto* plan(auto& work, const policy& own, const auto& tokens,
                          [[maybe_unused]] const upstream& before) {
    if constexpr (!fits<plan_of<policy, double>>) {
      return no_plan;
    } else if constexpr (has_batch_scan<policy>) {
      return plan_from(work, own, scan_moments(work, tokens, own.batch_scan(), before.marks.kept));
    } else {
      return plan_from(work, own, token_moments(work, tokens));
    }
  }
};

template <class Part>
struct stage_for<member::onto_token, Part> : stage_base<member::onto_token, Part> {
  auto run(auto& work, const by_rollout<double>& advantages, const upstream& /*before*/) const {
    return then(
        tokens_of(work, advantages.values),
        bind_tokens<calibrator_step, member::onto_token>(work, this->policy_in(work), no_plan));
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
