// TRAC on Eigen matrices: one group of two rollouts, with two tokens each.
#include <cstdio>

#include <calibrant/adapt/eigen.hpp>
#include <calibrant/backend/cpu.hpp>
#include <calibrant/recipes/trac.hpp>

int main() {
  using namespace calibrant;
  const Eigen::Vector2f rewards(1, 0);
  const Eigen::Vector2f pass_rates(0.75, 0.75);
  const Eigen::MatrixXf student{{-1, -2}, {-0.5, -0.5}};
  const Eigen::MatrixXf teacher{{-0.5, -1}, {-0.5, -8}};
  const Eigen::MatrixXf entropy{{0, 1}, {0.5, 0}};
  Eigen::MatrixXf advantages(2, 2);

  backend::cpu on;
  const group_index groups(on, fixed_groups{.rollouts = 2, .size = 2});
  const batch data(groups, column::reward = rewards, column::teacher_pass_rate = pass_rates,
                   column::logprobs = student, column::teacher_logprobs = teacher,
                   column::teacher_entropy = entropy);
  recipes::trac({.beta = 0.1})(on, data, advantages).get();

  for (const auto& row : advantages.rowwise()) std::printf("[%.4f %.4f]", row(0), row(1));
  std::puts("");
}
// Prints: [0.7446 0.7347][-0.7071 -1.0821]
