// Centres rewards in their group, and scales them by the whole batch's spread.
#pragma once

#include <calibrant/detail/engine/stage.hpp>

namespace calibrant {
namespace detail {

struct load_centred_squares {
  group_summaries<reward_group> groups;

  CALIBRANT_HOST_DEVICE moments operator()(index_t /*list*/, index_t row) const {
    if (!groups.leads(row)) return {};
    const moments& statistics = groups.of(row).statistics();
    return {statistics.count, 0, statistics.squares};
  }
};

struct scale_by_batch {
  const moments* centred;
  double epsilon;

  [[nodiscard]] CALIBRANT_HOST_DEVICE double advantage(double reward,
                                                       const reward_group& rewards) const {
    if (rewards.flat()) return 0;
    const double spread = math::sqrt(centred->population_variance());
    // An overflow must surface as an error, not as advantages of 0.
    return math::is_finite(spread) ? (reward - rewards.mean()) / (spread + epsilon) : spread;
  }
};

}  // namespace detail

namespace advantage {

/// A = c / (population std of c over the batch + ε), with c = r − the group's mean. Published.
struct batch_scaled {
  double epsilon = 1e-4;

  void validate() const { check_setting("batch_scaled::epsilon", epsilon, accepts::non_negative); }

  static constexpr detail::stage_traits traits{
      detail::role::estimator, detail::signal_kind::rollouts, detail::signal_kind::rollouts, true};
  using reads = detail::list<>;
  using writes = detail::list<>;

  detail::rollout_signal run(auto& work, detail::rollout_signal rewards) const {
    const auto groups = detail::summarize_groups(work, detail::reward_plan{rewards.values});
    auto* const centred = work.template scratch<moments>(1);
    work.merge_lists(1, work.rollouts(), detail::load_centred_squares{groups}, centred);
    return detail::estimate_in_groups(work, detail::scale_by_batch{centred, epsilon}, rewards,
                                      groups);
  }
};

}  // namespace advantage
}  // namespace calibrant
