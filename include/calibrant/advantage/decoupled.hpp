// Several rewards, each normalised within its group before they are added.
#pragma once

#include <calibrant/advantage/grpo.hpp>
#include <calibrant/core/weight_list.hpp>
#include <calibrant/detail/stages/rollout_call.hpp>

namespace calibrant {
namespace detail {

struct pick_feature {
  feature_reader rows;
  index_t feature;
  /// By row: NaN for one that is left out. It may be null.
  const double* present;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    return is_left_out(present, row) ? math::missing() : rows(site_of(row))[feature];
  }
};

/// Adds up a rollout's parts, but for those that its whole group lacks.
struct add_applied_part {
  /// Null for the first part.
  const double* sum;
  const double* rewards;
  group_summaries<reward_group> groups;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    return (sum == nullptr ? 0 : sum[row]) + (groups.of(row).size() > 0 ? rewards[row] : 0);
  }
};

struct add_part {
  advantage::grpo estimator;
  double weight;
  /// Null for the first part.
  const double* sum;
  const double* rewards;
  group_summaries<reward_group> groups;
  check variance_fits;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    const reward_group& members = groups.of(row);
    if (!math::is_finite(members.statistics().squares)) variance_fits.report(row);
    const double so_far = sum == nullptr ? math::missing() : sum[row];
    if (math::is_missing(rewards[row])) return so_far;
    return math::value_or(so_far, 0) + weight * estimator.advantage(rewards[row], members);
  }
};

}  // namespace detail

namespace advantage {

/// It starts a pipeline, and reads the parts r_k from `column::reward_parts`.
///   A = Σ_k w_k · GRPO(r_k)
/// A part that a whole group lacks does not apply to it. A rollout that lacks any other is missing.
/// Published (GDPO), as verl computes it.
class decoupled {
 public:
  /// Takes one weight w_k for each part.
  explicit decoupled(const weight_list& weights, const grpo& estimator = {})
      : weights_(weights), estimator_(estimator) {
    validate();
  }

  void validate() const {
    if (weights_.size() == 0) detail::fail("advantage::decoupled needs at least one weight");
    weights_.validate();
    estimator_.validate();
  }

  static constexpr detail::stage_traits traits{detail::role::estimator, detail::signal_kind::none,
                                               detail::signal_kind::rollouts, true};
  using reads = columns<column::reward_parts>;
  using writes = detail::list<>;

  detail::by_rollout<double> run(auto& work, detail::no_signal /*start*/) const {
    weights_.check_column("reward_parts", work.data.shape(column::reward_parts));
    const auto parts = detail::reader_of<detail::name_of<column::reward_parts>>(work);
    const double* present = nullptr;
    for (int k = 0; k < weights_.size(); ++k) {
      const double* const rewards =
          detail::map_rollouts(work, detail::pick_feature{parts, k, nullptr});
      const auto groups = detail::summarize_groups(work, detail::value_plan<double>{rewards});
      present = detail::map_rollouts(work, detail::add_applied_part{present, rewards, groups});
    }
    const double* sum = nullptr;
    for (int k = 0; k < weights_.size(); ++k) {
      const double* const rewards =
          detail::map_rollouts(work, detail::pick_feature{parts, k, present});
      const auto groups = detail::summarize_groups(work, detail::value_plan<double>{rewards});
      if (k == 0) with_lone_groups(work, groups);
      sum =
          detail::map_rollouts(work, detail::add_part{estimator_, weights_[k], sum, rewards, groups,
                                                      work.add_check(detail::variance_overflow)});
    }
    require_comparisons(work, present, sum);
    return {sum};
  }

 private:
  weight_list weights_;
  grpo estimator_;
};

}  // namespace advantage
}  // namespace calibrant
