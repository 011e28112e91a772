// How well a signal agrees with the labels, with intervals by a jackknife over the groups.
#pragma once

#include <calibrant/detail/host/mix_fitter.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// `statistic` of the sum of all groups' sums, whose first number counts the labels. One case more
/// than was seen widens the interval, so that labels which all agree do not give one of no width.
template <int Count>
estimate by_groups(std::vector<summands<Count>> groups, double lowest, const auto& statistic) {
  std::erase_if(groups, [](const summands<Count>& group) { return group[0] == 0; });
  if (groups.size() < 5) return {};
  summands<Count> all;
  for (const summands<Count>& group : groups) all.merge(group);
  moments left_out;
  for (summands<Count> others : groups) {
    for (int k = 0; k < Count; ++k) others.values[k] = all[k] - others[k];
    left_out.add(statistic(others));
  }
  const double value = statistic(all);
  const double variance = left_out.population_variance() * (left_out.count - 1);
  const double reach = student_t(left_out.count - 1) * std::sqrt(variance + 1 / (all[0] * all[0]));
  return {value, std::max(value - reach, lowest), std::min(value + reach, 1.0)};
}

/// The correlation of the label with a value's distance from its group's mean. Unlike the cosine
/// with the true advantages, of which it is a fixed multiple, it needs only one label a group.
inline estimate worth_of(const grouped_signals& batch, const std::vector<double>& values,
                         const std::vector<double>& labels) {
  std::vector<moments> levels(batch.groups());
  for (std::size_t i = 0; i < batch.rows(); ++i) {
    if (!math::is_missing(values[i])) levels[batch.group[i]].add(values[i]);
  }
  std::vector<summands<6>> groups(batch.groups());
  for (std::size_t i = 0; i < batch.rows(); ++i) {
    if (math::is_missing(labels[i])) continue;
    const double x = math::value_or(values[i] - levels[batch.group[i]].mean, 0);
    groups[batch.group[i]].merge({{1, x, labels[i], x * x, labels[i] * labels[i], x * labels[i]}});
  }
  return by_groups(std::move(groups), -1, [](const summands<6>& sums) {
    const double spreads =
        (sums[0] * sums[3] - sums[1] * sums[1]) * (sums[0] * sums[4] - sums[2] * sums[2]);
    const double both = sums[0] * sums[5] - sums[1] * sums[2];
    return spreads > 1e-20 ? std::clamp(both / std::sqrt(spreads), -1.0, 1.0) : 0;
  });
}

/// Of the rollouts with this label, the share at which signal j says otherwise. It is unknown
/// unless the signal is 0 or 1.
inline estimate mistakes_of(const grouped_signals& batch, std::size_t j,
                            const std::vector<double>& labels, double label) {
  std::vector<summands<2>> groups(batch.groups());
  for (std::size_t i = 0; i < batch.rows(); ++i) {
    const double verdict = batch.row(i)[j];
    if (math::is_missing(verdict)) continue;
    if (verdict != 0 && verdict != 1) return {};
    if (labels[i] == label) groups[batch.group[i]].merge({{1, verdict != label ? 1.0 : 0.0}});
  }
  return by_groups(std::move(groups), 0, [](const summands<2>& sums) { return sums[1] / sums[0]; });
}

/// For the labelled groups, the rewards of a mix that did not see their labels, in five folds.
inline std::vector<double> out_of_fold(const grouped_signals& batch,
                                       const std::vector<double>& labels, const mix_model& whole) {
  constexpr int folds = 5;
  std::vector<int> fold_of(batch.groups(), -1);
  int next = 0;
  for (std::size_t i = 0; i < batch.rows(); ++i) {
    int& fold = fold_of[batch.group[i]];
    if (fold < 0 && !math::is_missing(labels[i])) fold = next++ % folds;
  }
  std::vector<double> rewards(batch.rows(), math::missing());
  for (int fold = 0; fold < folds && next >= folds; ++fold) {
    std::vector<double> shown = labels;
    for (std::size_t i = 0; i < batch.rows(); ++i) {
      if (fold_of[batch.group[i]] == fold) shown[i] = math::missing();
    }
    labelled_signals known;
    known.append(batch, shown);
    const mix_model model = mix_fitter(known, whole, 3).model;
    for (std::size_t i = 0; i < batch.rows(); ++i) {
      if (fold_of[batch.group[i]] == fold)
        rewards[i] = model.reward(batch.row(i), batch.levels_of(i));
    }
  }
  return rewards;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
