// An interval for a judge's score, where a server gives only its most likely tokens.
#pragma once

#include <calibrant/detail/engine/intervals.hpp>
#include <calibrant/reward/judge_reply.hpp>

namespace calibrant {
namespace detail {

struct bound_score {
  feature_rows options;
  reward_range range;
  check whole;
  check sums_to_one;

  CALIBRANT_HOST_DEVICE interval operator()(index_t row) const {
    const ratio total = weigh_levels(options[row]);
    if (is_unanswered(options[row], row, whole) || total.count == 0)
      return {math::missing(), math::missing()};
    if (total.count > 1 + rounding_slack) sums_to_one.report(row);
    const double known = total.sum / math::max(total.count, 1.0);
    return {range.from_unit(known), range.from_unit(known + math::max(1 - total.count, 0.0))};
  }
};

}  // namespace detail

namespace reward {

/// Bounds on a score whose `column::option_probabilities` come from a server's top k: the mass that
/// they leave uncovered may lie at either end of the range. This interval is ours.
struct partial_score {
  reward_range range{};

  void validate() const { range.validate(); }

  static constexpr detail::stage_traits traits{detail::role::source, detail::signal_kind::none,
                                               detail::signal_kind::intervals};
  using reads = columns<column::option_probabilities>;
  using writes = detail::interval_outputs;

  detail::interval_signal run(auto& work, detail::no_signal /*start*/) const {
    const auto options = detail::load_options<detail::name_of<column::option_probabilities>>(work);
    return detail::settle_intervals(work, range, [&] {
      return detail::bound_score{options, range, work.add_check(detail::partly_missing),
                                 work.add_check({"option_probabilities", "sums to more than 1"})};
    });
  }
};

}  // namespace reward
}  // namespace calibrant
