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
    const auto terms = bind_tokens<terms_of<count, true>::template body, member::row_terms, axis>(
        work, source, no_plan);
    const auto* const totals =
        row_totals<count>(work, map_tokens<axis>(work, then(no_tokens(work), terms)));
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

template <class Call, int Count>
struct total_turn_terms {
  by_turn rewards;
  /// By row: how many turns it should have. Null if missing ones are skipped.
  const double* wanted;
  Call call;

  CALIBRANT_HOST_DEVICE row_total<Count> operator()(index_t row) const {
    row_total<Count> total;
    for (site at = rewards.slots.start_of(row); at.turn < at.of.end; ++at.turn, ++at.slot) {
      if (!is_present(rewards.values[at.slot])) continue;
      total.count += 1;
      total.sums.merge(call(at, rewards.values[at.slot]));
    }
    if (wanted != nullptr) total.lacking = wanted[row] - total.count;
    return total;
  }
};

template <class Part>
struct stage_for<member::turn_terms, Part> : stage_base<member::turn_terms, Part> {
  using companions = list<member::row_reward>;

  by_rollout<double> run(auto& work, const by_turn& rewards, const upstream& /*before*/) const {
    constexpr int count = term_count<policy_of<Part>, member::turn_terms, double>;
    const auto& policy = this->policy_in(work);
    const double* const wanted =
        skips_missing<policy_of<Part>> ? nullptr : count_turns(work, rewards.slots);
    auto call = bind<member::turn_terms, scope::turn>(work, policy);
    return finish_rows(
        work, policy,
        map_rollouts(work, total_turn_terms<decltype(call), count>{rewards, wanted, call}));
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
