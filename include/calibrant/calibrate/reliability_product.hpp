// Scales token rewards by a product of factors, each from 0 to 1.
#pragma once

#include <tuple>

#include <calibrant/detail/engine/stage.hpp>
#include <calibrant/detail/engine/token_statistics.hpp>

namespace calibrant {
namespace detail {

inline constexpr const char* weight_complaint = "gave a weight that is not from 0 to 1";

template <class Real>
CALIBRANT_INLINE bool is_weight(Real weight) {
  return math::both(weight >= 0, weight <= 1);
}

template <class Factor>
struct token_weight_step : token_step {
  using reads = typename Factor::reads;
  static constexpr bool observes = true;

  Factor factor;

  static const char* diagnostic() { return Factor::name; }
  static check_text rule() { return {Factor::name, weight_complaint}; }

  template <class Real, class... Values>
  CALIBRANT_INLINE step_result<Real> operator()(Real reward, Values... values) const {
    const auto weight = static_cast<Real>(factor.token_weight(values...));
    return {reward * weight, weight, !math::is_missing(reward), !is_weight(weight)};
  }
};

template <class Real>
struct row_weight_step : token_step {
  row_value<Real> weight;

  CALIBRANT_INLINE void enter(index_t row) { weight.enter(row); }
  CALIBRANT_INLINE step_result<Real> operator()(Real reward) const {
    return {reward * weight.value};
  }
};

template <class Factor>
struct rollout_weights {
  Factor factor;
  rollout_columns<Factor::reads::size> columns;

  [[nodiscard]] CALIBRANT_HOST_DEVICE double of(index_t row) const {
    return columns.apply(row, [&](auto... values) { return factor.rollout_weight(values...); });
  }
  CALIBRANT_HOST_DEVICE static bool leads(index_t /*row*/) { return true; }
};

/// A rollout enters its group if it has both a reward and a token reward.
template <class Factor, class Totals>
struct scored_plan {
  using member = scored_rollout;
  using summary = double;

  Factor factor;
  const double* rewards;
  Totals token_rewards;

  [[nodiscard]] CALIBRANT_HOST_DEVICE scored_rollout load(index_t row) const {
    const ratio total = token_rewards.of(row);
    return {rewards[row], total.sum / math::max(total.count, 1.0), total.count};
  }
  CALIBRANT_HOST_DEVICE static bool absorb(scored_rollout& first, const scored_rollout& later) {
    first.tokens += later.tokens;
    first.mean_token_reward += (later.mean_token_reward - first.mean_token_reward) *
                               (later.tokens / math::max(first.tokens, 1.0));
    return same_reward(first.reward, later.reward);
  }
  CALIBRANT_HOST_DEVICE static bool counts(const scored_rollout& rollout) {
    return rollout.tokens > 0 && !math::is_missing(rollout.reward);
  }
  [[nodiscard]] CALIBRANT_HOST_DEVICE double summarize(group<scored_rollout> rollouts) const {
    return factor.group_weight(rollouts);
  }
};

/// Weights gives `of(row)`, and `leads(row)` for the rows that enter the factor's mean.
template <class Weights>
struct multiply_weights {
  const double* product;
  Weights weights;
  mean_terms mean;
  check in_range;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    const double weight = weights.of(row);
    if (!is_weight(weight)) in_range.report(row);
    mean.set(row, weight, weights.leads(row));
    return product == nullptr ? weight : product[row] * weight;
  }
};

template <class Factor>
struct factor_reads : std::type_identity<typename Factor::reads> {};
template <group_factor Factor>
struct factor_reads<Factor> : std::type_identity<columns<column::reward>> {};

}  // namespace detail

namespace calibrate {

/// r ← r · the product of the factors' weights. A group factor judges the rewards as they arrive,
/// so the factors' order does not matter. Published (TRAC: Wu et al., ACL 2026).
template <class... Factors>
class reliability_product {
  static_assert((reliability_factor<Factors> && ...),
                "calibrant: each part of a reliability product must be a token, rollout or group "
                "factor, with the members that core/concepts.hpp lists");

 public:
  explicit reliability_product(const Factors&... factors) : factors_(factors...) {}

  void validate() const {
    std::apply([](const auto&... factors) { (detail::validate(factors), ...); }, factors_);
  }

  static constexpr detail::stage_traits traits{
      detail::role::calibrator, detail::signal_kind::tokens, detail::signal_kind::tokens,
      (group_factor<Factors> || ...)};
  using reads = detail::join<typename detail::factor_reads<Factors>::type...>;
  using writes = detail::list<>;

  template <class Context, class Signal>
  auto run(Context& work, const Signal& rewards) const {
    if constexpr (traits.needs_groups) {
      return weigh(work, detail::stored_tokens{}, detail::store_and_sum_rows(work, rewards));
    } else {
      return weigh(work, rewards, detail::no_signal{});
    }
  }

 private:
  template <class Context, class Signal, class Totals>
  auto weigh(Context& work, const Signal& rewards, const Totals& totals) const {
    detail::row_weight_step<typename Context::real> rows{{}, {nullptr, 1}};
    std::apply(
        [&](const auto&... factors) {
          (weigh_rows(work, totals, factors, rows.weight.by_row), ...);
        },
        factors_);
    return detail::then(weigh_tokens(rewards), rows);
  }

  template <class Context, class Totals, class Factor>
  static void weigh_rows(Context& work, const Totals& totals, const Factor& factor,
                         const double*& product) {
    const auto multiply = [&]<class Weights>(const Weights& weights) {
      product = detail::map_rollouts(
          work, detail::multiply_weights<Weights>{
                    product, weights, work.add_mean(Factor::name, work.rollouts()),
                    work.add_check({Factor::name, detail::weight_complaint})});
    };
    if constexpr (group_factor<Factor>) {
      multiply(detail::summarize_groups(
          work,
          detail::scored_plan<Factor, Totals>{
              factor, detail::rollout_column<detail::name_of<column::reward>>(work), totals}));
    } else if constexpr (rollout_factor<Factor>) {
      multiply(detail::rollout_weights<Factor>{
          factor, detail::load_columns(work, typename Factor::reads{})});
    }
  }

  template <std::size_t Position = 0, class Signal>
  [[nodiscard]] auto weigh_tokens(const Signal& rewards) const {
    if constexpr (Position == sizeof...(Factors)) {
      return rewards;
    } else {
      using factor = std::tuple_element_t<Position, std::tuple<Factors...>>;
      if constexpr (token_factor<factor>) {
        return weigh_tokens<Position + 1>(detail::then(
            rewards, detail::token_weight_step<factor>{{}, std::get<Position>(factors_)}));
      } else {
        return weigh_tokens<Position + 1>(rewards);
      }
    }
  }

  std::tuple<Factors...> factors_;
};

}  // namespace calibrate
}  // namespace calibrant
