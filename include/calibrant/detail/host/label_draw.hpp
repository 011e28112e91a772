// Which rollouts a budget asks for, and how it corrects its guesses by their labels.
#pragma once

#include <numeric>
#include <utility>

#include <calibrant/detail/base/random.hpp>
#include <calibrant/detail/host/mix_model.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// In proportion to the uncertainties, but for a uniform part. That keeps watch where the guess is
/// sure, which is where gaming shows. What the cap of 1 cuts off goes to the others, and a missing
/// uncertainty gets 0.
inline std::vector<double> chances_by_uncertainty(std::vector<double> uncertainties, double share) {
  constexpr double uniform_part = 0.15;
  std::vector<double> rising = uncertainties;
  std::erase_if(rising, [](double uncertainty) { return math::is_missing(uncertainty); });
  const auto count = static_cast<double>(rising.size());
  const double mean = std::accumulate(rising.begin(), rising.end(), 0.0) / count;
  const auto claim = [mean](double uncertainty) {
    return mean > 0 ? (1 - uniform_part) * uncertainty / mean + uniform_part : 1;
  };
  std::sort(rising.begin(), rising.end());
  double labels = share * count;
  double claimed = count;
  for (; rising.size() > 1 && claim(rising.back()) * labels > claimed; rising.pop_back()) {
    claimed -= claim(rising.back());
    --labels;
  }
  for (double& each : uncertainties) {
    const double chance = share == 1 ? 1 : std::min(claim(each) * labels / claimed, 1.0);
    each = math::is_missing(each) ? 0 : chance;
  }
  return uncertainties;
}

/// Neighbours duel for their joint chance (the pivotal method: Deville and Tillé, 1998). That keeps
/// each chance exact, and spreads the labels evenly over groups that lie side by side.
inline std::vector<std::uint8_t> draw_by_chance(const std::vector<double>& chances,
                                                std::uint64_t seed) {
  const auto uniform = [seed](index_t number) {
    return static_cast<double>(draw(seed, number) >> 11U) * 0x1p-53;
  };
  std::vector<std::uint8_t> asked(chances.size());
  std::size_t holder = 0;
  double held = 0;
  for (std::size_t row = 0; row < chances.size(); ++row) {
    if (chances[row] == 0) continue;
    const double luck = uniform(static_cast<index_t>(row));
    const double joint = held + chances[row];
    if (joint < 1) {
      if (luck * joint >= held) holder = row;
    } else {
      const bool holder_wins = luck * (2 - joint) < 1 - chances[row];
      asked[holder_wins ? std::exchange(holder, row) : row] = 1;
    }
    held = joint < 1 ? joint : joint - 1;
  }
  if (uniform(-1) < held) asked[holder] = 1;
  return asked;
}

/// With a strength of 1 its mean over the draw is the label, and with 0 the label takes the guess's
/// place. A label that was not asked for is missing.
CALIBRANT_HOST_DEVICE inline double corrected_guess(double guess, double label, double chance,
                                                    double strength) {
  if (math::is_missing(label)) return guess;
  return label + strength * (1 / chance - 1) * (label - guess);
}

/// Faded sums of label minus guess, where each guess was made before its label was seen.
class guess_errors {
 public:
  /// Takes all of the step's guesses.
  void begin_step(const std::vector<double>& guesses) {
    moments spread;
    for (const double guess : guesses) {
      if (!math::is_missing(guess)) spread.add(guess);
    }
    sum_ *= fade;
    squares_ *= fade * fade;
    explained_ = fade * explained_ + spread.squares;
    unexplained_ *= fade;
    for (summands<2>& side : sizes_) side = {{fade * side[0], fade * side[1]}};
  }

  void add(const mix_link& link, double guess, double label, double chance) {
    const double error = label - guess;
    sum_ += error;
    squares_ += error * error;
    unexplained_ += error * error / chance;
    sizes_[guess > link.offset ? 1 : 0].merge({{1, std::abs(error)}});
  }

  /// Correcting good guesses only adds noise, so it takes one of two signs that they are not good.
  /// The errors' mean lies some three standard errors from 0, as when training changes the labels
  /// in a way that the signals do not show. Or the guesses explain little of the labels' variance.
  /// The rise is steep, since with half a correction a policy that games them settles there, and
  /// the errors stop drifting. Guesses that have not yet been checked get no trust.
  [[nodiscard]] double strength() const {
    if (squares_ == 0 || unexplained_ == 0) return 1;
    const auto rise = [](double value, double midway) {
      return value == 0 ? 0 : 1 / (1 + std::pow(midway / value, 4));
    };
    return 0.8 * std::max(rise(sum_, 3 * std::sqrt(squares_)), rise(unexplained_, 2 * explained_));
  }

  /// Whether the guesses explain under two fifths of the labels' variance, as when a policy has
  /// found a wrong answer that scores like a right one.
  [[nodiscard]] bool explain_too_little() const { return unexplained_ > 1.5 * explained_; }

  /// How far a label may lie from its guess. For graded labels, that is the mean error of the
  /// guesses on the same side of the mean label, where all errors count as one more.
  [[nodiscard]] double uncertainty(const mix_link& link, double guess) const {
    if (math::is_missing(guess)) return guess;
    if (link.logistic) {
      const double chance = (guess - link.offset) / link.span;
      return std::sqrt(std::max(chance * (1 - chance), 0.0));
    }
    const summands<2>& side = sizes_[guess > link.offset ? 1 : 0];
    const double usual = (sizes_[0][1] + sizes_[1][1]) / (sizes_[0][0] + sizes_[1][0] + 1);
    return (side[1] + usual) / (side[0] + 1);
  }

 private:
  static constexpr double fade = 0.95;

  friend state_access;
  static void each_member(auto& self, auto& visit) {
    visit(self.sum_, self.squares_, self.explained_, self.unexplained_);
    for (auto& side : self.sizes_) visit(side.values[0], side.values[1]);
  }
  void check_loaded() const {
    check_bounded("the sum of the errors", sum_, 1e150);
    for (const double sum : {squares_, explained_, unexplained_, sizes_[0][0], sizes_[0][1],
                             sizes_[1][0], sizes_[1][1]})
      check_setting("a sum of errors' sizes", sum, {0, 1e290, false, "a number from 0 to 1e290"});
  }

  double sum_ = 0;
  double squares_ = 0;
  /// The two parts of the labels' variance over all rollouts, as sums of squares.
  double explained_ = 0;
  double unexplained_ = 0;
  /// The count and the sum of the errors' sizes, for low guesses and for high ones.
  summands<2> sizes_[2];
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
