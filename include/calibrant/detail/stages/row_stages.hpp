// The stages that reduce a row's tokens or turns to one reward.
#pragma once

#include <calibrant/detail/stages/rollout_stages.hpp>
#include <calibrant/detail/stages/turn_stages.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

template <class Policy>
concept skips_missing = requires {
  requires Policy::skips_missing;
};

/// Its last sums are the count of missing tokens if that matters, the count of the others, and the
/// policy's Count terms.
template <class Call, class Real, int Count, bool IsSource>
struct terms_body : Call, token_body<Real, double, 0, double> {
  static constexpr bool counts_missing = !IsSource && !skips_missing<decltype(Call::policy)>;
  static constexpr int sum_count = (counts_missing ? 2 : 1) + Count;

  template <class At, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real reward, const Inputs& inputs, Sink& sink) const {
    const bool given = IsSource || !lacks(sink, reward);
    summands<Count> terms;
    if constexpr (IsSource) {
      terms = this->template evaluate<At>(inputs, sink, true, Real{1});
    } else {
      terms = this->template evaluate<At>(inputs, sink, given, Real{1}, reward);
    }
    constexpr int first = At::sum + sum_count - Count;
    if constexpr (counts_missing) sink.count(first - 2, !given);
    sink.count(first - 1, given);
    unroll<Count>([&](int i) { sink.add(first + i, math::select(given, terms[i], 0.0)); });
    return reward;
  }
};

template <int Count, bool IsSource>
struct terms_of {
  template <class Call, class Real>
  using body = terms_body<Call, Real, Count, IsSource>;
};

/// Adds up a policy's `row_terms` over each row.
template <int Count, class Axis = per_token>
const row_total<Count>* sum_rows(auto& work, const auto& policy) {
  const auto terms = bind_tokens<terms_of<Count, true>::template body, member::row_terms, Axis>(
      work, policy, no_plan);
  return row_totals<Count>(work, map_tokens<Axis>(work, then(no_tokens(work), terms)));
}

template <class... Names>
std::conditional_t<(std::is_same_v<typename Names::extent, per_reference_token> || ...),
                   per_reference_token, per_token>
    axis_of(list<Names...>);

template <class Part>
struct stage_for<member::row_terms, Part> : stage_base<member::row_terms, Part> {
  using companions = list<member::row_reward>;

  by_rollout<double> run(auto& work, no_signal /*start*/, const upstream& /*before*/) const {
    using policy = policy_of<Part>;
    using axis = decltype(axis_of(reads_of<policy>{}));
    constexpr int count = term_count<policy, member::row_terms>;
    const policy& source = this->policy_in(work);
    const auto* const totals = sum_rows<count, axis>(work, source);
    return {apply_policy<member::row_reward, true>(work, source, totals,
                                                   [&] { return reward_checks::of_source(work); })};
  }
};

template <int Count>
by_rollout<double> finish_rows(auto& work, const auto& policy, const row_total<Count>* totals) {
  return {apply_policy<member::row_reward, false>(work, policy, episode_totals(work, totals), [&] {
    return reward_checks::of(work, "the reduced reward");
  })};
}

template <class Part>
struct stage_for<member::reward_terms, Part> : stage_base<member::reward_terms, Part> {
  using companions = list<member::row_reward>;

  by_rollout<double> run(auto& work, const auto& rewards, const upstream& /*before*/) const {
    constexpr int count = term_count<policy_of<Part>, member::reward_terms, float>;
    const auto& policy = this->policy_in(work);
    const auto tokens = as_tokens(work, rewards);
    const auto terms = bind_tokens<terms_of<count, false>::template body, member::reward_terms>(
        work, policy, no_plan);
    return finish_rows(work, policy,
                       row_totals<count, !skips_missing<policy_of<Part>>>(
                           work, map_tokens(work, then(tokens, terms))));
  }
};

template <class Part>
struct stage_for<member::turn_terms, Part> : stage_base<member::turn_terms, Part> {
  using companions = list<member::row_reward>;

  by_rollout<double> run(auto& work, const by_turn& rewards, const upstream& /*before*/) const {
    constexpr int count = term_count<policy_of<Part>, member::turn_terms, double>;
    const auto& policy = this->policy_in(work);
    auto call = bind<member::turn_terms, scope::turn>(work, policy);
    return finish_rows(work, policy,
                       total_turns<count>(work, rewards, work.template mask<per_turn>(),
                                          skips_missing<policy_of<Part>>, call));
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
