// What recent labels say of a rollout with a given score: its expected label, and the doubt in
// that. The curves need not rise, since a gamed judge's best scores are wrong. They are ours.
#pragma once

#include <cmath>

#include <calibrant/fit/isotonic.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

struct labelled_score {
  double score;
  double label;
  double weight;
  /// What is left of its weight.
  double freshness = 1;

 private:
  friend state_access;
  static void each_member(auto& self, auto& visit) {
    visit(self.score, self.label, self.weight, self.freshness);
  }
  void check_loaded() const {
    for (const double value : {score, label}) check_setting("a label", value, moderate_or_missing);
    check_setting("a label's weight", weight, {1, 1e12, false, "from 1 to 1e12"});
    check_setting("a label's freshness", freshness, {1e-3, 1, false, "from 0.001 to 1"});
  }
};

class label_guesses {
 public:
  /// With no label yet it is 0. To take a bad judge at its word makes the first step the noisiest.
  std::vector<curve_point> guesses{{0, 0}};

  explicit label_guesses(std::vector<labelled_score> known) {
    if (known.empty()) return;
    std::stable_sort(known.begin(), known.end(),
                     [](const auto& a, const auto& b) { return a.score < b.score; });
    bin all;
    for (const labelled_score& each : known) {
      all.add(each);
      binary_ = binary_ && (each.label == 0 || each.label == 1);
    }
    const double count = std::clamp(std::round(std::sqrt(all.size()) / 2), 2.0, 16.0);
    fit(cut(known, static_cast<double>(known.size()) / count), all);
  }

  [[nodiscard]] double guess(double score) const {
    return curve_at(guesses.data(), std::ssize(guesses), score);
  }

  /// The std of the label about its guess.
  [[nodiscard]] double doubt(double score) const {
    if (!binary_) return curve_at(doubts_.data(), std::ssize(doubts_), score);
    const double expected = guess(score);
    return std::sqrt(std::max(expected * (1 - expected), 0.0));
  }

 private:
  struct bin {
    double median_score = 0;
    moments labels;
    weight_sums weights;

    void add(const labelled_score& each) {
      labels.merge({each.weight * each.freshness, each.label, 0});
      weights.merge(weight_sums::of(each.weight * each.freshness));
    }
    [[nodiscard]] double size() const { return weights.effective_size(); }
  };

  /// Into bins of about `size` labels. Equal scores stay together, and many get a bin of their own.
  static std::vector<bin> cut(const std::vector<labelled_score>& sorted, double size) {
    std::vector<bin> bins(1);
    std::size_t start = 0;
    const auto is_full = [&](std::size_t count, double part) {
      return static_cast<double>(count) >= size * part;
    };
    for (std::size_t first = 0, end = 0; first < sorted.size(); first = end) {
      while (end < sorted.size() && sorted[end].score == sorted[first].score) ++end;
      const bool room_after = is_full(sorted.size() - first, 0.25);
      if (first > start && room_after && (is_full(first - start, 1) || is_full(end - first, 0.5))) {
        bins.emplace_back();
        start = first;
      }
      for (std::size_t k = first; k < end; ++k) bins.back().add(sorted[k]);
      bins.back().median_score = sorted[(start + end) / 2].score;
    }
    return bins;
  }

  /// Each bin's mean is drawn to the mean of all, as far as noise explains their differences. So a
  /// useless judge gives one guess for all.
  void fit(const std::vector<bin>& bins, const bin& all) {
    double within = 0;
    double noise = 0;
    for (const bin& each : bins) {
      within += each.labels.squares / all.labels.count;
      noise += each.labels.count / all.labels.count / each.size();
    }
    within /= std::max(1 - noise, 0.1);
    const double between = std::max(all.labels.population_variance() - within, 0.0);
    guesses.clear();
    for (const bin& each : bins) {
      const double trust = between > 0 ? between / (between + within / each.size()) : 0;
      guesses.push_back(
          {each.median_score, all.labels.mean + trust * (each.labels.mean - all.labels.mean)});
      const double squares = each.size() * each.labels.population_variance() + 2 * within;
      doubts_.push_back({each.median_score, std::sqrt(squares / (each.size() + 1))});
    }
  }

  std::vector<curve_point> doubts_;
  bool binary_ = true;
};

/// Over the draw, its mean is the label. A label that was not asked for is missing.
CALIBRANT_HOST_DEVICE inline double corrected_guess(double guess, double label, double chance) {
  if (math::is_missing(label)) return guess;
  return chance == 1 ? label : guess + (label - guess) / chance;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
