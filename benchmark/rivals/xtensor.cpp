#include <array>
#include <bit>
#include <cmath>

#if __has_include(<xtensor/containers/xadapt.hpp>)
#include <xtensor/containers/xadapt.hpp>
#include <xtensor/core/xnoalias.hpp>
#include <xtensor/views/xview.hpp>
#else
#include <xtensor/xadapt.hpp>
#include <xtensor/xnoalias.hpp>
#include <xtensor/xview.hpp>
#endif

#include "rivals.hpp"

namespace bench::with_xtensor {
namespace {

constexpr auto at_once = xt::evaluation_strategy::immediate;

template <class T, class... Sizes>
auto mapped(T* data, Sizes... sizes) {
  return xt::adapt(+data, (sizes * ...), xt::no_ownership(), std::array{sizes...});
}

}  // namespace

logprob_and_entropy token_stats(std::span<const float> logits, std::size_t token) {
  const auto row = mapped(logits.data(), logits.size());
  const xt::xtensor<float, 1> shifted = row - xt::amax(row, at_once)();
  const xt::xtensor<float, 1> weights = xt::exp(shifted);
  const auto sum = static_cast<float>(xt::sum<double>(weights, at_once)());
  const auto weighted = static_cast<float>(xt::sum<double>(weights * shifted, at_once)());
  return {shifted(token) - std::log(sum), std::log(sum) - weighted / sum};
}

logprob_and_entropy token_stats_bfloat16(const void* logits, std::size_t count, std::size_t token) {
  const xt::xtensor<std::uint32_t, 1> bits =
      xt::cast<std::uint32_t>(mapped(static_cast<const std::uint16_t*>(logits), count)) * 65536U;
  xt::xtensor<float, 1> widened(bits.shape());
  std::transform(bits.data(), bits.data() + count, widened.data(),
                 [](std::uint32_t word) { return std::bit_cast<float>(word); });
  return token_stats({widened.data(), count}, token);
}

void trac(const trac_group& group) {
  const auto column = [&](auto* data) { return mapped(data, group.rollouts, group.tokens); };
  const xt::xtensor<float, 2> mask = xt::cast<float>(column(group.mask));
  const xt::xtensor<float, 2> rewards =
      xt::clip(column(group.teacher) - column(group.student), -5.0F, 5.0F) * mask;
  const xt::xtensor<float, 1> scores = xt::sum(rewards, {1}, at_once) / xt::sum(mask, {1}, at_once);
  const float trust = 0.1F * group.pass_rate * discrimination(group, scores.data());

  const auto outcomes = mapped(group.rewards, group.rollouts);
  const xt::xtensor<float, 1> centred = outcomes - xt::mean<float>(outcomes)();
  const float spread =
      std::sqrt(xt::sum(centred * centred)() / static_cast<float>(group.rollouts - 1));
  const xt::xtensor<float, 1> grpo = centred / (spread + 1e-6F);
  auto advantages = column(group.advantages);
  xt::noalias(advantages) = (trust * xt::exp(-column(group.entropy)) * rewards +
                             xt::view(grpo, xt::all(), xt::newaxis())) *
                            mask;
}

void gae(const gae_row& row) {
  gae_recurrence(row);
  const auto column = [&](auto* data) { return mapped(data, row.tokens); };
  auto returns = column(row.returns);
  xt::noalias(returns) =
      (column(row.advantages) + column(row.values)) * xt::cast<float>(column(row.mask));
}

}  // namespace bench::with_xtensor
