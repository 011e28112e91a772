// Methods as a user would write them, from public parts alone.
#pragma once

#include <calibrant/calibrant.hpp>

namespace user {

using namespace calibrant;

/// A token calibrator that reads a rollout's column.
struct easy_prompts_only {
  using reads = columns<column::teacher_pass_rate>;
  double least = 0.5;

  template <class Real>
  CALIBRANT_HOST_DEVICE Real calibrate_token(Real reward, Real pass_rate) const {
    return math::select(pass_rate >= least, reward, Real{0});
  }
};

/// The verifier's reward, minus a KL term on each token, into GAE.
inline auto rlhf() {
  return pipeline(reward::sum(reward::outcome{}, reward::kl_penalty{0.25}),
                  advantage::gae{0.99, 0.95});
}

/// An estimator that reads a column.
struct weighted_baseline {
  using reads = columns<column::weight>;

  CALIBRANT_HOST_DEVICE static summands<2> group_terms(double reward, double weight) {
    return {weight * reward, weight};
  }
  CALIBRANT_HOST_DEVICE static double advantage(double reward, const summands<2>& group) {
    return group[1] > 0 ? reward - group[0] / group[1] : 0;
  }
};

inline auto dapo_then_trac() {
  return pipeline(filter::rewards_differ{}, recipes::trac());
}

inline auto teacher_on_rlpr() {
  const calibrate::reliability_product trust(calibrate::expertise{}, calibrate::discrimination{});
  return pipeline(reward::teacher_logprob{}, trust.against(reward::reference_probability{}),
                  advantage::reshaped(recipes::rlpr({.filter = {0.1}})));
}

/// The verifier plus a judge, trusted as far as it ranks the group rightly.
inline auto verifier_and_judge() {
  const pipeline judge(reward::judged{},
                       calibrate::reliability_product(calibrate::discrimination{}));
  return pipeline(reward::sum(reward::outcome{}, reward::weighted(0.5, judge)), advantage::grpo{});
}

/// A backward scan: GAE whose trace is cut by the importance ratio, as in Retrace.
struct cut_trace {
  using reads = columns<column::values, column::next<column::values, column::bootstrap_value>,
                        column::logprobs, column::old_logprobs>;
  double gamma = 0.9;

  template <class Real>
  CALIBRANT_HOST_DEVICE scan_step scan_back(Real reward, Real value, Real next, Real now,
                                            Real old) const {
    return {.add = reward + gamma * next - value,
            .keep = gamma * math::min(math::exp(now - old), Real{1})};
  }
};

/// A row's reduction: the policy's confidence, less its unevenness.
struct steady_confidence {
  using reads = columns<column::logprobs>;

  template <class Real>
  CALIBRANT_HOST_DEVICE static summands<2> row_terms(Real logprob) {
    return {logprob, double{logprob} * logprob};
  }
  CALIBRANT_HOST_DEVICE static double row_reward(summands<2> sums, double count) {
    const double mean = sums[0] / count;
    return count > 0 ? mean - (sums[1] / count - mean * mean) : math::missing();
  }
};

/// A fitted table, an optional column and a diagnostic.
struct binned {
  using reads = columns<column::if_given<column::genuine>>;
  using reports = notes<note::share<"in_top_bin">>;
  fitted_table<double> table;

  CALIBRANT_HOST_DEVICE double calibrate(double score, double genuine, bool& in_top_bin) const {
    const index_t last = table.size() - 1;
    const index_t bin = math::clamp<index_t>(
        static_cast<index_t>(score * static_cast<double>(table.size())), 0, last);
    in_top_bin = bin == last;
    return table[bin] * math::value_or(genuine, 1);
  }
};

/// A loss: plain REINFORCE.
struct reinforce {
  using reads = columns<column::logprobs, column::advantage>;

  template <class Real>
  CALIBRANT_HOST_DEVICE static with_slope<Real> token_loss(Real logprob, Real advantage) {
    return {-advantage * logprob, -advantage};
  }
};

}  // namespace user
