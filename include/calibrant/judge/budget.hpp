// Spends labels where a mix of signals is in doubt, and corrects by the chance of asking. With the
// full correction that is active inference (Zrnic and Candès, arXiv 2403.03208). Its use for
// rewards, and the partial correction, are ours.
#pragma once

#include <cstring>

#include <calibrant/core/executor.hpp>
#include <calibrant/detail/base/access.hpp>
#include <calibrant/detail/host/label_draw.hpp>
#include <calibrant/detail/host/state_format.hpp>
#include <calibrant/fit/mix.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace calibrate {
template <class Space>
class active_labels;
}  // namespace calibrate

namespace detail {

/// One list of all ranks, and where this rank's part lies in it.
template <class T>
struct shared_list {
  std::vector<T> all;
  index_t first;
  index_t count;

  shared_list(communicator* others, std::vector<T> own)
      : all(std::move(own)), first(0), count(std::ssize(all)) {
    if (others == nullptr) return;
    const exchanged got =
        others->exchange({reinterpret_cast<const char*>(all.data()), all.size() * sizeof(T)});
    all.resize(got.bytes.size() / sizeof(T));
    if (!all.empty()) std::memcpy(all.data(), got.bytes.data(), got.bytes.size());
    first = got.first_own / index_t{sizeof(T)};
  }

  /// Of a list with one item for each `width` of these.
  template <class Item>
  [[nodiscard]] std::vector<Item> own_part(const std::vector<Item>& of_all,
                                           index_t width = 1) const {
    return {of_all.begin() + first / width, of_all.begin() + (first + count) / width};
  }
};

/// A label as release 0.2 stored it.
struct former_label {
  double score;
  double label;
  double inverse_chance;
  double freshness;

 private:
  friend state_access;
  static void each_member(auto& self, auto& visit) {
    visit(self.score, self.label, self.inverse_chance, self.freshness);
  }
  void check_loaded() const {}
};

}  // namespace detail

namespace judge {

/// The settings of `budget`.
struct budget_settings {
  /// The share to label, of the rollouts that have a signal.
  double share = 0.25;
  /// The seed of its draws.
  std::uint64_t seed = 0;
  /// What a label's weight is multiplied by at each step. The mix sees the latest 4,096 labels, or
  /// as few as 768 if there are many signals, and always the whole last step.
  double fade = 0.95;
  /// Whether the strength is always 1. A reward's mean over the draw is then exactly its label,
  /// whatever the signals do, but it is much noisier. A budget whose guesses fail sets it itself.
  bool unbiased = false;
  /// The signals that are no rewards, as for `fit::mix`.
  std::vector<std::string> covariates{};

  void validate() const {
    check_setting("budget_settings::share", share, {1e-6, 1, false, "a number from 1e-6 to 1"});
    check_setting("budget_settings::fade", fade, accepts::probability);
  }
};

/// What `budget::pick` asks for.
struct picked_labels {
  /// 1 for a rollout to label.
  std::vector<std::uint8_t> asked;
  /// Each rollout's chance of having been asked for; 0 where it has no signal.
  std::vector<double> chance;
};

/// Learns a `fit::mix` as training runs. At each step `pick`, get the labels, and `correct`. With
/// the guess g of the mix so far, the chance π of being asked, and the `strength` κ:
///   r = g + [labelled] · (label − g) · (1 + κ · (1/π − 1))
/// Both calls take a `fit::signals` or one array, and optionally the rollouts' group ids, in host
/// memory. It can be saved, between the two calls too.
class budget {
 public:
  /// Throws `error` if a setting is out of range.
  explicit budget(budget_settings settings = {}) : settings_(std::move(settings)) {
    settings_.validate();
  }

  /// The settings that it was made with, except that it may have turned `unbiased`.
  [[nodiscard]] const budget_settings& settings() const { return settings_; }

  /// Asks for the share, rounded up or down at random. A second call draws anew. The first fixes
  /// the signals' names.
  template <class Signals, class... Groups>
  requires(!back_end<Signals>) picked_labels pick(const Signals& signals, const Groups&... groups) {
    return pick_among(nullptr, signals, groups...);
  }

  /// Returns the rewards, and then learns. Labels are NaN where they were not asked for. One that
  /// was, and is NaN, leaves a guess. If that befalls clearly over one in twenty, in this step or
  /// of late, it is an error, and nothing changes.
  template <class Signals, class Labels, class... Groups>
  requires(!back_end<Signals>) std::vector<double> correct(const Signals& signals,
                                                           const Labels& labels,
                                                           const Groups&... groups) {
    return correct_among(nullptr, signals, labels, groups...);
  }

  /// `pick` within `across`: every rank gets its part of what one process would get.
  template <back_end Backend, class Signals, class... Groups>
  picked_labels pick(Backend& on, const Signals& signals, const Groups&... groups) {
    return pick_among(detail::access::runtime(on).joined, signals, groups...);
  }
  /// `correct` within `across`.
  template <back_end Backend, class Signals, class Labels, class... Groups>
  std::vector<double> correct(Backend& on, const Signals& signals, const Labels& labels,
                              const Groups&... groups) {
    return correct_among(detail::access::runtime(on).joined, signals, labels, groups...);
  }

