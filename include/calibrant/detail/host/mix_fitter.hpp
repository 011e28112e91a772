// Fits a mix: finds each signal's scale, bends and stand-ins, and then their coefficients.
#pragma once

#include <calibrant/core/estimate.hpp>
#include <calibrant/detail/base/interrupt.hpp>
#include <calibrant/detail/host/mix_ranges.hpp>
#include <calibrant/detail/host/shrunk_regression.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

class mix_fitter {
 public:
  mix_model model;

  /// It starts from the earlier model's rewards, so a few more labels need only one step.
  mix_fitter(const labelled_signals& known, const mix_model& earlier, int steps)
      : model{std::vector<mix_term>(earlier.terms.size()), {}},
        known_(known),
        width_(earlier.terms.size()),
        places_(width_),
        origins_(width_) {
    for (std::size_t j = 0; j < width_; ++j) model.terms[j].covariate = earlier.terms[j].covariate;
    const std::vector<double> labels = find_ranges(model, known);
    model.link = link_for(labels);
    if (model.link.span == 0) return;
    for (std::size_t j = 0; j < width_; ++j) find_knots(j);
    find_stand_ins();
    add_features();
    const bool warm = earlier.link.span > 0 && earlier.link.logistic == model.link.logistic;
    add_labels(labels, warm ? &earlier : nullptr);
    regression_.solve(warm ? steps : cold_steps);
    model.link.intercept = regression_.coefficients[0];
    for (std::size_t j = 0; j < width_; ++j) {
      for (const place& each : places_[j])
        model.terms[j].coefficients[each.feature] +=
            each.scale * regression_.coefficients[each.column];
      model.link.intercept -= model.terms[j].coefficients[mix_term::level] * origins_[j];
    }
  }

  /// The reward's mean rise for one std of signal j within a group, with its posterior interval.
  /// The prior pulls it towards the part that all signals share, so the interval also reaches back
  /// by as much as that pull may have added.
  [[nodiscard]] estimate weight(std::size_t j) const {
    if (model.link.span == 0) return {};
    std::vector<double> factors(regression_.features.size());
    for (const place& each : places_[j]) factors[each.column] = each.rise;
    const double rise = dot(factors, regression_.coefficients);
    const double slope = model.link.span * slope_of_link(j, rise);
    const double value = slope * rise;
    const double reach = slope * 1.96 * regression_.std_of(factors);
    const double pull = factors[1] == 0 ? 0
                                        : slope * factors[1] * regression_.coefficients[1] *
                                              regression_.pull_on(factors, places_[j][0].column);
    return {value, value - reach - std::max(pull, 0.0), value + reach - std::min(pull, 0.0)};
  }

 private:
  static constexpr int cold_steps = 8;
  /// In log-odds for one std. Before any label, the rewards' equal sum is expected to count for
  /// `equal_parts`, and all else for little.
  static constexpr double equal_parts = 1;
  static constexpr double sum_variance = 0.25;
  static constexpr double distance_variance = 0.05;
  static constexpr double level_variance = 0.1;
  static constexpr double ramp_variance = 0.05;
  static constexpr double failure_variance = 0.25;
  /// A smaller spread, in a range of 1, is rounding.
  static constexpr double least_spread = 1e-9;

  /// Where one of a term's features enters the regression.
  struct place {
    int feature;
    std::size_t column;
    double scale;
    /// How far that column rises with one std of the signal within a group.
    double rise;
  };

  static double spread_of(const std::vector<double>& values) {
    const auto count = static_cast<double>(values.size());
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
    double squares = 0;
    for (const double value : values) squares += (value - mean) * (value - mean);
    return std::sqrt(squares / count);
  }

  /// The link's mean slope between the margins with and without signal j's part, which rises by so
  /// much with each std. So a signal counts for nothing where the others leave no doubt.
  [[nodiscard]] double slope_of_link(std::size_t j, double rise) const {
    if (!model.link.logistic || rise == 0) return 1;
    const std::vector<double>& distances = regression_.features[places_[j][0].column].values;
    double products = 0;
    for (std::size_t i = 0; i < distances.size(); ++i) {
      const double margin = regression_.margins[i];
      products +=
          distances[i] * (math::sigmoid(margin) - math::sigmoid(margin - rise * distances[i]));
    }
    return products / (rise * dot(distances, distances));
  }

  static mix_link link_for(const std::vector<double>& labels) {
    const auto [low, high] = std::ranges::minmax(labels);
    const auto at_an_end = [low = low, high = high](double y) { return y == low || y == high; };
    if (std::ranges::all_of(labels, at_an_end)) return {0, low < high, low, high - low};
    moments unit;
    for (const double label : labels) unit.add((label - low) / (high - low));
    return {0, false, low + (high - low) * unit.mean,
            (high - low) * std::sqrt(unit.population_variance()) / 2};
  }

  /// The knots are quantiles of the distinct values, so that ties waste none.
  void find_knots(std::size_t j) {
    allow_interrupt();
    mix_term& term = model.terms[j];
    std::vector<double> sorted = sorted_column(known_.values, width_, j);
    if (sorted.empty()) return;
    double sum = 0;
    for (const double value : sorted) sum += term.unit(value);
    term.centre = sum / static_cast<double>(sorted.size());

    // A ramp ends at the largest labelled value, so a signal with a real tail gets only a line.
    const interval fence = fence_of(sorted);
    if (fence.width() > 0 && term.highest > fence.upper) {
      origins_[j] = term.centre;
      return;
    }
    sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
    constexpr double shares[mix_term::ramps + 1]{0, 0.15, 0.5, 0.85, 1};
    const auto last = static_cast<double>(sorted.size() - 1);
    for (int k = 0; k <= mix_term::ramps; ++k) {
      const double rank = std::min(std::round(shares[k] * last), last - (mix_term::ramps - k));
      term.knots[k] =
          term.unit(sorted[static_cast<std::size_t>(math::clamp<double>(rank, k, last))]);
    }
  }

