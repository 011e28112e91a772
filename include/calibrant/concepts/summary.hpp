// Policies that see a summary of their group, or of the whole batch on all ranks.
//
// A group arrives as a `reward_group` or an `interval_group`, unless the policy has
//   Summary group_terms(value, columns...)
// Then it is the merge of its rollouts' terms. The rows of an episode count once, and must agree.
//
// A calibrator, finisher or estimator that has
//   Plan batch_plan(const Summary& batch, notes...)      with `using plan_reports = notes<...>`
// gets that plan before its columns. The batch's Summary is the `moments` of the signal, or merges
//   Summary batch_terms(value, columns...)       for each rollout, where the signal is by rollout
//   Summary batch_terms(const Group& group)      for each group, in an estimator
// For tokens, `Scan batch_scan()` makes it the moments of that backward scan's outputs.
//
// Laws: a Summary is trivially copyable, starts empty, and has `void merge(const Summary&)`, whose
// result does not depend on the order. Nor does anything else depend on the order of the rollouts.
#pragma once

#include <calibrant/concepts/policy.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// Says which rollouts to train on. It has
///   bool keep(const reward_group& rewards, columns...)
/// The group may be empty. It is asked for each rollout, so with columns it may keep part of a
/// group.
template <class Policy>
concept group_filter = detail::filters_groups<Policy>;

/// Compares a reward with its group's, which include it. It has
///   double advantage(double reward, const reward_group& rewards, columns...)
/// whose result is finite.
template <class Policy>
concept group_estimator = detail::estimates<Policy, double>;

}  // namespace calibrant::inline CALIBRANT_RELEASE