  /// The pick that awaits its labels, of all ranks; else empty.
  [[nodiscard]] picked_labels last_pick() const {
    std::vector<double> uncertainties = guesses_;
    for (double& each : uncertainties) each = errors_.uncertainty(mix_.model_.link, each);
    std::vector<double> chances =
        detail::chances_by_uncertainty(std::move(uncertainties), settings_.share);
    return {detail::draw_by_chance(chances, detail::draw(settings_.seed, draws_)), chances};
  }
  /// That pick's guess at each label.
  [[nodiscard]] const std::vector<double>& guesses() const { return guesses_; }
  /// The mix so far. It has no signals before the first pick, and predicts 0 before any label.
  [[nodiscard]] const fit::mix& mix() const { return mix_; }

  /// κ for the next correction. It is 1 until ten labels are known and a guess has been checked.
  /// After that it lies between 0 and 0.8, and rises as fresh labels show that the guesses drift,
  /// or explain little. If from the tenth pick on they explain under two fifths of the labels'
  /// variance, it is 1 for good.
  [[nodiscard]] double strength() const {
    return settings_.unbiased || known_.size() < fit::mix::least_labels ? 1 : errors_.strength();
  }

 private:
  struct answers {
    double asked = 0;
    double lost = 0;
  };

  [[nodiscard]] std::size_t width() const { return mix_.report_.size(); }
  [[nodiscard]] detail::grouped_signals picked() const {
    return {mix_.model_.terms, signals_, groups_};
  }

  /// The mix that reads these signals.
  [[nodiscard]] fit::mix mix_for(const fit::signals& table) const {
    if (width() == 0) return fit::mix::unfitted(table.names(), settings_.covariates);
    fit::mix same = mix_;
    if (of_former_release_ && table.names().size() == 1) same.report_[0].name = table.names()[0];
    return same;
  }

  picked_labels pick_among(detail::communicator* others, const auto& given, const auto&... groups) {
    return detail::jointly(others, [&] {
      const fit::signals& table = detail::read_signals(given);
      fit::mix named = mix_for(table);
      if (others != nullptr) {
        others->agree_on("the budget",
                         detail::message(settings_.share, " ", settings_.seed, " ", settings_.fade,
                                         " ", strength(), " ", draws_, " ", sizeof...(groups), " ",
                                         detail::listed(named.names()), " ",
                                         detail::listed(settings_.covariates)));
      }
      std::vector<index_t> own_groups = detail::read_groups(table, groups...);
      const detail::shared_list signals(others, table.in_rows(named.names()));
      groups_ = detail::shared_list(others, std::move(own_groups)).all;
      signals_ = signals.all;
      mix_ = std::move(named);
      guesses_ = picked().rewards(mix_.model_);
      ++draws_;
      awaits_labels_ = true;
      of_former_release_ = false;
      const picked_labels all = last_pick();
      const auto count = static_cast<index_t>(width());
      return picked_labels{signals.own_part(all.asked, count), signals.own_part(all.chance, count)};
    });
  }

  std::vector<double> correct_among(detail::communicator* others, const auto& given,
                                    const auto& given_labels, const auto&... groups) {
    return detail::jointly(others, [&] {
      if (!awaits_labels_) detail::fail("a budget corrects once after each pick; call pick first");
      const fit::signals& table = detail::read_signals(given);
      auto own_labels = detail::read_numbers("label", given_labels, detail::moderate_or_missing);
      detail::check_count("label", own_labels.size(), "each signal", table.rollouts());
      const detail::shared_list ids(others, detail::read_groups(table, groups...));
      if (!ids.all.empty() && ids.all != groups_)
        detail::fail("these are not the groups that the last pick saw; give them to pick too");
      check_picked(detail::shared_list(others, table.in_rows(mix_for(table).names())).all);
      const detail::shared_list labels(others, std::move(own_labels));
      return labels.own_part(corrected(labels.all));
    });
  }

  void check_picked(const std::vector<double>& signals) const {
    detail::check_count("each signal", signals.size() / width(), "the last pick",
                        signals_.size() / width());
    for (std::size_t k = 0; k < signals.size(); ++k) {
      // One of the two may have passed through float32.
      if (math::is_missing(signals[k]) != math::is_missing(signals_[k]) ||
          std::abs(signals[k] - signals_[k]) > 0x1p-22 * std::abs(signals[k])) {
        detail::refuse_signal(mix_.report_[k % width()].name, k / width(), k % width(),
                              "is not the score that the last pick saw");
      }
    }
  }

