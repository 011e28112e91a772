// Rewards from a judge's verdicts on pairs of rollouts. Needs Eigen.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <vector>

#include <Eigen/Cholesky>
#include <Eigen/SparseCore>

#include <calibrant/detail/host/group_members.hpp>
#include <calibrant/detail/host/host_data.hpp>
#include <calibrant/detail/host/newton.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

struct pair_verdict {
  index_t first;
  index_t second;
  double first_wins;
};

template <class First, class Second, class Verdicts>
std::vector<pair_verdict> read_pairs(const First& first, const Second& second,
                                     const Verdicts& verdicts, const std::vector<index_t>& groups) {
  const auto one = read_ids("first", first);
  const auto other = read_ids("second", second);
  const auto wins = read_list<double>("verdict", verdicts);
  if (one.size() != wins.size() || other.size() != wins.size()) {
    fail("first, second and verdict have ", one.size(), ", ", other.size(), " and ", wins.size(),
         " values; expected one of each for each pair");
  }
  std::vector<pair_verdict> pairs(wins.size());
  for (std::size_t k = 0; k < pairs.size(); ++k) {
    const auto refuse_pair = [k](const char* argument, const auto&... cause) {
      throw data_error(message(argument, ", pair ", k), message(cause...), argument,
                       static_cast<index_t>(k), -1);
    };
    const auto group_of = [&](const char* argument, index_t row) {
      if (row < 0 || row >= std::ssize(groups))
        refuse_pair(argument, "is ", row, ", but groups has ", groups.size(), " rollouts");
      return groups[static_cast<std::size_t>(row)];
    };
    const index_t group = group_of("first", one[k]);
    if (group_of("second", other[k]) != group)
      refuse_pair("second", "is in another group than first; both are rows of the whole batch");
    if (one[k] == other[k]) refuse_pair("second", "is the same rollout as first");
    if (wins[k] < 0 || wins[k] > 1)
      refuse_pair("verdict", "is ", wins[k], "; expected 1 if the first wins, 0 if the second ",
                  "does, a probability such as 0.5 for a tie, or NaN for missing");
    pairs[k] = {one[k], other[k], wins[k]};
  }
  return pairs;
}

/// A list of winners and losers looks like a judge that sees nothing but the order. Where each
/// rollout takes both places equally often, as in a ring, the two come to the same.
inline void check_places_are_real(const std::vector<pair_verdict>& pairs, std::size_t rollouts) {
  constexpr std::size_t beyond_luck = 20;
  std::vector<index_t> times_more_first(rollouts);
  std::size_t answered = 0;
  double wins = 0;
  for (const pair_verdict& pair : pairs) {
    ++times_more_first[static_cast<std::size_t>(pair.first)];
    --times_more_first[static_cast<std::size_t>(pair.second)];
    if (math::is_missing(pair.first_wins)) continue;
    ++answered;
    wins += pair.first_wins;
  }
  const bool one_sided = wins == 0 || wins == static_cast<double>(answered);
  if (answered >= beyond_luck && one_sided &&
      std::ranges::any_of(times_more_first, [](index_t times) { return times != 0; })) {
    fail("the same place wins all ", answered, " verdicts, so its advantage cannot be told from ",
         "the rollouts' strengths; if the pairs are sorted by who won, set first_bias to 0");
  }
}

/// The variance of each rollout's distance from its group's mean strength, and NaN for one in no
/// pair. The loss's second derivatives have a block for each group, and only b joins the blocks, so
/// each is inverted alone.
inline std::vector<double> strength_variances(const std::vector<pair_verdict>& pairs,
                                              const std::vector<double>& curvatures,
                                              const std::vector<index_t>& groups, double penalty,
                                              bool bias_is_fitted) {
  std::vector<index_t> groups_of_pairs(pairs.size());
  for (std::size_t k = 0; k < pairs.size(); ++k)
    groups_of_pairs[k] = groups[static_cast<std::size_t>(pairs[k].first)];
  std::vector<double> variances(groups.size(), math::missing());
  std::vector<double> moves_with_bias(groups.size());
  std::vector<Eigen::Index> places(groups.size(), -1);
  double bias_precision = penalty;
  for (const auto& members : group_members(groups_of_pairs)) {
    std::vector<std::size_t> rows;
    for (const std::size_t k : members) {
      for (const index_t shown : {pairs[k].first, pairs[k].second}) {
        const auto row = static_cast<std::size_t>(shown);
        if (places[row] >= 0) continue;
        places[row] = std::ssize(rows);
        rows.push_back(row);
      }
    }
    // No verdict bears on the group's mean, whose variance would be 1 / penalty and swamp the
    // others' digits. Adding 1 / size everywhere changes only that variance, to a known small one.
    const Eigen::Index size = std::ssize(rows);
    const double share = 1 / static_cast<double>(size);
    Eigen::MatrixXd block = Eigen::MatrixXd::Constant(size, size, share);
    block.diagonal().array() += penalty;
    Eigen::VectorXd with_bias = Eigen::VectorXd::Zero(size);
    for (const std::size_t k : members) {
      const Eigen::Index i = places[static_cast<std::size_t>(pairs[k].first)];
      const Eigen::Index j = places[static_cast<std::size_t>(pairs[k].second)];
      block(i, i) += curvatures[k];
      block(j, j) += curvatures[k];
      block(i, j) -= curvatures[k];
      block(j, i) -= curvatures[k];
      with_bias[i] += curvatures[k];
      with_bias[j] -= curvatures[k];
      bias_precision += curvatures[k];
    }
    const Eigen::MatrixXd inverse = block.llt().solve(Eigen::MatrixXd::Identity(size, size));
    for (const std::size_t row : rows) {
      const Eigen::Index i = places[row];
      variances[row] = inverse(i, i) - share / (1 + penalty);
      moves_with_bias[row] = inverse.col(i).dot(with_bias);
      bias_precision -= moves_with_bias[row] * with_bias[i];
    }
  }
  for (std::size_t row = 0; bias_is_fitted && row < groups.size(); ++row)
    variances[row] += moves_with_bias[row] * moves_with_bias[row] / bias_precision;
  return variances;
}

}  // namespace detail

