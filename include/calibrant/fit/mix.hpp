// Learns from a few true rewards how much each reward signal is worth. This method is ours.
#pragma once

#include <calibrant/detail/host/mix_worth.hpp>
#include <calibrant/fit/signals.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace judge {
class budget;
}  // namespace judge
namespace reward {
template <class Space>
class mixed;
}  // namespace reward

namespace fit {

/// What a mix found out about one signal.
struct signal_report {
  /// The signal's name.
  std::string name;
  /// How far the reward rises, on average, with one std of the signal within a group.
  estimate weight{};
  /// The correlation of the label with the signal's distance from its group's mean. Its interval
  /// is by a jackknife, and needs labels in five groups.
  estimate worth{};
  /// For a signal of 0 or 1 and labels of two values: the share of wrong rollouts that it passes.
  estimate false_passes{};
  /// And the share of right ones that it fails.
  estimate false_failures{};

 private:
  friend detail::state_access;
  static void each_member(auto& self, auto& visit) {
    visit(self.name);
    for (auto* const each : {&self.weight, &self.worth, &self.false_passes, &self.false_failures})
      visit(each->value, each->lower, each->upper);
  }
  void check_loaded() const {}
};

/// Predicts the true reward. With a rollout's signals x, and their means m over its group:
///   r = link(c + Σ_j (a_j (x_j − m_j) + b_j m_j + f_j(x_j)))
/// The link is logistic if the labels take two values, and else a line. Each f is straight between
/// five knots. The prior is that the signals count in equal parts, and the labels decide how far to
/// leave it. Where a signal failed, the one most like it stands in, and the fit learns whether
/// failing is itself a sign. Outliers of the labelled rollouts are clipped, so the mix cannot rank
/// rollouts far beyond those. The fit's time is linear in the labels. It can be saved.
class mix {
 public:
  /// It refuses fewer labels.
  static constexpr std::size_t least_labels = 10;

  /// Labels are NaN where there is none. Give the signals of the labelled rollouts' whole groups.
  /// `covariates` names the signals that are no rewards, such as a length: the prior gives them no
  /// weight. It takes a `fit::signals` or one array, and `groups` has an id for each rollout.
  template <class Signals, class Labels, class Groups>
  mix(const Signals& given, const Labels& labels, const Groups& groups,
      const std::vector<std::string>& covariates = {}) {
    const fit::signals& table = detail::read_signals(given);
    *this = unfitted(table.names(), covariates);
    fit_once([&] { return grouped(table, groups); },
             detail::read_numbers("label", labels, detail::moderate_or_missing));
  }

  /// On the host, and NaN where every signal but the covariates failed. `reward::mixed` runs it on
  /// a back end.
  template <class Signals, class Groups>
  [[nodiscard]] std::vector<double> predictions(const Signals& given, const Groups& groups) const {
    return grouped(detail::read_signals(given), groups).rewards(model_);
  }

  /// The signals' names, in the order of the fit.
  [[nodiscard]] std::vector<std::string> names() const {
    std::vector<std::string> all;
    all.reserve(report_.size());
    for (const signal_report& each : report_) all.push_back(each.name);
    return all;
  }
  /// One entry for each signal. The mix of a budget knows only the weights.
  [[nodiscard]] const std::vector<signal_report>& report() const { return report_; }
  /// As a signal's `worth`, for the mix on groups that it was not fitted on.
  [[nodiscard]] estimate worth() const { return worth_; }
  /// How many labels it was fitted on.
  [[nodiscard]] std::size_t labels() const { return labels_; }

 private:
  friend judge::budget;
  template <class Space>
  friend class reward::mixed;
  mix() = default;

  static mix unfitted(const std::vector<std::string>& names,
                      const std::vector<std::string>& covariates) {
    for (const std::string& name : covariates) {
      if (std::ranges::count(names, name) == 0)
        detail::fail("the covariate '", name, "' is none of the signals ", detail::listed(names));
    }
    mix blank;
    for (const std::string& name : names) {
      blank.report_.push_back({name});
      blank.model_.terms.push_back({.covariate = std::ranges::count(covariates, name) > 0});
    }
    if (std::ranges::all_of(blank.model_.terms, &detail::mix_term::covariate))
      detail::fail("a mix needs a signal that is not a covariate");
    return blank;
  }

  [[nodiscard]] detail::grouped_signals grouped(const fit::signals& table,
                                                const auto& groups) const {
    return {model_.terms, table.in_rows(names()), detail::read_groups(table, groups)};
  }

  /// If it was fitted before, then on mostly the same labels.
  void learn(const detail::labelled_signals& known) {
    const detail::mix_fitter fitter(known, model_, 1);
    model_ = fitter.model;
    labels_ = known.size();
    for (std::size_t j = 0; j < report_.size(); ++j) report_[j].weight = fitter.weight(j);
  }

  void fit_once(const auto& grouped_batch, std::vector<double> given) {
    detail::grouped_signals batch = grouped_batch();
    detail::check_count("label", given.size(), "each signal", batch.rows());
    std::vector<std::size_t> sizes(batch.groups());
    for (const std::size_t group : batch.group) ++sizes[group];
    bool compared = false;
    for (std::size_t i = 0; i < batch.rows(); ++i) {
      if (!model_.has_signal(batch.row(i))) given[i] = math::missing();
      compared |= !math::is_missing(given[i]) && sizes[batch.group[i]] > 1;
    }
    detail::labelled_signals known;
    known.append(batch, given);
    if (known.size() < least_labels) {
      detail::fail("a mix needs at least ", least_labels,
                   " labels on rollouts that have a signal, but there are ", known.size());
    }
    if (!compared) {
      detail::fail(
          "each labelled rollout is alone in its group; give the signals of the whole groups, with "
          "NaN for the labels that are lacking");
    }
    // A level is a mean of clipped values, so the groups are taken again once the ranges are known.
    detail::find_ranges(model_, known);
    batch = grouped_batch();
    known = {};
    known.append(batch, given);
    learn(known);
    if (model_.link.span == 0)
      detail::fail("all ", labels_, " labels are the same, so they cannot tell signals apart");
    measure(batch, given);
  }

  void measure(const detail::grouped_signals& batch, std::vector<double> given) {
    const detail::mix_link& link = model_.link;
    std::vector<double> values = detail::out_of_fold(batch, given, model_);
    for (auto* const list : {&values, &given}) {
      for (double& value : *list) value = (value - link.offset) / link.span;
    }
    worth_ = detail::worth_of(batch, values, given);
    for (std::size_t j = 0; j < report_.size(); ++j) {
      for (std::size_t i = 0; i < batch.rows(); ++i) {
        const double value = batch.row(i)[j];
        values[i] = math::is_missing(value) ? value : model_.terms[j].unit(value);
      }
      report_[j].worth = detail::worth_of(batch, values, given);
      if (!link.logistic) continue;
      report_[j].false_passes = detail::mistakes_of(batch, j, given, 0);
      report_[j].false_failures = detail::mistakes_of(batch, j, given, 1);
    }
  }

  friend detail::state_access;
  static constexpr const char* kind = "mix";
  static void each_member(auto& self, auto& visit) {
    visit(self.model_, self.report_, self.labels_, self.worth_.value, self.worth_.lower,
          self.worth_.upper);
  }
  void check_loaded() const {
    if (report_.size() != model_.terms.size()) detail::fail("not every signal has one name");
  }

  detail::mix_model model_;
  std::vector<signal_report> report_;
  std::size_t labels_ = 0;
  estimate worth_;
};

}  // namespace fit
}  // namespace calibrant::inline CALIBRANT_RELEASE