  /// As the surrogate splits of a decision tree: they are ranked by their correlation with it.
  void find_stand_ins() {
    square_matrix distances(width_, std::vector<double>(known_.size()));
    square_matrix products(width_, std::vector<double>(width_));
    for (std::size_t j = 0; j < width_; ++j) {
      allow_interrupt();
      const mix_term& term = model.terms[j];
      for (std::size_t i = 0; i < known_.size(); ++i) {
        if (!math::is_missing(row(i)[j]))
          distances[j][i] = term.unit(row(i)[j]) - term.unit(levels(i)[j]);
      }
      for (std::size_t k = 0; k <= j; ++k)
        products[j][k] = products[k][j] = dot(distances[j], distances[k]);
    }
    for (std::size_t j = 0; j < width_; ++j) {
      std::vector<std::pair<double, std::size_t>> ranked;
      for (std::size_t k = 0; k < width_; ++k) {
        if (k != j && products[k][k] > least_spread * least_spread)
          ranked.emplace_back(-products[j][k] * products[j][k] / products[k][k], k);
      }
      std::sort(ranked.begin(), ranked.end());
      for (std::size_t rank = 0; rank < ranked.size() && rank < mix_term::stand_ins; ++rank) {
        const std::size_t k = ranked[rank].second;
        model.terms[j].others[rank] = static_cast<index_t>(k);
        model.terms[j].slopes[rank] = products[j][k] / products[k][k];
      }
    }
  }

  /// The first two columns are the intercept and the equal sum.
  void add_features() {
    auto& all = regression_.features;
    all.push_back({std::vector<double>(known_.size(), 1), 0, 100});
    all.push_back({std::vector<double>(known_.size()), 1, sum_variance, equal_parts});
    for (std::size_t j = 0; j < width_; ++j) add_signal(j);
    // Signals that cancel must not have what is left of their sum blown up.
    const double scale = 1 / std::max(spread_of(all[1].values), 1.0);
    for (double& value : all[1].values) value *= scale;
    for (auto& places : places_) {
      for (place& each : places) {
        if (each.column == 1) each = {each.feature, 1, each.scale * scale, scale};
      }
    }
  }

  /// A feature that is constant is left out. The ramps are one family, and each other is its own.
  void add_signal(std::size_t j) {
    allow_interrupt();
    const std::size_t count = known_.size();
    square_matrix columns(mix_term::features, std::vector<double>(count));
    for (std::size_t i = 0; i < count; ++i) {
      const auto features = model.features(j, row(i), levels(i));
      for (std::size_t k = 0; k < columns.size(); ++k) columns[k][i] = features.values[k];
      columns[mix_term::level][i] -= origins_[j];
    }
    const double within = spread_of(columns[mix_term::distance]);
    const double between = spread_of(columns[mix_term::level]);
    auto& all = regression_.features;
    const auto add = [&](int feature, double scale, double rise, std::size_t family,
                         double variance) {
      std::vector<double> values = columns[static_cast<std::size_t>(feature)];
      if (!(spread_of(values) > least_spread)) return;
      for (double& value : values) value *= scale;
      places_[j].push_back({feature, all.size(), scale, rise});
      all.push_back({std::move(values), family, variance});
    };
    add(mix_term::distance, 1 / within, 1, all.size(), distance_variance);
    add(mix_term::level, 1 / std::hypot(within, between), 0, all.size(), level_variance);
    add(mix_term::failed, 1, 0, all.size(), failure_variance);
    if (!(within > least_spread)) return;

    std::vector<double> standard = columns[mix_term::distance];
    const double mean = std::reduce(standard.begin(), standard.end()) / static_cast<double>(count);
    for (double& value : standard) value = (value - mean) / within;
    const std::size_t family = all.size();
    for (int ramp = mix_term::first_ramp; ramp < mix_term::features; ++ramp) {
      const double rise = dot(columns[static_cast<std::size_t>(ramp)], standard);
      add(ramp, 1, rise / static_cast<double>(count), family, ramp_variance);
    }
    if (model.terms[j].covariate) return;
    for (std::size_t i = 0; i < count; ++i)
      all[1].values[i] += columns[mix_term::distance][i] / within;
    places_[j].push_back({mix_term::distance, 1, 1 / within, 1});
  }

  void add_labels(const std::vector<double>& labels, const mix_model* earlier) {
    const mix_link& link = model.link;
    regression_.logistic = link.logistic;
    regression_.weights = known_.weights;
    regression_.follows = known_.follows;
    for (std::size_t i = 0; i < known_.size(); ++i) {
      regression_.labels.push_back((labels[i] - link.offset) / link.span);
      double margin = 0;
      if (earlier != nullptr) {
        const double start = (earlier->reward(row(i), levels(i)) - link.offset) / link.span;
        const double chance = math::clamp(start, 1e-9, 1 - 1e-9);
        margin = link.logistic ? std::log(chance / (1 - chance)) : math::clamp(start, -1e3, 1e3);
      }
      regression_.margins.push_back(math::value_or(margin, 0));
    }
  }

  [[nodiscard]] const double* row(std::size_t i) const { return &known_.values[i * width_]; }
  [[nodiscard]] const double* levels(std::size_t i) const { return &known_.levels[i * width_]; }

  const labelled_signals& known_;
  std::size_t width_;
  std::vector<std::vector<place>> places_;
  /// What each level is measured from. In the wide range of a real tail, a level would otherwise be
  /// nearly constant, and the intercept's prior would decide its coefficient.
  std::vector<double> origins_;
  shrunk_regression regression_;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
