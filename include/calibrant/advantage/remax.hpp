// The reward of a greedy rollout as the baseline.
#pragma once

#include <calibrant/advantage/gae.hpp>

namespace calibrant {
namespace detail {

struct against_greedy {
  /// Null if the rewards are by token.
  const double* rewards;
  const double* greedy;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    return (rewards == nullptr ? 0 : rewards[row]) - greedy[row];
  }
};

}  // namespace detail

namespace advantage {

/// A_t = the sum of the rewards from token t on − `column::greedy_reward`. Published (ReMax), as
/// verl computes it.
struct remax {
  static constexpr detail::stage_traits traits = gae::traits;
  using reads = columns<column::greedy_reward>;
  using writes = detail::list<>;

  template <class Context, class Signal>
  static detail::stored_tokens run(Context& work, const Signal& rewards) {
    static_assert(
        detail::columns_present<Context, column::terminated, column::truncated>::size == 0,
        "calibrant: ReMax needs one episode a row");
    const double* const greedy =
        detail::rollout_column<detail::name_of<column::greedy_reward>>(work);
    // With no discount, what is paid at the last token reaches every token.
    if constexpr (std::is_same_v<Signal, detail::rollout_signal>) {
      return detail::look_ahead<false>(
          work, detail::no_tokens{}, 1, 1,
          detail::map_rollouts(work, detail::against_greedy{rewards.values, greedy}));
    } else {
      return detail::look_ahead<false>(
          work, rewards, 1, 1, detail::map_rollouts(work, detail::against_greedy{nullptr, greedy}));
    }
  }
};

}  // namespace advantage
}  // namespace calibrant
