// GRPO on Eigen matrices, whole: a linear output head learns which token answers each prompt, from
// a verifier that says only right or wrong. The fused head gives the loss's gradient by the weight.
#include <cstdio>
#include <random>

#include <calibrant/adapt/eigen_product.hpp>
#include <calibrant/advantage/grpo.hpp>
#include <calibrant/backend/cpu.hpp>
#include <calibrant/head.hpp>
#include <calibrant/objective/reinforce.hpp>
#include <calibrant/pipeline.hpp>

constexpr int prompts = 8, group_size = 16, rollouts = prompts * group_size;
constexpr int hidden_size = 32, vocabulary = 10;

// Draws one token for each row of logits.
Eigen::VectorXi sample(const Eigen::MatrixXf& logits, std::mt19937& engine) {
  Eigen::VectorXi tokens(logits.rows());
  for (Eigen::Index row = 0; row < logits.rows(); ++row) {
    const Eigen::RowVectorXf odds = (logits.row(row).array() - logits.row(row).maxCoeff()).exp();
    tokens[row] = std::discrete_distribution<int>(odds.begin(), odds.end())(engine);
  }
  return tokens;
}

int main() {
  using namespace calibrant;
  std::mt19937 engine(1);
  std::normal_distribution<float> normal;

  // Random vectors stand in for a model's hidden states. The right token is the prompt's number.
  const Eigen::VectorXi prompt = Eigen::VectorXi::LinSpaced(rollouts, 0, rollouts - 1) / group_size;
  const Eigen::MatrixXf of_prompts =
      Eigen::MatrixXf::NullaryExpr(prompts, hidden_size, [&] { return normal(engine); });
  const Eigen::MatrixXf hidden = of_prompts(prompt, Eigen::indexing::all);
  // Every answer is one token long, so the packed tokens of row r start at r.
  const Eigen::VectorXi offsets = Eigen::VectorXi::LinSpaced(rollouts + 1, 0, rollouts);

  Eigen::MatrixXf weight = Eigen::MatrixXf::Zero(vocabulary, hidden_size);
  Eigen::MatrixXf gradient(vocabulary, hidden_size);

  backend::cpu on;
  const pipeline grpo(advantage::grpo{});
  const head model(eigen_product{}, hidden, weight);  // views, so it sees each update
  for (int step = 0; step < 100; ++step) {
    const Eigen::VectorXi tokens = sample(hidden * weight.transpose(), engine);
    const Eigen::ArrayXXf rewards =
        tokens.cwiseEqual(prompt).cast<float>().reshaped<Eigen::RowMajor>(prompts, group_size);
    if (step % 99 == 0) std::printf("%.1f ", rewards.mean());
    const Eigen::ArrayXXf advantages = grpo(on, batch(column::reward = rewards));
    model.loss(on, tokens, objective::aggregated{objective::reinforce{}}, column::offsets = offsets,
               column::advantage = advantages, output::weight_gradient = gradient);
    weight -= gradient;
  }
  std::printf("right, before and after training\n");
}
// Prints: 0.1 1.0 right, before and after training
