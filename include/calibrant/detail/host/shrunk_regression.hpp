// A Bayesian regression that chooses its own penalties, for few labels that come in groups. The
// families' variances follow MacKay's evidence rule (1992), and labels of one group count for less
// as in Liang and Zeger's estimating equations (1986). It needs no Eigen, since a budget uses it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include <calibrant/core/math.hpp>
#include <calibrant/detail/base/interrupt.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Eight sums side by side, so that no addition waits for the one before.
inline double dot(const double* a, const double* b, std::size_t count) {
  double sums[8]{};
  const auto add_four = [&](std::size_t lane, std::size_t i) {
    sums[lane] += a[i] * b[i];
    sums[lane + 1] += a[i + 1] * b[i + 1];
    sums[lane + 2] += a[i + 2] * b[i + 2];
    sums[lane + 3] += a[i + 3] * b[i + 3];
  };
  std::size_t i = 0;
  for (; i + 8 <= count; i += 8) {
    add_four(0, i);
    add_four(4, i + 4);
  }
  const double blocks =
      ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
  return std::inner_product(a + i, a + count, b + i, blocks);
}

inline double dot(const std::vector<double>& a, const std::vector<double>& b) {
  return dot(a.data(), b.data(), a.size());
}

using square_matrix = std::vector<std::vector<double>>;

/// The columns of L⁻¹, where L Lᵀ is the matrix whose lower rows are given. So entry (j, k) of that
/// matrix's inverse is the product of columns j and k.
inline square_matrix inverse_root(square_matrix lower) {
  const std::size_t size = lower.size();
  for (std::size_t j = 0; j < size; ++j) {
    std::vector<double>& row = lower[j];
    for (std::size_t k = 0; k < j; ++k)
      row[k] = (row[k] - dot(row.data(), lower[k].data(), k)) / lower[k][k];
    // Rounding may eat the whole pivot of a column that others repeat.
    row[j] = std::sqrt(std::max(row[j] - dot(row.data(), row.data(), j), 1e-13 * row[j]));
  }
  square_matrix columns(size, std::vector<double>(size));
  for (std::size_t k = 0; k < size; ++k) {
    for (std::size_t j = k; j < size; ++j)
      columns[k][j] = ((j == k ? 1 : 0) - dot(&lower[j][k], &columns[k][k], j - k)) / lower[j][j];
  }
  return columns;
}

/// The margin is in log-odds for labels of 0 or 1, and graded labels must have a std of about 2, so
/// that one prior suits both.
class shrunk_regression {
 public:
  struct feature {
    std::vector<double> values;
    /// Features of one family share a variance. Its number is below that of the features.
    std::size_t family;
    /// The variance before any label. The labels can raise it without limit.
    double prior_variance;
    double prior_mean = 0;
  };

  std::vector<feature> features;
  std::vector<double> labels;
  std::vector<double> weights;
  /// 1 for a label of the same group as the one before it.
  std::vector<std::uint8_t> follows;
  bool logistic = false;
  /// Where Newton's method starts, and afterwards where it ended.
  std::vector<double> margins;
  std::vector<double> coefficients;

  /// Takes steps of Newton's method until the margins rest, but no more than so many.
  void solve(int most_steps) {
    for (double moved = 1; most_steps > 0 && moved > 1e-3; --most_steps) {
      shrink(normal_equations());
      std::vector<double> next(labels.size());
      for (std::size_t k = 0; k < features.size(); ++k) {
        for (std::size_t i = 0; i < next.size(); ++i)
          next[i] += coefficients[k] * features[k].values[i];
      }
      moved = 0;
      for (std::size_t i = 0; i < next.size(); ++i)
        moved = std::max(moved, std::abs(next[i] - margins[i]));
      margins = std::move(next);
    }
  }

  /// The posterior std of Σ factor · coefficient.
  [[nodiscard]] double std_of(const std::vector<double>& factors) const {
    std::vector<double> sum(factors.size());
    for (std::size_t k = 0; k < factors.size(); ++k) {
      for (std::size_t j = k; factors[k] != 0 && j < sum.size(); ++j)
        sum[j] += factors[k] * root_[k][j];
    }
    return std::sqrt(dot(sum, sum));
  }

  /// How far Σ factor · coefficient follows the prior's mean for coefficient k: from 0 where the
  /// labels decide that sum, to factor k where they say nothing.
  [[nodiscard]] double pull_on(const std::vector<double>& factors, std::size_t k) const {
    double covariance = 0;
    for (std::size_t j = 0; j < factors.size(); ++j) {
      if (factors[j] != 0) covariance += factors[j] * dot(root_[j], root_[k]);
    }
    return covariance / variances_[k];
  }

 private:
  /// Calls `visit(first, end)` for each group's labels.
  void for_each_group(const auto& visit) const {
    for (std::size_t first = 0, end = 1; first < labels.size(); first = end++) {
      while (end < labels.size() && follows[end] != 0) ++end;
      visit(first, end);
    }
  }

