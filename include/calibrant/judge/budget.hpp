// Spends labels where a judge is in doubt, and corrects by the chance of asking. That is active
// inference (Zrnic and Candès, arXiv 2403.03208); its use for rewards is ours.
#pragma once

#include <cstring>
#include <numeric>
#include <utility>

#include <calibrant/core/executor.hpp>
#include <calibrant/detail/base/access.hpp>
#include <calibrant/detail/base/random.hpp>
#include <calibrant/fit/label_guesses.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace calibrate {
template <class Space>
class active_labels;
}  // namespace calibrate

namespace detail {

/// One list of all ranks, and where this rank's part lies in it.
struct shared_list {
  std::vector<double> all;
  index_t first;
  index_t count;

  shared_list(communicator* others, std::vector<double> own)
      : all(std::move(own)), first(0), count(std::ssize(all)) {
    if (others == nullptr) return;
    const exchanged got =
        others->exchange({reinterpret_cast<const char*>(all.data()), all.size() * sizeof(double)});
    all.resize(got.bytes.size() / sizeof(double));
    if (!all.empty()) std::memcpy(all.data(), got.bytes.data(), got.bytes.size());
    first = got.first_own / index_t{sizeof(double)};
  }

  template <class T>
  [[nodiscard]] std::vector<T> own_part(const std::vector<T>& of_all) const {
    return {of_all.begin() + first, of_all.begin() + first + count};
  }
};

}  // namespace detail

namespace judge {

/// The settings of `budget`.
struct budget_settings {
  /// The share to label, of the rollouts that have a score.
  double share = 0.25;
  /// The seed of its draws.
  std::uint64_t seed = 0;
  /// What a label's weight is multiplied by at each step.
  double fade = 0.95;

  void validate() const {
    check_setting("budget_settings::share", share, {1e-6, 1, false, "a number from 1e-6 to 1"});
    check_setting("budget_settings::fade", fade, accepts::probability);
  }
};

/// What `budget::pick` asks for.
struct picked_labels {
  /// 1 for a rollout to label.
  std::vector<std::uint8_t> asked;
  /// Each rollout's chance of having been asked for; 0 where the score is missing.
  std::vector<double> chance;
};

/// At each step `pick`, get the labels, and `correct`. The scores are any source's, on any scale,
/// in host memory. It can be saved, between the two calls too.
class budget {
 public:
  /// Throws `error` if a setting is out of range.
  explicit budget(const budget_settings& settings = {}) : settings_(settings) {
    settings_.validate();
  }

  /// The settings that it was made with.
  [[nodiscard]] const budget_settings& settings() const { return settings_; }

  /// Asks for the share, rounded up or down at random. A second call draws anew.
  template <class Scores>
  picked_labels pick(const Scores& scores) {
    return pick_among(nullptr, scores);
  }

  /// Returns rewards whose mean over the draw is the label, whatever the judge does, and then
  /// learns. Labels are NaN where they were not asked for. One that was, and is NaN, leaves a
  /// guess. If that befalls clearly over one in twenty, in this step or of late, it is an error,
  /// and nothing changes.
  template <class Scores, class Labels>
  std::vector<double> correct(const Scores& scores, const Labels& labels) {
    return correct_among(nullptr, scores, labels);
  }

  /// The pick that awaits its labels, of all ranks; else empty.
  [[nodiscard]] picked_labels last_pick() const { return drawn(detail::label_guesses(known_)); }

  /// `pick` within `across`: every rank gets its part of what one process would get.
  template <back_end Backend, class Scores>
  picked_labels pick(Backend& on, const Scores& scores) {
    return pick_among(detail::access::runtime(on).joined, scores);
  }
  /// `correct` within `across`.
  template <back_end Backend, class Scores, class Labels>
  std::vector<double> correct(Backend& on, const Scores& scores, const Labels& labels) {
    return correct_among(detail::access::runtime(on).joined, scores, labels);
  }

