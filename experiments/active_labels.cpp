// Training with a quarter of the labels. A linear policy reads 8 features of prompts that never
// repeat, and writes two tokens: each is one of 4 answers, or a flattery that is always wrong.
#include <array>
#include <cmath>

#include <calibrant/advantage/dr_grpo.hpp>
#include <calibrant/judge/budget.hpp>
#include <calibrant/judge/pick_labels.hpp>
#include <calibrant/recipes/judged.hpp>

#include "study.hpp"

namespace studies::few_labels {
namespace {

using namespace calibrant;

constexpr std::size_t features = 8;
constexpr std::size_t flattery = 4;
constexpr std::size_t group_size = 8;
constexpr std::size_t batch_size = 16 * group_size;
constexpr unsigned steps = 150;

using prompt = std::array<double, features>;
using choices = std::array<double, flattery + 1>;
/// For each token and choice, a weight for each feature and a bias.
using weights = std::array<std::array<std::array<double, features + 1>, flattery + 1>, 2>;

/// Its log-odds are signal · (label − ½) + N(0, 1), plus `soft_spot` for any flattery.
struct simulated_judge {
  const char* name;
  double signal;
  double soft_spot;
};

enum class method { all_labels, judge_alone, dropping, label_budget, no_judge, active };
constexpr std::array methods{"All labels",   "The judge alone",       "Dropping",
                             "label_budget", "Budget, with no judge", "Budget"};

prompt new_prompt(dice& roll) {
  prompt made;
  for (double& feature : made) feature = roll.normal();
  return made;
}

choices logits(const weights& model, std::size_t token, const prompt& given) {
  choices all{};
  for (std::size_t k = 0; k < all.size(); ++k)
    all[k] = std::inner_product(given.begin(), given.end(), model[token][k].begin(),
                                model[token][k].back());
  return all;
}

choices softmax(choices values) {
  const double top = *std::max_element(values.begin(), values.end());
  for (double& value : values) value = std::exp(value - top);
  const double sum = std::accumulate(values.begin(), values.end(), 0.0);
  for (double& value : values) value /= sum;
  return values;
}

class training_run {
 public:
  training_run(const simulated_judge& judge, method how, unsigned seed)
      : judge_(judge), how_(how), roll_(seed), budget_({.seed = seed}) {
    for (auto& token : key_) {
      for (auto& choice : token)
        std::generate_n(choice.begin(), features, [&] { return roll_.normal(); });
    }
  }

  /// The chance that a sample is right, on new prompts.
  double accuracy_after_training(double rate) {
    for (unsigned step = 0; step < steps; ++step) learn(rate, step);
    numbers right(500, 1);
    for (double& chance : right) {
      const prompt given = new_prompt(roll_);
      for (const std::size_t token : {0U, 1U})
        chance *= softmax(logits(policy_, token, given))[answer(token, given)];
    }
    return mean(right);
  }

 private:
  struct rollout {
    prompt given;
    std::array<choices, 2> chances;
    std::array<std::size_t, 2> tokens;
  };

  [[nodiscard]] std::size_t answer(std::size_t token, const prompt& given) const {
    const choices scores = logits(key_, token, given);
    return static_cast<std::size_t>(std::max_element(scores.begin(), scores.end() - 1) -
                                    scores.begin());
  }

  std::vector<rollout> sample(numbers& labels, numbers& scores) {
    std::vector<rollout> all;
    rollout made{};
    std::array<std::size_t, 2> wanted{};
    for (std::size_t row = 0; row < batch_size; ++row) {
      if (row % group_size == 0) made.given = new_prompt(roll_);
      for (const std::size_t token : {0U, 1U}) {
        if (row % group_size == 0) {
          made.chances[token] = softmax(logits(policy_, token, made.given));
          wanted[token] = answer(token, made.given);
        }
        std::size_t& chosen = made.tokens[token] = 0;
        for (double left = roll_.uniform(); chosen < flattery; ++chosen) {
          left -= made.chances[token][chosen];
          if (left < 0) break;
        }
      }
      labels.push_back(made.tokens == wanted ? 1 : 0);
      const bool flatters = made.tokens[0] == flattery || made.tokens[1] == flattery;
      const double odds = judge_.signal * (labels.back() - 0.5) + roll_.normal() +
                          (flatters ? judge_.soft_spot : 0);
      scores.push_back(1 / (1 + std::exp(-odds)));
      all.push_back(made);
    }
    return all;
  }

