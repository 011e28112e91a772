// A fitted model's value for each rollout's state, computed where the states lie.
#pragma once

#include <cstddef>
#include <vector>

#include <calibrant/detail/engine/resident.hpp>
#include <calibrant/detail/engine/rollouts.hpp>
#include <calibrant/detail/engine/stage_traits.hpp>
#include <calibrant/fit/linear_model.hpp>

namespace calibrant {
namespace detail {

struct linear_term {
  double coefficient;
  double centre;
};

struct linear_summary {
  index_t features;
  double intercept;
  fit::link link;
  reward_range range;
};

template <class Element>
struct score_state {
  token_stream<const Element> states;
  const linear_term* terms;
  linear_summary model;
  double* scores;
  check finite;
  check fits;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t row) const {
    const ratio total = team.template merge_range<ratio>(0, model.features, [&](index_t j) {
      const auto feature = static_cast<double>(states.at({row, 0, 0, model.features}, j));
      if (!math::is_finite(feature)) finite.report(row, j, cause_of(feature));
      return ratio{terms[j].coefficient * (feature - terms[j].centre), 0};
    });
    team.once([&] {
      if (!math::is_finite(model.intercept + total.sum)) fits.report(row);
      scores[row] = apply_link(model.link, model.range, model.intercept + total.sum);
    });
  }
};

}  // namespace detail

namespace reward {

/// r = model(`column::state`). It copies the model to the back end, so make a new one after a
/// refit.
template <class Space>
class scorer {
 public:
  template <back_end Backend>
  scorer(Backend& on, const fit::linear_model& model)
      : terms_(on, terms_of(model)),
        model_{static_cast<index_t>(model.coefficients.size()), model.intercept, model.link,
               model.range} {}

  static constexpr detail::stage_traits traits{detail::role::source, detail::signal_kind::none,
                                               detail::signal_kind::rollouts};
  using reads = columns<column::state>;
  using writes = detail::list<>;

  detail::rollout_signal run(auto& work, detail::no_signal /*start*/) const {
    const auto states = work.template input<detail::name_of<column::state>>();
    const index_t rows = work.rollouts();
    detail::check_shape("state", states.shape(), {rows, model_.features},
                        "as the model was fitted");
    auto* const scores = work.template scratch<double>(rows);
    work.for_each_team(rows,
                       detail::score_state<detail::element_of<decltype(states)>>{
                           detail::as_stream(states), terms_.in(work), model_, scores,
                           work.add_check({"state", accepts::finite.description, "rollout",
                                           "feature", model_.features},
                                          rows),
                           work.add_check({"state", detail::margin_overflow})},
                       model_.features);
    return detail::audited_rewards(work, scores);
  }

 private:
  static std::vector<detail::linear_term> terms_of(const fit::linear_model& model) {
    model.validate();
    std::vector<detail::linear_term> terms(model.coefficients.size());
    for (std::size_t j = 0; j < terms.size(); ++j)
      terms[j] = {model.coefficients[j], model.centres[j]};
    return terms;
  }

  detail::resident<detail::linear_term, Space> terms_;
  detail::linear_summary model_;
};

template <class Backend>
scorer(Backend&, const fit::linear_model&) -> scorer<typename Backend::space>;

}  // namespace reward
}  // namespace calibrant