  /// How alike the residuals of one group are. A few pairs say little of that, so it starts from
  /// a hundred pairs that are not alike at all.
  [[nodiscard]] double correlation(const std::vector<double>& residuals) const {
    double products = 0;
    double squares = 100 * dot(residuals, residuals) / static_cast<double>(residuals.size());
    for_each_group([&](std::size_t first, std::size_t end) {
      const double sum = std::accumulate(residuals.data() + first, residuals.data() + end, 0.0);
      const double own = dot(&residuals[first], &residuals[first], end - first);
      products += sum * sum - own;
      squares += static_cast<double>(end - first - 1) * own;
    });
    return squares > 0 ? std::clamp(products / squares, 0.0, 0.8) : 0;
  }

  /// The lower rows of AᵀA. A's columns are the features and then Newton's target for the margin,
  /// all scaled so that the errors are independent and of variance 1.
  [[nodiscard]] square_matrix normal_equations() const {
    const std::size_t count = labels.size();
    std::vector<double> scales(count), residuals(count), targets(count);
    for (std::size_t i = 0; i < count; ++i) {
      const double mean = logistic ? math::sigmoid(margins[i]) : margins[i];
      const double error = labels[i] - mean;
      // The floors keep a surprising label, or a sure fit, from throwing the step far off.
      const double slope = logistic ? std::max({mean * (1 - mean), std::abs(error) / 8, 2e-3}) : 1;
      scales[i] = std::sqrt(weights[i] * slope);
      residuals[i] = scales[i] * error / slope;
      targets[i] = margins[i] + error / slope;
    }
    const double freedom = std::accumulate(weights.begin(), weights.end(), -fitted_);
    const double noise = logistic ? 1 : dot(residuals, residuals) / std::max(freedom, 1.0) + 1e-6;
    const double alike = correlation(residuals);
    for (double& scale : scales) scale /= std::sqrt(noise * (1 - alike));

    struct group_part {
      std::size_t first;
      std::size_t end;
      double share;
    };
    std::vector<group_part> groups;
    for_each_group([&](std::size_t first, std::size_t end) {
      const auto size = static_cast<double>(end - first);
      const double kept = std::sqrt((1 - alike) / (1 + (size - 1) * alike));
      if (size > 1) groups.push_back({first, end, (1 - kept) / size});
    });
    square_matrix columns;
    square_matrix products(features.size() + 1);
    for (std::size_t k = 0; k <= features.size(); ++k) {
      allow_interrupt();
      auto& column = columns.emplace_back(k < features.size() ? features[k].values : targets);
      for (std::size_t i = 0; i < count; ++i) column[i] *= scales[i];
      for (const auto [first, end, share] : groups) {
        const double sum = std::accumulate(column.data() + first, column.data() + end, 0.0);
        for (std::size_t i = first; i < end; ++i) column[i] -= share * sum;
      }
      for (const auto& earlier : columns) products[k].push_back(dot(column, earlier));
    }
    return products;
  }

  /// Labels that are predicted almost without error hold little curvature. Their coefficients need
  /// room from the start, or the prior would pull them back at every other step.
  [[nodiscard]] double starting_variance() const {
    if (!logistic) return 1;
    double error = 0;
    for (std::size_t i = 0; i < labels.size(); ++i)
      error += std::abs(labels[i] - math::sigmoid(margins[i])) / static_cast<double>(labels.size());
    return std::clamp(0.005 / (error * error), 1.0, 100.0);
  }

  /// Solves, and moves each family's variance to the mean square of its coefficients. The prior
  /// counts as one more of them. So a weak family is held tightly, and a strong one hardly at all.
  void shrink(square_matrix products) {
    const std::size_t size = features.size();
    const std::vector<double> targets = std::move(products.back());
    products.pop_back();
    std::vector<double> variances(size, starting_variance());
    for (std::size_t k = 0; k < size; ++k) variances[k] += features[k].prior_variance;
    for (int round = 0; round < 4; ++round) {
      square_matrix precision = products;
      for (std::size_t k = 0; k < size; ++k) precision[k][k] += 1 / variances[k];
      root_ = inverse_root(std::move(precision));
      variances_ = variances;
      std::vector<double> half(size);
      for (std::size_t k = 0; k < size; ++k) {
        const double pull = targets[k] + features[k].prior_mean / variances[k];
        for (std::size_t j = k; j < size; ++j) half[j] += root_[k][j] * pull;
      }
      std::vector<double> squares(size), fitted(size);
      coefficients.clear();
      for (std::size_t k = 0; k < size; ++k) {
        const double gap = coefficients.emplace_back(dot(root_[k], half)) - features[k].prior_mean;
        squares[features[k].family] += gap * gap;
        fitted[features[k].family] += std::max(1 - dot(root_[k], root_[k]) / variances[k], 0.0);
      }
      for (std::size_t k = 0; k < size; ++k) {
        const feature& each = features[k];
        variances[k] = (each.prior_variance + squares[each.family]) / (1 + fitted[each.family]);
      }
      fitted_ = std::accumulate(fitted.begin(), fitted.end(), 0.0);
    }
  }

  square_matrix root_;
  /// The prior's, as they were for `root_`.
  std::vector<double> variances_;
  /// How many coefficients the labels have fixed, in effect.
  double fitted_ = 0;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