 private:
  /// The part of each chance that keeps watch where the judge is sure, which is where gaming shows.
  static constexpr double uniform_part = 0.15;
  static constexpr std::size_t most_labels = 1U << 16U;

  struct answers {
    double asked = 0;
    double lost = 0;
  };

  picked_labels pick_among(detail::communicator* others, const auto& given) {
    return detail::jointly(others, [&] {
      if (others != nullptr) {
        others->agree_on("the budget", detail::message(settings_.share, " ", settings_.seed, " ",
                                                       settings_.fade, " ", draws_));
      }
      const detail::shared_list scores(
          others, detail::read_numbers("score", given, detail::moderate_or_missing));
      scores_ = scores.all;
      ++draws_;
      awaits_labels_ = true;
      const picked_labels picked = last_pick();
      return picked_labels{scores.own_part(picked.asked), scores.own_part(picked.chance)};
    });
  }

  std::vector<double> correct_among(detail::communicator* others, const auto& given_scores,
                                    const auto& given_labels) {
    return detail::jointly(others, [&] {
      auto own_scores = detail::read_numbers("score", given_scores, detail::moderate_or_missing);
      auto own_labels = detail::read_numbers("label", given_labels, detail::moderate_or_missing);
      detail::check_count("label", own_labels.size(), "score", own_scores.size());
      check_picked(detail::shared_list(others, std::move(own_scores)).all);
      const detail::shared_list labels(others, std::move(own_labels));
      return labels.own_part(corrected(labels.all));
    });
  }

  void check_picked(const std::vector<double>& scores) const {
    if (!awaits_labels_) detail::fail("a budget corrects once after each pick; call pick first");
    detail::check_count("score", scores.size(), "the last pick", scores_.size());
    for (std::size_t row = 0; row < scores.size(); ++row) {
      // One of the two may have passed through float32.
      if (math::is_missing(scores[row]) != math::is_missing(scores_[row]) ||
          std::abs(scores[row] - scores_[row]) > 0x1p-22 * std::abs(scores[row]))
        detail::refuse("score", row, "is not the score that the last pick saw");
    }
  }

  std::vector<double> corrected(const std::vector<double>& labels) {
    const detail::label_guesses learned(known_);
    const picked_labels picked = drawn(learned);
    std::vector<double> rewards = scores_;
    std::vector<detail::labelled_score> fresh;
    for (std::size_t row = 0; row < rewards.size(); ++row) {
      if (!math::is_missing(labels[row])) {
        if (picked.asked[row] == 0)
          detail::refuse("label", row, "was not asked for, and would bias the reward; give NaN");
        fresh.push_back({scores_[row], labels[row], 1 / picked.chance[row]});
      }
      if (math::is_missing(scores_[row])) continue;
      rewards[row] =
          detail::corrected_guess(learned.guess(scores_[row]), labels[row], picked.chance[row]);
    }
    const double asked = std::reduce(picked.asked.begin(), picked.asked.end(), 0.0);
    const answers now{asked, asked - static_cast<double>(fresh.size())};
    const answers lately{0.98 * lately_.asked + now.asked, 0.98 * lately_.lost + now.lost};
    check_answered(now, "");
    if (now.lost > 0) check_answered(lately, " in the last steps");
    lately_ = lately;
    if (!fresh.empty()) remember(fresh);
    scores_.clear();
    awaits_labels_ = false;
    return rewards;
  }

  /// A verifier seldom fails at random, so guesses in its place bring the judge's bias back. The
  /// limit leaves two standard errors, so that a small batch may have bad luck.
  static void check_answered(answers count, const char* when) {
    const double usual = 0.05 * count.asked;
    if (count.lost > usual + 2 * std::sqrt(usual) + 1) {
      detail::fail(std::round(count.lost), " of the ", std::round(count.asked),
                   " labels that were asked for", when,
                   " are missing, which would bias the rewards; get them "
                   "again or, if a timeout means a wrong answer, give that label");
    }
  }

