// The stage of `calibrate::reliability_product`. Factors for tokens join the signal's chain, and
// those for rollouts and groups are multiplied into one trust for each row.
#pragma once

#include <calibrant/concepts/comparison.hpp>
#include <calibrant/core/span.hpp>
#include <calibrant/detail/stages/sequence.hpp>
#include <calibrant/detail/stages/turn_stages.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

inline constexpr const char* weight_complaint = "gave a weight that is not from 0 to 1";

template <class Real>
CALIBRANT_INLINE bool is_weight(Real weight) {
  return math::both(weight >= 0, weight <= 1);
}

template <class Call, class Real>
struct weight_step : Call {
  static constexpr int rule_count = Call::rule_count + 1;
  static constexpr int sum_count = Call::sum_count + 2;

  template <class At, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real reward, const Inputs& inputs, Sink& sink) const {
    const bool given = !lacks(sink, reward);
    const auto weight =
        static_cast<Real>(this->template evaluate<At>(inputs, sink, given, Real{1}));
    sink.flag_rule(At::rule + Call::rule_count, math::both(given, !is_weight(weight)));
    if constexpr (At::observes) Call::observe(sink, At::sum + Call::sum_count, weight, given);
    return reward * weight;
  }

  void describe_rules(check_text* rules) const {
    Call::describe_rules(rules);
    rules[Call::rule_count] = {this->policy.name, weight_complaint};
  }
  void add_diagnostics(auto& work, const auto& sums, int first) const {
    work.add_diagnostic(this->policy.name,
                        sums.terms(first + Call::sum_count, first + Call::sum_count + 1));
    Call::add_diagnostics(work, sums, first);
  }
};

/// What a factor for groups compares, by row.
struct scored_rows {
  const double* verdicts = nullptr;
  const row_total<1>* totals = nullptr;
  double rounding = 0;
};

/// A rollout enters its group if it has both a verdict and a signal.
template <class Factor>
struct scored_plan {
  using member = scored_rollout;
  using summary = double;

  Factor factor;
  const double* verdicts;
  const row_total<1>* totals;

  [[nodiscard]] CALIBRANT_HOST_DEVICE scored_rollout load(index_t row) const {
    return {verdicts[row], totals[row].sums[0] / math::max(totals[row].count, 1.0),
            totals[row].count};
  }
  CALIBRANT_HOST_DEVICE static bool absorb(scored_rollout& first, const scored_rollout& later) {
    first.tokens += later.tokens;
    first.mean_token_reward += (later.mean_token_reward - first.mean_token_reward) *
                               (later.tokens / math::max(first.tokens, 1.0));
    return same_reward(first.reward, later.reward);
  }
  CALIBRANT_HOST_DEVICE static bool counts(const scored_rollout& rollout) {
    return rollout.tokens > 0 && !math::is_missing(rollout.reward);
  }
  /// Verdicts that differ only by rounding become ties.
  CALIBRANT_HOST_DEVICE double summarize(scored_rollout* rollouts, index_t size,
                                         index_t /*missing*/, double rounding) const {
    const span_of<scored_rollout> members(rollouts, size);
    math::sort(members,
               [](const auto& one, const auto& other) { return one.reward < other.reward; });
    for (index_t i = 1; i < size; ++i) {
      if (within_rounding(members[i - 1].reward, members[i].reward, rounding))
        members[i].reward = members[i - 1].reward;
    }
    return factor.group_weight(members);
  }
};

/// Multiplies the trust so far by one factor's weight.
struct trust_checks {
  const double* trust;
  mean_terms mean;
  check in_range;

  static trust_checks declare(auto& work, const double* trust, const char* name) {
    return {trust, work.add_mean(name, work.rollouts()), work.add_check({name, weight_complaint})};
  }

  CALIBRANT_HOST_DEVICE double operator()(index_t row, double weight, bool /*given*/,
                                          bool counted = true) const {
    if (!is_weight(weight)) in_range.report(row);
    mean.set(row, weight, counted);
    return trust == nullptr ? weight : trust[row] * weight;
  }
};

struct trust_group {
  group_summaries<double> weights;
  trust_checks checks;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    return checks(row, weights.of(row), false, weights.leads(row));
  }
};

struct mean_trust {
  const row_total<1>* totals;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    return totals[row].count > 0 ? math::min(totals[row].sums[0] / totals[row].count, 1.0) : 1;
  }
};

template <class Part>
constexpr bool require_factor() {
  using factor = policy_of<Part>;
  constexpr bool sound =
      require_policy<Part,
                     list<member::token_weight, member::rollout_weight, member::group_weight>>();
  static_assert(!sound || reliability_factor<factor>,
                "calibrant: each part of a reliability product must have `token_weight`, "
                "`rollout_weight` or `group_weight`");
  static_assert(!sound || has_form<factor, member::token_weight> || rollout_factor<factor> ||
                    reads_of<factor>::size + reports_of<factor>::size == 0,
                "calibrant: `group_weight` takes no `reads` and no `reports`");
  return sound && reliability_factor<factor>;
}

