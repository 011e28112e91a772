// The one minimiser behind every regression: Newton's method, with conjugate gradients for its
// steps, so that thousands of features need no square matrix. Needs Eigen.
#pragma once

#include <algorithm>
#include <cmath>

#include <Eigen/Core>

#include <calibrant/core/math.hpp>
#include <calibrant/detail/base/interrupt.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// A row's loss at its margin, with the first derivative and a second that is not negative.
struct loss_terms {
  double value;
  double slope;
  double curvature;
};

/// The log loss of σ(margin) for a target from 0 to 1.
inline loss_terms log_loss(double margin, double target) {
  const double yes = math::sigmoid(margin);
  const double no = math::sigmoid(-margin);
  const double wrong_side = margin > 0 ? (1 - target) * margin : -target * margin;
  return {std::log1p(std::exp(-std::abs(margin))) + wrong_side, (1 - target) * yes - target * no,
          yes * no};
}

/// Σ weight_i · loss(i, design_i · θ) + Σ penalty_j (θ_j − anchor_j)² / 2
/// The design is any of Eigen's matrices that is stored by columns, dense or sparse.
template <class Design>
struct basic_penalised_problem {
  Design design;
  Eigen::VectorXd weights;
  Eigen::VectorXd penalties;
  Eigen::VectorXd anchor;

  /// Starts from the anchor.
  template <class Loss>
  [[nodiscard]] Eigen::VectorXd minimise(const Loss& loss) const {
    point here = evaluate(anchor, loss);
    for (int steps = 0; steps < 200; ++steps) {
      const Eigen::VectorXd gradient =
          design.transpose() * here.slopes + penalties.cwiseProduct(here.theta - anchor);
      const Eigen::VectorXd step = newton_step(here.curvatures, gradient);
      const double promised = -gradient.dot(step);
      if (!(promised > 1e-19 * here.value)) return here.theta + step;
      // Below this the loss's own rounding hides any gain, and the full step is safe. Each term of
      // its sum may round, and like terms round the same way.
      const auto terms = static_cast<double>(design.rows() + design.cols());
      const double noise = std::max(1e-13, 0x1p-52 * terms) * here.value;
      double length = 1;
      point next = evaluate(here.theta + step, loss);
      while (!(next.value <= here.value - 1e-4 * length * promised + noise) && length > 1e-15) {
        length /= 2;
        next = evaluate(here.theta + length * step, loss);
      }
      here = next;
    }
    return here.theta;
  }

 private:
  struct point {
    Eigen::VectorXd theta;
    Eigen::VectorXd slopes;
    Eigen::VectorXd curvatures;
    double value;
  };

  template <class Loss>
  [[nodiscard]] point evaluate(const Eigen::VectorXd& theta, const Loss& loss) const {
    allow_interrupt();
    const Eigen::VectorXd margins = design * theta;
    point at{theta, weights, weights, penalties.dot((theta - anchor).cwiseAbs2()) / 2};
    for (Eigen::Index i = 0; i < margins.size(); ++i) {
      const loss_terms terms = loss(static_cast<std::size_t>(i), margins[i]);
      at.value += weights[i] * terms.value;
      at.slopes[i] *= terms.slope;
      at.curvatures[i] *= terms.curvature;
    }
    return at;
  }

  [[nodiscard]] Eigen::VectorXd newton_step(const Eigen::VectorXd& curvatures,
                                            const Eigen::VectorXd& gradient) const {
    Eigen::VectorXd diagonal = penalties;
    for (Eigen::Index j = 0; j < design.cols(); ++j) {
      diagonal[j] += design.col(j).cwiseAbs2().dot(curvatures);
    }
    Eigen::VectorXd step = Eigen::VectorXd::Zero(gradient.size());
    Eigen::VectorXd residual = -gradient;
    Eigen::VectorXd direction = residual.cwiseQuotient(diagonal);
    double size = residual.dot(direction);
    const double enough = 1e-8 * size;
    for (Eigen::Index i = 0; i < 2 * gradient.size() + 10 && size > enough; ++i) {
      allow_interrupt();
      const Eigen::VectorXd bent = curvatures.cwiseProduct(design * direction);
      const Eigen::VectorXd image = design.transpose() * bent + penalties.cwiseProduct(direction);
      const double length = size / direction.dot(image);
      step += length * direction;
      residual -= length * image;
      const Eigen::VectorXd scaled = residual.cwiseQuotient(diagonal);
      const double next_size = residual.dot(scaled);
      direction = scaled + (next_size / size) * direction;
      size = next_size;
    }
    return step;
  }
};

using penalised_problem = basic_penalised_problem<Eigen::MatrixXd>;

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
