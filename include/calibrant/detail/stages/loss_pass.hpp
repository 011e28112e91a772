// The passes that add up a token's loss, and write its slope.
#pragma once

#include <calibrant/detail/stages/loss_terms.hpp>
#include <calibrant/detail/stages/row_stages.hpp>
#include <calibrant/detail/stages/store.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

namespace of_loss {
CALIBRANT_DETAIL_OUTPUT(gradient, per_token);
/// One double for the loss itself, which later work on a GPU can read with no wait.
CALIBRANT_DETAIL_OUTPUT(total, any_shape);
}  // namespace of_loss

template <class Loss>
constexpr bool require_loss() {
  constexpr bool fits = token_objective<policy_of<Loss>>;
  constexpr bool sound = require_policy<Loss, list<member::token_loss, member::loss_term>>();
  return sound && member::token_loss::require<(!sound || fits)>();
}

template <class Loss>
objective::aggregation aggregation_of(const objective::loss_settings& set) {
  if constexpr (requires { Loss::usual_aggregation; }) {
    return set.aggregate.value_or(Loss::usual_aggregation);
  } else {
    return set.aggregate.value_or(objective::aggregation::token_mean);
  }
}

/// Whether a token's slope can depend on the log-probs of its rollout's other tokens.
template <class Loss>
bool couples_tokens(const objective::loss_settings& set, bool has_old_logprobs) {
  return has_loss_term<Loss> || math::is_finite(set.off_policy_limit) ||
         (set.sampler_level != objective::sampler_scope::token && !has_old_logprobs);
}

/// Whether a rollout whose advantages are all 0 adds nothing to the loss or its gradient.
template <class Loss>
bool idle_without_advantage(const objective::loss_settings& set) {
  if constexpr (requires { Loss::scales_with_advantage; }) {
    return Loss::scales_with_advantage && set.kl_weight == 0 && set.entropy_bonus == 0;
  } else {
    return false;
  }
}

/// Throws if a term lacks its column.
template <class Terms>
void check_terms(const auto& work, const objective::loss_settings& set) {
  const auto has = [&]<const auto & Column>() {
    return work.template given<typename Terms::template term<Column>>();
  };
  const objective::loss_settings usual;
  const bool anchored = has.template operator()<column::ref_policy_logprobs>();
  if (set.kl_weight != 0 && !anchored)
    fail("kl_weight needs a loss of `logprobs`, and the column ref_policy_logprobs");
  if (set.entropy_bonus != 0 && !has.template operator()<column::entropy>())
    fail("entropy_bonus needs a loss of `logprobs`, and the column entropy");
  if (math::is_finite(set.off_policy_limit) && !work.template given<typename Terms::advantage>())
    fail("off_policy_limit needs a loss of `logprobs`, and advantages");
  const bool tuned = set.sampler_weight == objective::sampler_weighting::masked ||
                     set.sampler_level != usual.sampler_level || set.sampler_floor != 0 ||
                     set.sampler_cap != usual.sampler_cap;
  if (tuned && set.sampler_weight != objective::sampler_weighting::none &&
      !has.template operator()<column::sampler_logprobs>())
    fail(
        "the settings of sampler weights need a loss of `logprobs`, and the column "
        "sampler_logprobs");
}

template <class Real>
struct count_body : token_step, token_body<Real, Real, 0> {
  static constexpr int sum_count = 1;

  template <class At, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real signal, const Inputs& /*inputs*/, Sink& sink) const {
    sink.count(0, true);
    return signal;
  }
};

/// Counts a batch's tokens, and then its rollouts that have any.
struct load_token_count {
  row_sums<1> tokens;

  CALIBRANT_HOST_DEVICE summands<2> operator()(index_t /*list*/, index_t row) const {
    const double count = tokens.of(row)[0];
    return {count, count > 0 ? 1.0 : 0.0};
  }
};

struct loss_divisor {
  double given;
  bool by_rollout;
  /// Null if it is given.
  const summands<2>* total;

  [[nodiscard]] CALIBRANT_HOST_DEVICE double value() const {
    return total == nullptr ? given : (*total)[by_rollout ? 1 : 0];
  }
};

struct report_divisor {
  loss_divisor divisor;
  mean_terms report;

  CALIBRANT_HOST_DEVICE void operator()(index_t only) const {
    report.set(only, divisor.value(), true);
  }
};

/// Sums that no setting needs are null.
template <class Real>
struct plan_loss_row {
  loss_divisor divisor;
  row_sums<1> tokens;
  const row_total<1>* terms;
  const row_total<3>* sampled;
  sampler_bounds bounded;
  bool geometric;
  double off_policy_limit;

  CALIBRANT_HOST_DEVICE loss_row<Real> operator()(index_t row) const {
    const double parts = divisor.value() * (divisor.by_rollout ? tokens.of(row)[0] : 1);
    loss_row<Real> plan{static_cast<Real>(parts > 0 ? 1 / parts : 1), 1, 1, {0, 0}};
    if (terms != nullptr) {
      plan.average = {static_cast<Real>(terms[row].sums[0] / math::max(terms[row].count, 1.0)),
                      static_cast<Real>(terms[row].count)};
    }
    if (sampled != nullptr) {
      const double count = math::max(sampled[row].count, 1.0);
      const double of_rollout = bounded(math::exp(sampled[row].sums[0] / (geometric ? count : 1)));
      plan.weight = static_cast<Real>(of_rollout * (sampled[row].sums[2] / count));
      const bool off_policy = sampled[row].sums[1] > off_policy_limit * sampled[row].count;
      plan.weight_if_negative = off_policy ? 0 : plan.weight;
    }
    return plan;
  }
};