  std::vector<double> corrected(const std::vector<double>& labels) {
    std::vector<double> rewards = guesses_;
    const auto [asked, chance] = last_pick();
    detail::guess_errors errors = errors_;
    errors.begin_step(guesses_);
    std::size_t fresh = 0;
    for (std::size_t row = 0; row < rewards.size(); ++row) {
      if (math::is_missing(labels[row])) continue;
      // Release 0.2 guessed in another way, so its pick cannot be drawn again.
      if (of_former_release_ ? chance[row] == 0 : asked[row] == 0)
        detail::refuse("label", row, "was not asked for, and would bias the reward; give NaN");
      if (known_.size() > 0) errors.add(mix_.model_.link, rewards[row], labels[row], chance[row]);
      rewards[row] = detail::corrected_guess(rewards[row], labels[row], chance[row], strength());
      ++fresh;
    }
    const double count = std::reduce(asked.begin(), asked.end(), 0.0);
    const answers now{count, std::max(count - static_cast<double>(fresh), 0.0)};
    const answers lately{0.98 * lately_.asked + now.asked, 0.98 * lately_.lost + now.lost};
    check_answered(now, "");
    if (now.lost > 0) check_answered(lately, " in the last steps");
    lately_ = lately;
    errors_ = errors;
    // Once the correction has stopped the gaming, the guesses look good again, and to trust them
    // would bring it back. The first guesses rest on too few labels to be held against the signals.
    if (draws_ >= 10 && errors_.explain_too_little()) settings_.unbiased = true;
    if (fresh > 0) learn(labels, fresh);
    signals_.clear();
    groups_.clear();
    guesses_.clear();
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

  /// It forgets the labels that have faded, and those that would make a step slow.
  void learn(const std::vector<double>& labels, std::size_t fresh) {
    for (double& weight : known_.weights) weight *= settings_.fade;
    known_.append(picked(), labels);
    const auto unfaded = static_cast<std::size_t>(
        std::ranges::count_if(known_.weights, [](double weight) { return weight >= 0.01; }));
    const std::size_t most = std::clamp<std::size_t>(8192 / width(), 768, 4096);
    known_.keep_last(std::max(fresh, std::min(unfaded, most)));
    mix_.learn(known_);
  }

  template <class Space>
  friend class calibrate::active_labels;
  /// For a stage that sees one score at a time.
  [[nodiscard]] const detail::mix_model& model_of_one_score() const {
    const auto missing = [](double level) { return math::is_missing(level); };
    if (width() > 1 || !groups_.empty() || !std::ranges::all_of(known_.levels, missing)) {
      detail::fail(
          "active_labels sees one score at a time, but this budget has groups or several signals; "
          "pass the rewards of its `correct` to the pipeline");
    }
    return mix_.model_;
  }

  friend detail::state_access;
  static constexpr const char* kind = "budget";
  static void each_member(auto& self, auto& visit) {
    std::vector<detail::former_label> former;
    visit(self.settings_.share, self.settings_.seed, self.settings_.fade, self.draws_, former,
          self.awaits_labels_, self.signals_);
    if constexpr (requires { visit.finished(); }) {
      if (visit.finished()) return self.adopt(former);
    }
    visit(self.groups_, self.guesses_, self.settings_.unbiased, self.settings_.covariates,
          self.known_, self.mix_, self.errors_, self.of_former_release_);
  }
  /// A budget of release 0.2 had one signal, and stays unbiased.
  void adopt(const std::vector<detail::former_label>& former) {
    settings_.unbiased = true;
    if (draws_ == 0) return;
    of_former_release_ = true;
    for (const detail::former_label& each : former) {
      known_.append({{detail::mix_term{}}, {each.score}, {}}, {each.label});
      if (!math::is_missing(each.label)) known_.weights.back() = each.freshness;
    }
    detail::state_access::check_loaded(known_);
    mix_ = fit::mix::unfitted({"judge"}, {});
    if (known_.size() > 0) mix_.learn(known_);
    guesses_ = picked().rewards(mix_.model_);
  }
  void check_loaded() const {
    settings_.validate();
    check_setting("the count of draws", static_cast<double>(draws_), {0, 0x1p53});
    static_cast<void>(detail::read_numbers("score", signals_, detail::moderate_or_missing));
    static_cast<void>(detail::read_numbers("guess", guesses_, {-1e100, 1e100, true, "a reward"}));
    const std::size_t rows = guesses_.size();
    if (signals_.size() != rows * width() || known_.values.size() != known_.size() * width() ||
        (!groups_.empty() && groups_.size() != rows) || (awaits_labels_ && width() == 0))
      detail::fail("its lists do not fit the number of its signals");
  }

  budget_settings settings_;
  index_t draws_ = 0;
  detail::labelled_signals known_;
  fit::mix mix_;
  detail::guess_errors errors_;
  bool awaits_labels_ = false;
  /// Of the last pick, on all ranks.
  std::vector<double> signals_;
  std::vector<index_t> groups_;
  std::vector<double> guesses_;
  /// Until its next pick.
  bool of_former_release_ = false;
  /// Faded counts, by which small batches show a steady loss. They change no result, so are not
  /// saved.
  answers lately_;
};

}  // namespace judge
}  // namespace calibrant::inline CALIBRANT_RELEASE
