// Methods that see a whole group or row, as a user would write them, from public parts alone.
#pragma once

#include <calibrant/calibrant.hpp>

namespace user {

using namespace calibrant;

/// The distance from the group's median, over the median of all such distances.
struct median_and_mad {
  using role = as_estimator<per_rollout>;
  static constexpr bool standardizes = true;
  double epsilon = 0.01;

  CALIBRANT_HOST_DEVICE void map_group(span_of<const double> rewards,
                                       span_of<double> advantages) const {
    for (index_t i = 0; i < rewards.size(); ++i) advantages[i] = rewards[i];
    const double median = math::median(advantages);
    for (double& distance : advantages) distance = math::abs(distance - median);
    const double spread = math::median(advantages) + epsilon;
    for (index_t i = 0; i < rewards.size(); ++i) advantages[i] = (rewards[i] - median) / spread;
  }
};

/// [rollouts, G]: the chance that the rollout beats each of its group.
CALIBRANT_COLUMN(wins, per_peer, accepts::probability_or_missing);

/// The strengths that best explain the verdicts, with a ridge of 1, by gradient ascent.
struct bradley_terry {
  using role = as_source<per_rollout>;
  using reads = columns<wins>;
  using scratch = temporaries<double>;

  CALIBRANT_HOST_DEVICE static void map_group(span_of<double> strengths,
                                              span_of<const feature_row> won,
                                              span_of<double> slopes) {
    const index_t size = strengths.size();
    for (int round = 0; round < 200; ++round) {
      for (index_t i = 0; i < size; ++i) {
        slopes[i] = -strengths[i];
        for (index_t j = 0; j < size; ++j) {
          const double expected = math::sigmoid(strengths[i] - strengths[j]);
          if (j != i) slopes[i] += math::value_or(won[i][j], expected) - expected;
        }
      }
      for (index_t i = 0; i < size; ++i) strengths[i] += slopes[i] / static_cast<double>(size + 1);
    }
  }
};

/// Trains only the tokens whose entropy is in the top fifth of their row.
struct forking_tokens {
  using role = as_finisher<per_token>;
  using reads = columns<column::entropy>;

  CALIBRANT_HOST_DEVICE static void map_row(span_of<const double> advantages, span_of<double> kept,
                                            span_of<const double> entropy) {
    for (index_t t = 0; t < kept.size(); ++t) kept[t] = entropy[t];
    const double least = math::quantile(kept, 0.8);
    for (index_t t = 0; t < kept.size(); ++t) kept[t] = entropy[t] >= least ? advantages[t] : 0;
  }
};

/// A forward scan: each token pays for the KL of all tokens up to it.
struct cumulative_kl {
  using role = as_source<per_token>;
  using reads = columns<column::logprobs, column::ref_policy_logprobs>;
  using reports = notes<note::mean<"sequence_kl">>;
  double weight = 0.01;

  CALIBRANT_HOST_DEVICE void map_row(span_of<double> rewards, span_of<const double> policy,
                                     span_of<const double> reference, double& kl) const {
    kl = 0;
    for (index_t t = 0; t < rewards.size(); ++t) {
      kl += policy[t] - reference[t];
      rewards[t] = -weight * kl;
    }
  }
};

/// Takes from each token the mean token reward of the group's other rollouts.
struct leave_one_out {
  using role = as_calibrator<per_token>;
  using scratch = temporaries<temporary<double, per_rollout>>;

  CALIBRANT_HOST_DEVICE static void map_group(spans_of<const double> rewards,
                                              spans_of<double> centred, span_of<double> means) {
    double total = 0;
    for (index_t i = 0; i < rewards.size(); ++i) {
      moments own;
      for (const double reward : rewards[i]) own.add(reward);
      total += means[i] = own.mean;
    }
    const double others = math::max(static_cast<double>(rewards.size() - 1), 1.0);
    for (index_t i = 0; i < rewards.size(); ++i) {
      for (index_t t = 0; t < rewards[i].size(); ++t)
        centred[i][t] = rewards[i][t] - (total - means[i]) / others;
    }
  }
};

/// PRIME (arXiv 2502.01456), on the token rewards of its implicit reward model.
inline auto prime() {
  return pipeline(advantage::sum(advantage::rloo{},
                                 pipeline(leave_one_out{}, advantage::discounted_return{0.5})));
}

CALIBRANT_COLUMN(anchor_state, per_turn, accepts::finite);

/// Compares each turn's return with those of the group's turns that began in the same state.
struct by_anchor_state {
  using role = as_estimator<per_turn>;
  using reads = columns<anchor_state>;
  using scratch = temporaries<index_t>;
  double gamma = 0.5;

  CALIBRANT_HOST_DEVICE void map_group(spans_of<const double> rewards, spans_of<double> advantages,
                                       spans_of<const double> states,
                                       spans_of<index_t> order) const {
    for (index_t i = 0; i < rewards.size(); ++i) {
      double later = 0;
      for (index_t t = rewards[i].size() - 1; t >= 0; --t)
        advantages[i][t] = later = rewards[i][t] + gamma * later;
    }
    const span_of<double> returns = advantages.flat();
    for_each_subgroup(states.flat(), order.flat(), [&](span_of<const index_t> turns) {
      moments alike;
      for (const index_t turn : turns) alike.add(returns[turn]);
      for (const index_t turn : turns) returns[turn] -= alike.mean;
    });
  }
};

/// GiGPO (arXiv 2505.10978), with both advantages centred and not scaled.
inline auto gigpo() {
  return pipeline(advantage::sum(pipeline(calibrate::turn_sum{}, advantage::dr_grpo{}),
                                 advantage::weighted(2, by_anchor_state{})));
}

struct clip_advantage {
  double limit = 1;

  [[nodiscard]] CALIBRANT_HOST_DEVICE double finish_rollout(double advantage) const {
    return math::clamp(advantage, -limit, limit);
  }
};

/// A reduction that no sum gives: a rollout is as good as its worst token.
struct worst_token {
  using role = as_calibrator<per_token, per_rollout>;

  CALIBRANT_HOST_DEVICE static void map_row(span_of<const double> rewards, double& reward) {
    reward = rewards[0];
    for (const double each : rewards) reward = math::min(reward, each);
  }
};

}  // namespace user