namespace fit {

/// Each list has a value for each rollout, which is NaN for one with no verdict.
struct strengths {
  /// θ, in log-odds. A group's add up to 0.
  std::vector<double> reward;
  /// From the curvature of the fit. A probability counts as one verdict.
  std::vector<double> standard_error;
  /// The lower end of a 95% interval.
  std::vector<double> lower;
  /// The upper end of that interval.
  std::vector<double> upper;
  /// b, in log-odds. It is above 0 if the judge likes the first place. From wins alone, trust its
  /// sign more than its size.
  double first_bias = 0;
};

/// The model of Bradley and Terry (1952), with Davidson and Beaver's (1977) effect of order. If
/// rollout i is shown first:
///   P(i beats j) = σ(θ_i − θ_j + b)
/// It minimises Σ log loss + penalty · (‖θ‖² + b²) / 2, with one b for the whole batch. The time
/// grows linearly with the number of groups.
struct bradley_terry {
  /// It keeps a rollout that always wins finite. The default is ours, and takes θ to have a std of
  /// about 3. Beyond that, the intervals cover less.
  double penalty = 0.1;
  /// b, if it is known. Give 0 for verdicts that had no order.
  std::optional<double> first_bias{};

  /// `first` and `second` are each pair's rows, and `groups` has an id for each row. A verdict is
  /// the probability that the first is better: 1, 0, 0.5 for a tie, or NaN for missing.
  template <class First, class Second, class Verdicts, class Ids>
  strengths operator()(const First& first, const Second& second, const Verdicts& verdicts,
                       const Ids& groups) const {
    check_setting("the penalty", penalty, {1e-9, 1e9, false, "a number from 1e-9 to 1e9"});
    check_setting("first_bias", first_bias.value_or(0),
                  {-30, 30, false, "log-odds within 30 of 0"});
    const std::vector<index_t> ids = detail::read_ids("groups", groups);
    std::vector<detail::pair_verdict> pairs = detail::read_pairs(first, second, verdicts, ids);
    if (!first_bias) detail::check_places_are_real(pairs, ids.size());
    std::erase_if(pairs, [](const auto& pair) { return math::is_missing(pair.first_wins); });
    return fitted(pairs, ids);
  }

 private:
  [[nodiscard]] strengths fitted(const std::vector<detail::pair_verdict>& pairs,
                                 const std::vector<index_t>& groups) const {
    // The unknowns are each rollout's θ, and then b.
    const Eigen::Index rollouts = std::ssize(groups);
    const Eigen::Index count = std::ssize(pairs);
    std::vector<Eigen::Triplet<double, Eigen::Index>> entries;
    for (Eigen::Index k = 0; const detail::pair_verdict& pair : pairs) {
      entries.emplace_back(k, pair.first, 1);
      entries.emplace_back(k, pair.second, -1);
      entries.emplace_back(k++, rollouts, first_bias ? 0 : 1);
    }
    using sparse = Eigen::SparseMatrix<double, Eigen::ColMajor, Eigen::Index>;
    detail::basic_penalised_problem<sparse> problem{
        sparse(count, rollouts + 1), Eigen::VectorXd::Ones(count),
        Eigen::VectorXd::Constant(rollouts + 1, penalty), Eigen::VectorXd::Zero(rollouts + 1)};
    problem.design.setFromTriplets(entries.begin(), entries.end());
    const auto loss = [&](std::size_t k, double margin) {
      return detail::log_loss(margin + first_bias.value_or(0), pairs[k].first_wins);
    };
    // Eigen asserts that the vectors of a sparse product are not empty.
    const Eigen::VectorXd theta = pairs.empty() ? problem.anchor : problem.minimise(loss);

    const Eigen::VectorXd margins = problem.design * theta;
    std::vector<double> curvatures(pairs.size());
    for (std::size_t k = 0; k < pairs.size(); ++k)
      curvatures[k] = loss(k, margins[static_cast<Eigen::Index>(k)]).curvature;
    const std::vector<double> variances =
        detail::strength_variances(pairs, curvatures, groups, penalty, !first_bias);

    constexpr double errors_for_95_percent = 1.959963984540054;
    strengths found;
    found.first_bias = first_bias.value_or(theta[rollouts]);
    for (Eigen::Index row = 0; row < rollouts; ++row) {
      const double error = std::sqrt(variances[static_cast<std::size_t>(row)]);
      const double value = math::is_missing(error) ? math::missing() : theta[row];
      found.reward.push_back(value);
      found.standard_error.push_back(error);
      found.lower.push_back(value - errors_for_95_percent * error);
      found.upper.push_back(value + errors_for_95_percent * error);
    }
    return found;
  }
};

}  // namespace fit
}  // namespace calibrant::inline CALIBRANT_RELEASE
