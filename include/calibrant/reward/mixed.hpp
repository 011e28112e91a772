// A fitted mix's reward for each rollout, computed where the signals lie.
#pragma once

#include <calibrant/concepts/span_map.hpp>
#include <calibrant/fit/mix.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

struct mix_signals {
  using role = as_source<per_rollout>;
  using reads = columns<column::signals>;

  mix_link link;
  fitted_table<mix_term> table{};

  void check_batch(const auto& data) const {
    check_shape("signals", data.shape(column::signals), {data.rollouts(), table.size()},
                "as the mix was fitted");
  }

  CALIBRANT_HOST_DEVICE void map_group(span_of<double> rewards,
                                       span_of<const feature_row> signals) const {
    const auto level_of = [&signals, terms = table.begin()](index_t j) {
      moments sum;
      for (const feature_row& own : signals) {
        if (!math::is_missing(own[j])) sum.add(terms[j].clipped(own[j]));
      }
      return sum.count > 0 ? sum.mean : math::missing();
    };
    for (index_t j = 0; j < table.size(); ++j) {
      const double level = level_of(j);
      for (index_t i = 0; i < rewards.size(); ++i)
        rewards[i] += table[j].margin(mix_features(table.begin(), j, signals[i], level, level_of));
    }
    for (index_t i = 0; i < rewards.size(); ++i) {
      const bool known = has_signal(table.begin(), table.size(), signals[i]);
      rewards[i] = known ? link.reward(rewards[i]) : math::missing();
    }
  }
};

}  // namespace detail

namespace reward {

/// r = mix(`column::signals`), whose columns are in the order of the mix's `names`. It copies the
/// mix to the back end, so make a new one after a refit.
template <class Space>
class mixed : public with_table<detail::mix_signals, Space> {
 public:
  /// Copies the mix to the back end.
  template <back_end Backend>
  mixed(Backend& on, const fit::mix& mix)
      : mixed::with_table(on, mix.model_.terms, {mix.model_.link}) {}
};

template <class Backend>
mixed(Backend&, const fit::mix&) -> mixed<typename Backend::space>;

}  // namespace reward
}  // namespace calibrant::inline CALIBRANT_RELEASE