  void remember(const std::vector<detail::labelled_score>& fresh) {
    for (detail::labelled_score& each : known_) each.freshness *= settings_.fade;
    std::erase_if(known_, [](const detail::labelled_score& each) { return each.freshness < 0.01; });
    known_.insert(known_.end(), fresh.begin(), fresh.end());
    const std::size_t kept = std::min(known_.size(), std::max(most_labels, fresh.size()));
    known_.erase(known_.begin(), known_.end() - static_cast<index_t>(kept));
  }

  /// In proportion to the doubt, but for the uniform part. What the cap cuts off goes to the
  /// others.
  [[nodiscard]] std::vector<double> chances(const detail::label_guesses& learned,
                                            const std::vector<std::size_t>& rows) const {
    std::vector<double> claims;
    claims.reserve(rows.size());
    for (const std::size_t row : rows) claims.push_back(learned.doubt(scores_[row]));
    const auto count = static_cast<double>(rows.size());
    const double mean = std::accumulate(claims.begin(), claims.end(), 0.0) / count;
    for (double& claim : claims)
      claim = mean > 0 ? (1 - uniform_part) * claim / mean + uniform_part : 1;

    std::vector<double> rising = claims;
    std::sort(rising.begin(), rising.end());
    double labels = settings_.share * count;
    double claimed = count;
    for (; rising.size() > 1 && rising.back() * labels > claimed; rising.pop_back()) {
      claimed -= rising.back();
      --labels;
    }
    std::vector<double> all(scores_.size());
    for (std::size_t k = 0; k < rows.size(); ++k)
      all[rows[k]] = settings_.share == 1 ? 1 : std::min(claims[k] * labels / claimed, 1.0);
    return all;
  }

  /// Neighbours duel for their joint chance (the pivotal method: Deville and Tillé, 1998). That
  /// keeps each chance exact, and spreads the labels evenly over groups that lie side by side.
  [[nodiscard]] picked_labels drawn(const detail::label_guesses& learned) const {
    const std::uint64_t seed = detail::draw(settings_.seed, draws_);
    std::vector<std::size_t> rows;
    for (std::size_t row = 0; row < scores_.size(); ++row) {
      if (!math::is_missing(scores_[row])) rows.push_back(row);
    }
    picked_labels picked{std::vector<std::uint8_t>(scores_.size()), chances(learned, rows)};
    const auto uniform = [seed](index_t number) {
      return static_cast<double>(detail::draw(seed, number) >> 11U) * 0x1p-53;
    };
    std::size_t holder = 0;
    double held = 0;
    for (const std::size_t row : rows) {
      const double luck = uniform(static_cast<index_t>(row));
      const double joint = held + picked.chance[row];
      if (joint < 1) {
        if (luck * joint >= held) holder = row;
      } else {
        const bool holder_wins = luck * (2 - joint) < 1 - picked.chance[row];
        picked.asked[holder_wins ? std::exchange(holder, row) : row] = 1;
      }
      held = joint < 1 ? joint : joint - 1;
    }
    if (uniform(-1) < held) picked.asked[holder] = 1;
    return picked;
  }

  template <class Space>
  friend class calibrate::active_labels;
  friend detail::state_access;
  static constexpr const char* kind = "budget";
  static void each_member(auto& self, auto& visit) {
    visit(self.settings_.share, self.settings_.seed, self.settings_.fade, self.draws_, self.known_,
          self.awaits_labels_, self.scores_);
  }
  void check_loaded() const {
    settings_.validate();
    check_setting("the count of draws", static_cast<double>(draws_), {0, 0x1p53});
    static_cast<void>(detail::read_numbers("score", scores_, detail::moderate_or_missing));
  }

  budget_settings settings_;
  index_t draws_ = 0;
  std::vector<detail::labelled_score> known_;
  bool awaits_labels_ = false;
  /// Of the last pick, on all ranks.
  std::vector<double> scores_;
  /// Faded counts, by which small batches show a steady loss. They change no result, so are not
  /// saved.
  answers lately_;
};

}  // namespace judge
}  // namespace calibrant::inline CALIBRANT_RELEASE
