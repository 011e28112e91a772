// A fitted model's value for each rollout's state, computed where the states lie.
#pragma once

#include <calibrant/concepts/rollout_map.hpp>
#include <calibrant/fit/linear_model.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

struct score_state {
  using reads = columns<column::in_place<column::state>>;
  using reports = notes<note::refusal<"state", "is too large for the fitted model">>;

  struct term {
    double coefficient;
    double centre;
  };

  double intercept;
  fit::link link;
  reward_range range;
  fitted_table<term> table{};

  static std::vector<term> terms_of(const fit::linear_model& model) {
    model.validate();
    std::vector<term> terms(model.coefficients.size());
    for (std::size_t j = 0; j < terms.size(); ++j)
      terms[j] = {model.coefficients[j], model.centres[j]};
    return terms;
  }

  void check_batch(const auto& data) const {
    check_shape("state", data.shape(column::state), {data.rollouts(), table.size()},
                "as the model was fitted");
  }

  CALIBRANT_HOST_DEVICE double reward(const auto& state, bool& too_large) const {
    double sum = 0;
    bool missing = false;
    for (index_t j = 0; j < table.size(); ++j) {
      const double feature = state[j];
      missing |= math::is_missing(feature);
      sum += table[j].coefficient * (feature - table[j].centre);
    }
    if (missing) return math::missing();
    too_large = !math::is_finite(intercept + sum);
    return apply_link(link, range, intercept + sum);
  }
};

}  // namespace detail

namespace reward {

/// r = model(`column::state`), which is missing if any feature is. It copies the model to the back
/// end, so make a new one after a refit.
template <class Space>
class scorer : public with_table<detail::score_state, Space> {
 public:
  /// Copies the model to the back end.
  template <back_end Backend>
  scorer(Backend& on, const fit::linear_model& model)
      : scorer::with_table(on, detail::score_state::terms_of(model),
                           {model.intercept, model.link, model.range}) {}
};

template <class Backend>
scorer(Backend&, const fit::linear_model&) -> scorer<typename Backend::space>;

}  // namespace reward
}  // namespace calibrant::inline CALIBRANT_RELEASE
