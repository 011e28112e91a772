// An interval for a judge's score, where a server gives only its most likely tokens.
#pragma once

#include <calibrant/reward/judge_reply.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::reward {

/// Bounds on a score whose `column::option_probabilities` come from a server's top k: the mass that
/// they leave uncovered may lie at either end of the range. This interval is ours.
struct partial_score {
  using reads = columns<column::option_probabilities>;
  using reports =
      notes<detail::partly_missing, note::refusal<"option_probabilities", "sums to more than 1">>;

  /// The scores of the worst and the best level.
  reward_range range{};

  void validate() const { range.validate(); }
  static void check_batch(const auto& data) {
    detail::check_options("option_probabilities", data.shape(column::option_probabilities));
  }

  CALIBRANT_HOST_DEVICE interval bounds(feature_row options, bool& partly_missing,
                                        bool& above_one) const {
    const summands<2> total = detail::weigh_levels(options);
    const double mass = total[1];
    if (detail::is_unanswered(options, partly_missing) || !judge::has_verdict(mass))
      return {math::missing(), math::missing()};
    above_one = mass > 1 + accepts::rounding_slack;
    const double known = total[0] / math::max(mass, 1.0);
    return {range.from_unit(known), range.from_unit(known + math::max(1 - mass, 0.0))};
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::reward
