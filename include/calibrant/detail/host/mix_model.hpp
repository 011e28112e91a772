// What a fitted mix computes, on the host and on any back end.
#pragma once

#include <calibrant/core/moments.hpp>
#include <calibrant/detail/host/host_data.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Within these bounds, a loaded mix gives finite rewards.
inline void check_bounded(const char* name, double value, double bound) {
  check_setting(name, value, {-bound, bound, false, "a number of moderate size"});
}

/// One signal's part in a mix. Its *level* is the mean of its clipped values over the rollout's
/// group.
struct mix_term {
  static constexpr int ramps = 4;
  static constexpr int stand_ins = 3;
  /// The features: the distance from the level, the level, whether it failed, and then the ramps.
  enum : int { distance, level, failed, first_ramp, features = first_ramp + ramps };

  /// A covariate is not expected to count for a rollout, and cannot give it a reward alone.
  bool covariate = false;
  /// Values are clipped to these and mapped to [0, 1], which is the unit of all that follows.
  double lowest = 0;
  double highest = 0;
  /// The level where there is none.
  double centre = 0;
  /// Each ramp rises from one knot to the next. They let the reward bend, and even fall.
  double knots[ramps + 1]{};
  /// The other signals that are most like this one, best first, and this one's slope on each.
  index_t others[stand_ins]{};
  double slopes[stand_ins]{};
  double coefficients[features]{};

  /// Before a fit there is no range to clip to.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double clipped(double value) const {
    return highest > lowest ? math::clamp(value, lowest, highest) : value;
  }

  /// A missing value gives the centre.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double unit(double value) const {
    if (math::is_missing(value) || !(highest > lowest)) return centre;
    return (clipped(value) - lowest) / (highest - lowest);
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double margin(const summands<features>& given) const {
    double sum = 0;
    for (int k = 0; k < features; ++k) sum += coefficients[k] * given[k];
    return sum;
  }

 private:
  friend state_access;
  static void each_member(auto& self, auto& visit) {
    visit(self.covariate, self.lowest, self.highest, self.centre);
    for (auto& knot : self.knots) visit(knot);
    for (int k = 0; k < stand_ins; ++k) visit(self.others[k], self.slopes[k]);
    for (auto& coefficient : self.coefficients) visit(coefficient);
  }
  void check_loaded() const {
    for (const double end : {lowest, highest}) check_bounded("a signal's range", end, 1e60);
    check_bounded("a signal's centre", centre, 2);
    for (const double knot : knots) check_bounded("a knot", knot, 2);
    for (const double slope : slopes) check_bounded("a slope", slope, 1e30);
    for (const double each : coefficients) check_bounded("a coefficient", each, 1e30);
  }
};

/// The features of signal j for one rollout, whose signals are `row[k]`. If j failed, the first of
/// its stand-ins that did not gives its value. Only then is `level_of(k)` called.
template <class Row, class LevelOf>
CALIBRANT_HOST_DEVICE summands<mix_term::features> mix_features(const mix_term* terms, index_t j,
                                                                const Row& row, double own_level,
                                                                const LevelOf& level_of) {
  const mix_term& term = terms[j];
  const double level = term.unit(own_level);
  const bool failed = math::is_missing(row[j]);
  double value = failed ? level : term.unit(row[j]);
  for (int rank = 0; failed && rank < mix_term::stand_ins; ++rank) {
    const index_t k = term.others[rank];
    if (math::is_missing(row[k])) continue;
    value += term.slopes[rank] * (terms[k].unit(row[k]) - terms[k].unit(level_of(k)));
    break;
  }
  summands<mix_term::features> all{{value - level, level, failed ? 1.0 : 0.0}};
  for (int k = 0; k < mix_term::ramps; ++k) {
    const double run = term.knots[k + 1] - term.knots[k];
    if (run > 0)
      all.values[mix_term::first_ramp + k] = math::clamp((value - term.knots[k]) / run, 0.0, 1.0);
  }
  return all;
}

/// Whether any signal of a rollout is there, other than a covariate.
template <class Row>
CALIBRANT_HOST_DEVICE bool has_signal(const mix_term* terms, index_t width, const Row& row) {
  for (index_t j = 0; j < width; ++j) {
    if (!terms[j].covariate && !math::is_missing(row[j])) return true;
  }
  return false;
}

/// From the sum of the terms to the labels' scale. With no label yet, the reward is 0.
struct mix_link {
  double intercept = 0;
  /// For labels of only two values, which are `offset` and `offset + span`.
  bool logistic = false;
  double offset = 0;
  double span = 0;

  [[nodiscard]] CALIBRANT_HOST_DEVICE double reward(double terms) const {
    return offset + span * (logistic ? math::sigmoid(intercept + terms) : intercept + terms);
  }

 private:
  friend state_access;
  static void each_member(auto& self, auto& visit) {
    visit(self.intercept, self.logistic, self.offset, self.span);
  }
  void check_loaded() const {
    check_bounded("the intercept", intercept, 1e30);
    for (const double value : {offset, span}) check_bounded("the labels' scale", value, 1e60);
  }
};

/// Not a lambda, since nvcc lets `mix_features` call only what a GPU can run.
struct known_levels {
  const double* levels;

  CALIBRANT_HOST_DEVICE double operator()(index_t k) const { return levels[k]; }
};

struct mix_model {
  std::vector<mix_term> terms;
  mix_link link;

  [[nodiscard]] summands<mix_term::features> features(std::size_t j, const double* row,
                                                      const double* levels) const {
    return mix_features(terms.data(), static_cast<index_t>(j), row, levels[j],
                        known_levels{levels});
  }

  [[nodiscard]] bool has_signal(const double* row) const {
    return detail::has_signal(terms.data(), std::ssize(terms), row);
  }

  [[nodiscard]] double reward(const double* row, const double* levels) const {
    if (!has_signal(row)) return math::missing();
    double sum = 0;
    for (std::size_t j = 0; j < terms.size(); ++j) sum += terms[j].margin(features(j, row, levels));
    return link.reward(sum);
  }

 private:
  friend state_access;
  static void each_member(auto& self, auto& visit) { visit(self.terms, self.link); }
  void check_loaded() const {
    for (const mix_term& term : terms) {
      for (const index_t other : term.others) {
        if (other < 0 || other >= std::ssize(terms)) fail("a stand-in is not one of the signals");
      }
    }
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