/// The verdicts that group factors get by default.
struct verifier_column {
  static constexpr composition whole{};
  using reads = columns<column::reward>;
  using writes = list<>;

  template <nesting>
  static marked<by_rollout<double>> run(auto& work, const upstream& before) {
    return {{rollout_column<name_of<column::reward>>(work)}, before.marks};
  }
};

/// Leaves 1 wherever there is a signal.
struct unit_step : token_step {
  template <class At, class Real, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real signal, const Inputs& /*inputs*/, Sink& sink) const {
    return math::select(lacks(sink, signal), signal, Real{1});
  }
};

template <class Product>
struct trust_stage : Product {
  static constexpr stage_traits traits{Product::traits.part, signal_kind::tokens,
                                       signal_kind::tokens, Product::traits.needs_groups};

  auto run(auto& work, const auto& rewards, const upstream& before) const {
    return this->weigh_with(work, as_tokens(work, rewards), before,
                            [](const auto& tokens) { return then(tokens, unit_step{}); });
  }
};

template <class Verifier, class... Factors>
struct product_stage {
  static constexpr bool compares = (group_factor<policy_of<Factors>> || ...);
  static constexpr stage_traits traits{
      (require_factor<Factors>() && ...) ? role::calibrator : role::broken,
      signal_kind::tokens,
      signal_kind::none,
      compares || (reads_episodes(reads_of<policy_of<Factors>>{}) || ...),
      also_takes::any_signal,
      {.scales_groups = compares || (effects_of<policy_of<Factors>>().scales_groups || ...),
       .nonlinear = compares}};
  using reads = join<std::conditional_t<compares, typename Verifier::reads, list<>>,
                     typename policy_stage<Factors>::reads...>;
  using writes = join<typename Verifier::writes, typename policy_stage<Factors>::writes...>;

  Verifier verifier;
  tuple<policy_stage<Factors>...> factors;

  void validate() const {
    each_type(list<Factors...>{}, [&]<class, int K>() { detail::validate(get<K>(factors).part); });
  }

  /// A stage that gives each token's trust t itself, such as to weigh a divergence by.
  [[nodiscard]] trust_stage<product_stage> trust() const { return {*this}; }

  auto run(auto& work, const auto& rewards, const upstream& before) const {
    return weigh_with(work, rewards, before, [](const auto& same) { return same; });
  }

  /// The group factors judge `rewards`, and the trust scales `scaled(rewards)`.
  auto weigh_with(auto& work, const auto& rewards, const upstream& before,
                  const auto& scaled) const {
    if constexpr (compares) {
      const auto summed = with_totals(work, rewards, before);
      const auto verdicts = verifier.template run<nesting::term>(work, before);
      return with_marks(apply(work, scaled(summed.signal),
                              {midpoints(work, verdicts.signal), summed.values, before.rounding}),
                        verdicts.marks);
    } else {
      return apply(work, scaled(rewards), {});
    }
  }

  /// `trust`, or 1 if that is null, times the rollout and group factors.
  const double* weigh_rows(auto& work, const double* trust, const scored_rows& rows) const {
    each_type(list<policy_of<Factors>...>{}, [&]<class Factor, int K>() {
      const Factor& factor = get<K>(factors).policy_in(work);
      const auto checks = [&] { return trust_checks::declare(work, trust, Factor::name); };
      if constexpr (rollout_factor<Factor>)
        trust = apply_policy<member::rollout_weight, true>(work, factor, no_values, checks);
      if constexpr (group_factor<Factor>) {
        trust = map_rollouts(
            work, trust_group{summarize_groups(
                                  work, scored_plan<Factor>{factor, rows.verdicts, rows.totals},
                                  rows.rounding),
                              checks()});
      }
    });
    return trust;
  }

 private:
  template <class Context, class Signal>
  auto apply(Context& work, const Signal& rewards, const scored_rows& rows) const {
    constexpr bool on_tokens = kind_of<Signal> == signal_kind::tokens;
    const double* trust = nullptr;
    if constexpr (!on_tokens && (has_form<policy_of<Factors>, member::token_weight> || ...)) {
      const auto weights =
          then(weigh_tokens(work, tokens_of(work, nullptr)), total_step<real_of<Context>>{});
      trust = map_rollouts(
          work, mean_trust{episode_totals(work, row_totals(work, map_tokens(work, weights)))});
    }
    trust = weigh_rows(work, trust, rows);
    if constexpr (on_tokens) {
      return weigh(work, weigh_tokens(work, rewards), trust);
    } else {
      return weigh(work, rewards, trust);
    }
  }

  template <int K = 0>
  auto weigh_tokens(auto& work, const auto& rewards) const {
    if constexpr (K == sizeof...(Factors)) {
      return rewards;
    } else if constexpr (has_form<policy_of<type_at<K, Factors...>>, member::token_weight>) {
      const auto step = bind_tokens<weight_step, member::token_weight>(
          work, unwrap(get<K>(factors).part), no_plan);
      return weigh_tokens<K + 1>(work, then(rewards, step));
    } else {
      return weigh_tokens<K + 1>(work, rewards);
    }
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