template <class Call, class Real>
struct loss_body : Call, token_body<Real, double, 1 + Call::further_outputs> {
  static constexpr int sum_count = Call::sum_count + 2;
  static constexpr bool reads_row = true;

  const loss_row<Real>* rows = nullptr;
  loss_row<Real> own{};

  CALIBRANT_INLINE void enter(index_t row) {
    Call::enter(row);
    own = rows[row];
  }

  template <class At, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real /*signal*/, const Inputs& inputs, Sink& sink) const {
    with_slope<Real> loss = this->template evaluate<At>(inputs, sink, true, own.share, own);
    Call::observe(sink, Call::sum_count, own.share * loss.value, true);
    // Adding 0·loss makes a loss that overflows fail the check on the outputs.
    sink.write(0, own.share * loss.slope + 0 * loss.value);
    return loss.value;
  }

  static diagnostic_terms shares_in(const auto& sums) {
    return sums.terms(Call::sum_count, Call::sum_count + 1);
  }

  void add_diagnostics(auto& work, const auto& sums, int first) const {
    work.add_diagnostic("loss", shares_in(sums), diagnostic_kind::total);
    Call::add_diagnostics(work, sums, first);
  }
};

/// Takes a task's share of the loss from among its sums.
struct load_loss_share {
  diagnostic_terms shares;

  CALIBRANT_HOST_DEVICE summands<1> operator()(index_t /*list*/, index_t task) const {
    return {{shares.records[task * shares.stride + shares.sum_at]}};
  }
};

template <class Context>
void write_total([[maybe_unused]] Context& work, [[maybe_unused]] const diagnostic_terms& shares) {
  if constexpr (Context::template wants<name_of<of_loss::total>>) {
    if (double* const total = work.template output<name_of<of_loss::total>>().data())
      work.merge_lists(1, shares.count, load_loss_share{shares},
                       reinterpret_cast<summands<1>*>(total));
  }
}

template <class Name, class Context>
void refuse_shift_if_given([[maybe_unused]] Context& work) {
  if constexpr (Context::template has<Name>) {
    if (work.template given<Name>()) refuse_shift(work, list<name_of<column::logprobs>, Name>{});
  }
}

template <class Reads, class Context, class Loss>
void run_loss(Context& work, const Loss& loss, const objective::loss_settings& set) {
  using real = real_of<Context>;
  using terms = with_terms<Loss, Reads>;
  check_terms<terms>(work, set);

  const bool by_rollout = aggregation_of<Loss>(set) == objective::aggregation::rollout_mean;
  plan_loss_row<real> plan{{set.divisor, by_rollout, nullptr},
                           {},
                           nullptr,
                           nullptr,
                           sampler_bounds::of<per_rollout>(set),
                           set.sampler_level == objective::sampler_scope::geometric,
                           set.off_policy_limit};
  if (by_rollout || set.divisor == 0)
    plan.tokens = map_tokens(work, then(no_tokens(work), count_body<real>{}));
  if (set.divisor == 0)
    plan.divisor.total = work.merged(work.rollouts(), load_token_count{plan.tokens});
  if constexpr (has_loss_term<Loss>)
    plan.terms = sum_rows<1>(work, loss_term_sum<Loss, Reads>{loss});
  sampler_bounds by_token = sampler_bounds::of<per_token>(set);
  if constexpr (is_policy_loss<Loss>) {
    refuse_shift_if_given<name_of<column::sampler_logprobs>>(work);
    refuse_shift_if_given<name_of<column::ref_policy_logprobs>>(work);
    // Where a token's slope is that of its whole rollout's loss, the tokens share one weight.
    const bool shares = has_loss_term<Loss> && !stops_gradient<Loss>;
    const bool weighs_rows = work.template given<name_of<column::sampler_logprobs>>() &&
                             (shares || set.sampler_level != objective::sampler_scope::token);
    sampler_sums sums{sampler_bounds::unweighted()};
    if (weighs_rows) std::swap(sums.by_token, by_token);
    if (!weighs_rows) plan.bounded = sampler_bounds::unweighted();
    if (weighs_rows || math::is_finite(set.off_policy_limit))
      plan.sampled = sum_rows<3>(work, sums);
  }

  const terms whole{loss,          by_token,          kl_term(set.kl),
                    set.kl_weight, set.entropy_bonus, set.continuous_actions};
  auto pass = bind_tokens<loss_body, member::token_loss>(work, whole, no_plan);
  pass.body.rows = map_rollouts(work, plan);
  const auto sums = map_tokens(work, then(no_tokens(work), pass),
                               output_streams_of(work, as_stream(work.main_output()),
                                                 typename policy_stage<terms>::writes{}));
  write_total(work, decltype(pass.body)::shares_in(sums));
  work.for_each(1, report_divisor{plan.divisor, work.add_shared_mean("divisor", 1)});
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
