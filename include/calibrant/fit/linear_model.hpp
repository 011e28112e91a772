// What a regression leaves behind. Using and saving one needs no Eigen.
#pragma once

#include <cstddef>
#include <vector>

#include <calibrant/core/interval.hpp>
#include <calibrant/detail/host/host_data.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace fit {

/// What is made of the margin z: z itself, σ(z) spread over the range, or e^z.
enum class link { identity, logistic, exponential };

}  // namespace fit

namespace detail {

CALIBRANT_HOST_DEVICE inline double apply_link(fit::link link, reward_range range, double margin) {
  // A density ratio stays above 0 and finite, however far a state lies from those seen.
  if (link == fit::link::exponential) return math::exp(math::clamp(margin, -100.0, 100.0));
  if (link == fit::link::identity) return margin;
  return range.from_unit(math::sigmoid(margin));
}

inline constexpr const char* margin_overflow = "is too large for the fitted model";

}  // namespace detail

namespace fit {

/// With features x, coefficients w and centres c:
///   y = link(intercept + Σ_k w_k (x_k − c_k))
/// It can be saved.
struct linear_model {
  /// One for each feature.
  std::vector<double> coefficients;
  /// One for each feature. They keep digits where a feature's mean dwarfs its spread.
  std::vector<double> centres;
  /// The sum where every feature is at its centre.
  double intercept = 0;
  /// What is made of the sum.
  fit::link link = link::identity;
  /// Where the values of `link::logistic` lie.
  reward_range range{};

  void validate() const {
    if (coefficients.size() != centres.size()) {
      detail::fail("a linear_model has ", coefficients.size(), " coefficients, but ",
                   centres.size(), " centres");
    }
    for (const double value : coefficients) check_setting("a coefficient", value, accepts::finite);
    for (const double value : centres) check_setting("a centre", value, accepts::finite);
    check_setting("the intercept", intercept, accepts::finite);
    detail::check_choice("linear_model::link", link, link::exponential);
    range.validate();
  }

  /// One value for each of `states`, on the host, and NaN for a state with a missing feature. A
  /// density ratio is 1 there. `reward::scorer` runs it on a back end.
  template <class States>
  [[nodiscard]] std::vector<double> operator()(const States& states) const {
    validate();
    const detail::state_table& table =
        detail::read_states("state", states, accepts::finite_or_missing);
    table.check_width("state", coefficients.size());
    std::vector<double> values(table.rows, link == link::exponential ? 1 : math::missing());
    for (std::size_t row = 0; row < table.rows; ++row) {
      if (table.is_missing(row)) continue;
      double sum = 0;
      for (std::size_t j = 0; j < table.width; ++j)
        sum += coefficients[j] * (table[row][j] - centres[j]);
      if (!math::is_finite(intercept + sum)) detail::refuse("state", row, detail::margin_overflow);
      values[row] = detail::apply_link(link, range, intercept + sum);
    }
    return values;
  }

 private:
  friend detail::state_access;
  static constexpr const char* kind = "linear_model";
  static void each_member(auto& self, auto& visit) {
    visit(self.coefficients, self.centres, self.intercept, self.link, self.range.lowest,
          self.range.highest);
  }
  void check_loaded() const { validate(); }
};

}  // namespace fit
}  // namespace calibrant::inline CALIBRANT_RELEASE