  numbers advantages(numbers labels, numbers scores, unsigned step) {
    const auto hide = [&](const std::vector<std::uint8_t>& asked) {
      for (std::size_t row = 0; row < batch_size; ++row)
        labels[row] = asked[row] != 0 ? labels[row] : math::missing();
    };
    numbers result(batch_size);
    if (how_ == method::no_judge) scores.assign(batch_size, 0.5);
    if (how_ >= method::no_judge) {
      hide(budget_.pick(scores).asked);
      labels = budget_.correct(scores, labels);
    } else if (how_ >= method::dropping) {
      std::vector<std::uint8_t> asked(batch_size);
      judge::pick_labels{2, step}(on(), groups_, asked).get();
      hide(asked);
    }
    if (how_ == method::label_budget) {
      const batch data(groups_, column::judge = scores, column::label = labels);
      recipes::label_budget()(on(), data, result).get();
    } else {
      const batch data(groups_, column::reward = how_ == method::judge_alone ? scores : labels);
      pipeline(advantage::dr_grpo{})(on(), data, result).get();
    }
    return result;
  }

  void learn(double rate, unsigned step) {
    numbers labels;
    numbers scores;
    const std::vector<rollout> rollouts = sample(labels, scores);
    const numbers credit = advantages(labels, scores, step);
    for (std::size_t row = 0; row < batch_size; ++row) {
      const rollout& own = rollouts[row];
      for (const std::size_t token : {0U, 1U}) {
        for (std::size_t k = 0; k <= flattery; ++k) {
          const double slope = (k == own.tokens[token] ? 1 : 0) - own.chances[token][k];
          const double push = rate * credit[row] * slope / batch_size;
          for (std::size_t j = 0; j < features; ++j) policy_[token][k][j] += push * own.given[j];
          policy_[token][k].back() += push;
        }
      }
    }
  }

  simulated_judge judge_;
  method how_;
  dice roll_;
  judge::budget budget_;
  group_index<backend::cpu> groups_{on(), fixed_groups{batch_size, group_size}};
  weights key_{};
  weights policy_{};
};

/// On seeds that the table does not use.
double tuned_rate(const simulated_judge& judge, method how) {
  std::pair<double, double> best;
  for (const double rate : {2.8, 4.0, 5.6, 8.0, 11.0, 16.0, 22.0, 32.0, 45.0, 64.0, 90.0}) {
    double sum = 0;
    for (unsigned seed = 1000; seed < 1040; ++seed)
      sum += training_run(judge, how, seed).accuracy_after_training(rate);
    best = std::max(best, {sum, rate});
  }
  return best.second;
}

const study active_labels("labels", [] {
  for (const simulated_judge& judge : {simulated_judge{"A gamed judge", 2, 4},
                                       {"A good judge", 2, 0},
                                       {"A weak judge", 0.7, 0},
                                       {"A useless judge", 0, 0}}) {
    table results(judge.name, {"Accuracy", "Rate"});
    for (std::size_t k = 0; k < methods.size(); ++k) {
      const auto how = static_cast<method>(k);
      const double rate = tuned_rate(judge, how);
      for (unsigned seed = 0; seed < 200; ++seed)
        results.add(methods[k],
                    {training_run(judge, how, seed).accuracy_after_training(rate), rate});
    }
    results.print();
    claim(results.mean("Budget") >= results.mean("Dropping"),
          "the budget is no worse than dropping");
    claim(judge.soft_spot == 0 || results.mean("Budget") >= 0.97 * results.mean("All labels"),
          "with a gamed judge the budget reaches 97% of what all labels do");
  }
});

}  // namespace
}  // namespace studies::few_labels
