// Reads a judge's answer from the logits or probabilities of its options. Published (DC-Jev).
#pragma once

#include <calibrant/concepts/rollout_map.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

/// Σ p_k · k / (L − 1), and Σ p_k.
CALIBRANT_HOST_DEVICE inline summands<2> weigh_levels(group<double> options) {
  summands<2> total;
  for (index_t k = 0; k < options.size(); ++k)
    total.merge({options[k] * (static_cast<double>(k) / static_cast<double>(options.size() - 1)),
                 options[k]});
  return total;
}

inline void check_options(const char* name, const dimensions& shape) {
  if (shape.rank() > 0 && shape[1] < 2)
    throw_error(name, " has ", shape[1], " options; expected at least 2");
}

using partly_missing = note::refusal<"option_probabilities", "is NaN for only some of the options">;

CALIBRANT_HOST_DEVICE inline bool is_unanswered(group<double> options, bool& only_partly) {
  index_t missing = 0;
  for (const double value : options) missing += math::is_missing(value) ? 1 : 0;
  only_partly = missing > 0 && missing < options.size();
  return missing > 0;
}

}  // namespace detail

namespace judge {

/// Whether a reply gives a verdict, from the probability that its options hold together. A judge
/// that refuses, or starts to reason, leaves them a remnant whose ratios mean nothing. The bound of
/// a quarter is ours.
CALIBRANT_HOST_DEVICE constexpr bool has_verdict(double share) {
  return share >= 0.25;
}

/// P(yes), where yes is the first option.
struct yes_no {
  CALIBRANT_HOST_DEVICE static double answer(group<double> options) { return options[0]; }
};

/// Σ p_k · k / (L − 1) for L levels from worst to best, spread over the range.
struct score {
  /// The scores of the worst and the best level.
  reward_range range{};

  void validate() const { range.validate(); }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double answer(group<double> levels) const {
    return range.from_unit(detail::weigh_levels(levels)[0]);
  }
};

/// The number of the first most likely option.
struct choice {
  CALIBRANT_HOST_DEVICE static double answer(group<double> options) {
    index_t best = 0;
    for (index_t k = 1; k < options.size(); ++k) best = options[k] > options[best] ? k : best;
    return static_cast<double>(best);
  }
};

}  // namespace judge

namespace reward {

/// The answer to a question, from `column::option_logits` over the temperature or from
/// `option_probabilities`, renormalised. The reward is missing unless `judge::has_verdict`, or if
/// every logit is −inf. `output::confidence` gets 1 − H / log(options).
template <class Question>
struct judge_reply {
  static_assert(
      judge_question<Question>,
      "calibrant: reward::judge_reply needs a policy with `double answer(group<double>)`");

  using reads = columns<column::if_given<column::option_logits>,
                        column::if_given<column::option_probabilities>>;
  using reports = notes<note::mean<"judge_confidence">, note::output<output::confidence>,
                        detail::partly_missing>;

  /// What was asked: `judge::yes_no`, `judge::score`, `judge::choice` or any `judge_question`.
  Question question{};
  /// What the logits are divided by.
  double temperature = 1;

  void validate() const {
    validate_inner(question);
    check_setting("judge_reply::temperature", temperature, accepts::positive);
  }

  template <class Batch>
  void check_batch(const Batch& data) const {
    static_assert(
        batch_has<Batch, column::option_logits> || batch_has<Batch, column::option_probabilities>,
        "calibrant: a judge's reply needs one of the columns `option_logits` and "
        "`option_probabilities`");
    const dimensions logits = data.shape(column::option_logits);
    const dimensions probabilities = data.shape(column::option_probabilities);
    if (logits.rank() == probabilities.rank())
      throw_error("give one of option_logits and option_probabilities");
    if (logits.rank() == 0 && temperature != 1)
      throw_error("judge_reply::temperature applies only to option_logits");
    detail::check_options("option_logits", logits);
    detail::check_options("option_probabilities", probabilities);
  }

  CALIBRANT_HOST_DEVICE double reward(feature_row logits, feature_row probabilities,
                                      double& mean_confidence, double& confidence,
                                      bool& partly_missing) const {
    const bool has_logits = logits.size() > 0;
    const feature_row p = has_logits ? logits : probabilities;
    double peak = p[0];
    for (const double value : p) peak = math::max(peak, value);
    if (detail::is_unanswered(p, partly_missing) || peak == -math::infinity())
      return math::missing();

    double sum = 0;
    for (index_t k = 0; k < p.size(); ++k)
      sum += p[k] = has_logits ? math::exp((p[k] - peak) / temperature) : p[k];
    if (!has_logits && !judge::has_verdict(sum)) return math::missing();
    double entropy = 0;
    for (index_t k = 0; k < p.size(); ++k) {
      p[k] /= sum;
      if (p[k] > 0) entropy -= p[k] * math::log(p[k]);
    }
    mean_confidence = confidence =
        math::max(1 - entropy / math::log(static_cast<double>(p.size())), 0.0);
    return question.answer(p);
  }
};

template <class Question>
judge_reply(Question, double = 1) -> judge_reply<Question>;

}  // namespace reward
}  // namespace calibrant::inline CALIBRANT_RELEASE
