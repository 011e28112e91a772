// The pass that adds up a token's loss, and writes its slope.
#pragma once

#include <calibrant/detail/stages/store.hpp>

namespace calibrant::detail {

namespace of_loss {
CALIBRANT_DETAIL_OUTPUT(gradient, per_token);
}  // namespace of_loss

template <class Loss>
constexpr bool require_loss() {
  constexpr bool sound = require_policy<Loss, list<member::token_loss>>();
  return sound && member::token_loss::require < !sound || token_objective < policy_of < Loss >>> ();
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

/// A batch's tokens as the sum, and its rollouts that have any as the count.
struct load_token_count {
  row_sums<1> tokens;

  CALIBRANT_HOST_DEVICE ratio operator()(index_t /*list*/, index_t row) const {
    const double count = tokens.of(row)[0];
    return {count, count > 0 ? 1.0 : 0.0};
  }
};

/// What each token of a row counts for in the loss.
struct aggregation_weight {
  bool by_rollout;
  row_sums<1> tokens;
  const ratio* total;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    return 1 / math::max(by_rollout ? tokens.of(row)[0] * total->count : total->sum, 1.0);
  }
};

template <class Call, class Real>
struct loss_body : Call, token_body<Real, double, 1 + Call::further_outputs> {
  static constexpr int sum_count = Call::sum_count + 2;

  row_value<Real> weight{};

  CALIBRANT_INLINE void enter(index_t row) {
    Call::enter(row);
    weight.enter(row);
  }

  template <class At, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real /*signal*/, const Inputs& inputs, Sink& sink) const {
    with_slope<Real> loss = this->template evaluate<At>(inputs, sink, true, weight.value);
    Call::observe(sink, Call::sum_count, weight.value * loss.value, true);
    // Adding 0·loss makes a loss that overflows fail the check on the outputs.
    sink.write(0, weight.value * loss.slope + 0 * loss.value);
    return loss.value;
  }

  void add_diagnostics(auto& work, const auto& sums, int first) const {
    work.add_diagnostic("loss", sums.terms(Call::sum_count, Call::sum_count + 1),
                        diagnostic_kind::total);
    Call::add_diagnostics(work, sums, first);
  }
};

/// A divisor of 0 takes a mean.
template <class Context, class Stage>
void run_loss(Context& work, const Stage& stage, double divisor, bool by_rollout) {
  using real = real_of<Context>;
  auto loss = bind_tokens<loss_body, member::token_loss>(work, stage.policy_in(work), no_plan);
  if (divisor > 0) {
    loss.body.weight.value = static_cast<real>(1 / divisor);
  } else {
    const row_sums<1> tokens = map_tokens(work, then(no_tokens(work), count_body<real>{}));
    loss.body.weight.by_row = map_rollouts(
        work, aggregation_weight{by_rollout, tokens,
                                 work.merged(work.rollouts(), load_token_count{tokens})});
  }
  map_tokens(work, then(no_tokens(work), loss),
             output_streams_of(work, as_stream(work.main_output()), typename Stage::writes{}));
}

}  // namespace calibrant::detail
