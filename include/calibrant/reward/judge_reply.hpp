// Reads a judge's answer from the logits or probabilities of its options. Published (DC-Jev).
#pragma once

#include <calibrant/detail/engine/features.hpp>
#include <calibrant/detail/engine/stage.hpp>

namespace calibrant {
namespace detail {

CALIBRANT_HOST_DEVICE inline double level_of(index_t option, index_t options) {
  return static_cast<double>(option) / static_cast<double>(options - 1);
}

/// Σ p_k, and Σ p_k · k / (L − 1).
CALIBRANT_HOST_DEVICE inline ratio weigh_levels(group<double> options) {
  ratio total;
  for (index_t k = 0; k < options.size(); ++k)
    total.merge({options[k] * level_of(k, options.size()), options[k]});
  return total;
}

template <class Name>
feature_rows load_options(auto& work) {
  const feature_rows options = feature_column<Name>(work, "option");
  if (options.width < 2) fail(Name::text, " has ", options.width, " options; expected at least 2");
  return options;
}

inline constexpr check_text partly_missing{"option_probabilities",
                                           "is NaN for only some of the options"};

/// Whether a row is all NaN. One that is partly so is reported.
CALIBRANT_HOST_DEVICE inline bool is_unanswered(group<double> options, index_t row,
                                                const check& whole) {
  index_t missing = 0;
  for (const double value : options) missing += math::is_missing(value) ? 1 : 0;
  if (missing > 0 && missing < options.size()) whole.report(row);
  return missing > 0;
}

template <class Question>
struct read_reply {
  Question question;
  feature_rows options;
  /// 0 if the options are probabilities.
  double temperature;
  double* normalised;
  double* confidences;
  mean_terms mean_confidence;
  check whole;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    const group<double> given = options[row];
    double* const p = normalised + row * options.width;
    double peak = given[0];
    for (const double value : given) peak = math::max(peak, value);
    const bool unanswered =
        is_unanswered(given, row, whole) || peak == (temperature > 0 ? -math::infinity() : 0);
    confidences[row] = math::missing();
    mean_confidence.set(row, 0, false);
    if (unanswered) return math::missing();

    double sum = 0;
    for (index_t k = 0; k < options.width; ++k) {
      sum += p[k] = temperature > 0 ? math::exp((given[k] - peak) / temperature) : given[k];
    }
    double entropy = 0;
    for (index_t k = 0; k < options.width; ++k) {
      p[k] /= sum;
      if (p[k] > 0) entropy -= p[k] * math::log(p[k]);
    }
    confidences[row] = math::max(1 - entropy / math::log(static_cast<double>(options.width)), 0.0);
    mean_confidence.set(row, confidences[row]);
    return question.answer(group<double>(p, options.width));
  }
};

}  // namespace detail

namespace judge {

/// P(yes), where yes is the first option.
struct yes_no {
  CALIBRANT_HOST_DEVICE static double answer(group<double> options) { return options[0]; }
};

/// Σ p_k · k / (L − 1) for L levels from worst to best, spread over the range.
struct score {
  reward_range range{};

  void validate() const { range.validate(); }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double answer(group<double> levels) const {
    return range.from_unit(detail::weigh_levels(levels).sum);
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
/// `option_probabilities`, renormalised. With no mass on any option the reward is missing.
/// `output::confidence` gets 1 − H / log(options).
template <class Question>
struct judge_reply {
  static_assert(
      judge_question<Question>,
      "calibrant: reward::judge_reply needs a policy with `double answer(group<double>)`");

  Question question{};
  double temperature = 1;

  void validate() const {
    detail::validate(question);
    check_setting("judge_reply::temperature", temperature, accepts::positive);
  }

  static constexpr detail::stage_traits traits{detail::role::source, detail::signal_kind::none,
                                               detail::signal_kind::rollouts};
  using reads = detail::list<>;
  using writes = columns<output::confidence>;

  template <class Context>
  detail::rollout_signal run(Context& work, detail::no_signal /*start*/) const {
    using logits = detail::name_of<column::option_logits>;
    using probabilities = detail::name_of<column::option_probabilities>;
    constexpr bool has_logits = Context::template has<logits>;
    static_assert(has_logits != Context::template has<probabilities>,
                  "calibrant: a judge's reply needs one of the columns `option_logits` and "
                  "`option_probabilities`");
    if (!has_logits && temperature != 1)
      detail::fail("judge_reply::temperature applies only to option_logits");

    const auto options =
        detail::load_options<std::conditional_t<has_logits, logits, probabilities>>(work);
    auto* const confidences = work.template scratch<double>(work.rollouts());
    const double* const answers =
        detail::map_rollouts(work,
                             detail::read_reply<Question>{
                                 question, options, has_logits ? temperature : 0,
                                 work.template scratch<double>(work.rollouts() * options.width),
                                 confidences, work.add_mean("judge_confidence", work.rollouts()),
                                 work.add_check(detail::partly_missing)},
                             16 * options.width);
    using confidence = detail::name_of<output::confidence>;
    if constexpr (Context::template wants<confidence>)
      detail::store_reals<confidence>(work, confidences);
    return detail::audited_rewards(work, answers);
  }
};

template <class Question>
judge_reply(Question, double = 1) -> judge_reply<Question>;

}  // namespace reward
}  // namespace calibrant
