// A reward without a verifier: how much the rollout's reasoning raises the reference's probability.
#pragma once

#include <calibrant/detail/engine/stage.hpp>

namespace calibrant {
namespace reward {

/// How the reference tokens' probabilities become one number.
enum class pooling { mean, geometric_mean, product };

}  // namespace reward

namespace detail {

/// Sums 1 and the two probabilities, or their logarithms. All in double: the reward is a
/// difference of close numbers, and GRPO then divides by its spread.
template <class Real>
struct reference_body : token_body<Real, double, 0, 3> {
  using reads = columns<column::reference_logprobs, column::baseline_logprobs>;

  /// Not a bool, which GCC cannot spread over a vector.
  double sums_logarithms;

  template <class Sink>
  CALIBRANT_INLINE void operator()(const array<Real, 2>& logprobs, Sink& sink) const {
    check_inputs<reads>(logprobs, sink);
    sink.count(0, true);
    sink.add(1, term(logprobs[0]));
    sink.add(2, term(logprobs[1]));
  }

  [[nodiscard]] CALIBRANT_INLINE double term(Real given) const {
    const double logprob = math::min(given, Real{0});
    return math::select(sums_logarithms != 0, logprob, exp_of_minus(-logprob));
  }
};

struct reference_reward {
  reward::pooling pooling;
  bool subtract_baseline;
  double format_weight;
  row_sums<3> sums;
  const double* format_ok;
  check has_tokens;

  [[nodiscard]] CALIBRANT_HOST_DEVICE double pool(double sum, double tokens) const {
    if (pooling == reward::pooling::mean) return sum / tokens;
    return math::exp(pooling == reward::pooling::product ? sum : sum / tokens);
  }

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    const array<double, 3> total = sums.of(row);
    if (total[0] == 0) has_tokens.report(row);
    const double baseline = subtract_baseline ? pool(total[2], total[0]) : 0;
    const double gain = math::clamp(pool(total[1], total[0]) - baseline, 0.0, 1.0);
    if (format_ok == nullptr) return gain;
    return (1 - format_weight) * gain + format_weight * format_ok[row];
  }
};

}  // namespace detail

namespace reward {

/// r = clip(B − B0, 0, 1), where B pools the reference tokens' probabilities after the reasoning
/// and B0 without it. If the batch has `column::format_ok`, F: (1 − w)·r + w·F.
/// Published (RLPR: Yu et al., arXiv 2506.18254).
struct reference_probability {
  reward::pooling pooling = pooling::mean;
  bool subtract_baseline = true;
  double format_weight = 0.1;

  void validate() const {
    check_setting("reference_probability::format_weight", format_weight, accepts::probability);
  }

  static constexpr detail::stage_traits traits{detail::role::source, detail::signal_kind::none,
                                               detail::signal_kind::rollouts};
  using reads = columns<column::reference_logprobs, column::baseline_logprobs>;
  using writes = detail::list<>;

  template <class Context>
  detail::rollout_signal run(Context& work, detail::no_signal /*start*/) const {
    const detail::reference_body<typename Context::real> body{{},
                                                              pooling == pooling::mean ? 0.0 : 1.0};
    const detail::reference_reward reward{
        pooling,
        subtract_baseline,
        format_weight,
        detail::map_tokens<per_reference_token>(work, body),
        detail::optional_rollout_column<detail::name_of<column::format_ok>>(work),
        work.add_check({"reference_logprobs", "is empty; a reference needs at least one token"})};
    return detail::audited_rewards(work, detail::map_rollouts(work, reward));
  }
};

}  // namespace reward
}  // namespace calibrant
