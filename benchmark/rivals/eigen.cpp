#include <cmath>

#include <Eigen/Core>

#include "rivals.hpp"

namespace bench::with_eigen {
namespace {

template <class T>
using table = Eigen::Array<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class T>
auto mapped(const T* data, std::size_t rows, std::size_t columns) {
  return table<T>::Map(data, static_cast<Eigen::Index>(rows), static_cast<Eigen::Index>(columns));
}

template <class Row>
logprob_and_entropy statistics(const Row& logits, std::size_t token) {
  const table<float> shifted = logits - logits.maxCoeff();
  const table<float> weights = shifted.exp();
  const float sum = weights.sum();
  return {shifted(static_cast<Eigen::Index>(token)) - std::log(sum),
          std::log(sum) - (weights * shifted).sum() / sum};
}

}  // namespace

logprob_and_entropy token_stats(std::span<const float> logits, std::size_t token) {
  return statistics(mapped(logits.data(), 1, logits.size()), token);
}

logprob_and_entropy token_stats_bfloat16(const void* logits, std::size_t count, std::size_t token) {
  const table<float> widened =
      mapped(static_cast<const Eigen::bfloat16*>(logits), 1, count).cast<float>();
  return statistics(widened, token);
}

void trac(const trac_group& group) {
  const auto column = [&](const auto* data) { return mapped(data, group.rollouts, group.tokens); };
  const table<float> mask = column(group.mask).cast<float>();
  const table<float> rewards =
      (column(group.teacher) - column(group.student)).max(-5.0F).min(5.0F) * mask;
  const Eigen::ArrayXf scores = rewards.rowwise().sum() / mask.rowwise().sum();
  const float trust = 0.1F * group.pass_rate * discrimination(group, scores.data());

  const auto outcomes = Eigen::ArrayXf::Map(group.rewards, mask.rows());
  const Eigen::ArrayXf centred = outcomes - outcomes.mean();
  const float spread = std::sqrt(centred.square().sum() / static_cast<float>(mask.rows() - 1));
  const Eigen::ArrayXf grpo = centred / (spread + 1e-6F);
  table<float>::Map(group.advantages, mask.rows(), mask.cols()) =
      ((trust * (-column(group.entropy)).exp() * rewards).colwise() + grpo) * mask;
}

void gae(const gae_row& row) {
  gae_recurrence(row);
  const auto column = [&](const auto* data) { return mapped(data, 1, row.tokens); };
  table<float>::Map(row.returns, 1, static_cast<Eigen::Index>(row.tokens)) =
      (column(row.advantages) + column(row.values)) * column(row.mask).cast<float>();
}

}  // namespace bench::with_eigen
