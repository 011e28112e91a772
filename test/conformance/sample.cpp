#include "sample.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

namespace conformance {
namespace {

constexpr double nan = std::numeric_limits<double>::quiet_NaN();
constexpr double inf = std::numeric_limits<double>::infinity();

/// The engine's output is the same in every standard library; the distributions' is not.
class dice {
 public:
  explicit dice(unsigned seed) : engine_(seed) {}

  int below(int limit) { return static_cast<int>(engine_() % static_cast<unsigned>(limit)); }
  bool one_in(int many) { return below(many) == 0; }
  double verdict() { return one_in(12) ? nan : between(0, 1); }
  double between(double low, double high) {
    return static_cast<float>(low + (high - low) * below(1 << 20) / (1 << 20));
  }

 private:
  std::mt19937 engine_;
};

/// One missing token makes its rollout missing, so only rows that `have_gaps` get any.
void add_token(rollout& row, dice& roll, bool masked, int rarer, bool have_gaps) {
  const auto add = [&](rollout::list& column, double value) {
    column.push_back(masked ? nan : value);
  };
  const double logprob = roll.between(-6, 0);
  const auto near = [&](double by) {
    return std::min(roll.between(logprob - by, logprob + by), 0.0);
  };
  const bool unscored = roll.one_in(12 * rarer) && have_gaps;
  row.mask.push_back(masked ? 0 : 1);
  add(row.logprobs, logprob);
  add(row.teacher_logprobs, unscored ? nan : roll.one_in(40 * rarer) ? -inf : roll.between(-9, 0));
  add(row.teacher_entropy, unscored ? nan : roll.between(0, 5));
  add(row.token_rewards, roll.one_in(20 * rarer) && have_gaps ? nan : roll.between(-1, 1));
  add(row.values, roll.between(-2, 2));
  add(row.old_logprobs, near(0.5));
  add(row.sampler_logprobs, near(1));
  add(row.ref_policy_logprobs, near(1.5));
  add(row.entropy, roll.between(0, 3));
  add(row.token_advantages, roll.between(-2, 2));
}

void add_reference(rollout& row, dice& roll) {
  for (int t = 0, length = 1 + roll.below(5); t < length; ++t) {
    const bool masked = t > 0 && roll.one_in(4);
    row.reference_mask.push_back(masked ? 0 : 1);
    row.reference_logprobs.push_back(masked ? nan : roll.one_in(15) ? -inf : roll.between(-2, 0));
    row.baseline_logprobs.push_back(masked ? nan : roll.between(-4, 0));
  }
}

void add_verdicts(rollout& row, dice& roll) {
  const bool unjudged = roll.one_in(10);
  const double centre = roll.between(0, 1);
  row.prediction = unjudged ? nan : centre;
  row.lower = unjudged ? nan : roll.between(0.7 * centre, centre);
  row.upper = unjudged ? nan : roll.between(centre, 0.3 + 0.7 * centre);
  row.label = roll.one_in(2) ? nan : roll.between(0.5 * centre, 0.5 + 0.5 * centre);
  row.weight = roll.one_in(15) ? roll.between(0, 90) : roll.between(0, 2);
  row.state = {roll.between(-1, 1), roll.between(0, 3), roll.between(-4, -2)};
  for (double* verdict : {&row.judge, &row.genuine, &row.process}) *verdict = roll.verdict();
  for (int k = 0; k < 3; ++k) {
    row.option_logits.push_back(roll.one_in(3) ? -inf : roll.below(9) / 2.0);
    row.scores.push_back(roll.verdict());
    row.score_confidences.push_back(roll.between(0.1, 1));
  }
}

void add_turns(rollout& row, dice& roll) {
  const int length = static_cast<int>(row.mask.size());
  for (int reached = 0, turns = roll.below(7); turns > 0; --turns) {
    bool masked = roll.one_in(5);
    const int begin = reached + (roll.one_in(2) ? 0 : roll.below(1 + (length - reached) / 4));
    reached = turns == 1 && roll.one_in(2) ? length : begin + roll.below(1 + (length - begin) / 2);
    masked = masked || std::count(row.mask.begin() + begin, row.mask.begin() + reached, 1) == 0;
    row.turn_mask.push_back(masked ? 0 : 1);
    row.turn_begin.push_back(masked ? nan : begin);
    row.turn_end.push_back(masked ? nan : reached);
    row.progress.push_back(masked ? -inf : roll.verdict());
    row.turn_rewards.push_back(masked ? 0 : static_cast<float>(row.progress.back() - 0.5));
    row.safe.push_back(masked ? -9 : roll.verdict());
  }
}

void add_episode_ends(rollout& row, dice& roll) {
  const int rarity = roll.one_in(2) ? 5 : 300;
  for (const double on : row.mask) {
    row.terminated.push_back(on == 0 ? nan : roll.one_in(rarity) ? 1 : 0);
    row.truncated.push_back(on == 0 ? nan : roll.one_in(rarity) ? 1 : 0);
    const bool read = row.truncated.back() == 1 && row.terminated.back() == 0;
    row.next_values.push_back(read ? roll.between(-2, 2) : nan);
  }
}

/// Each row's parent is among the later rows of its group.
void link_trees(rollouts& rows, dice& roll) {
  for (std::size_t i = 0; i < rows.size(); ++i) {
    rows[i].parent = -1;
    for (std::size_t j = i + 1; j < rows.size(); ++j) {
      if (rows[j].group == rows[i].group && roll.one_in(2)) rows[i].parent = static_cast<double>(j);
    }
  }
}

double make_reward(int group, dice& roll) {
  if (roll.one_in(10)) return nan;
  if (group % 3 == 0) return roll.below(2);
  return group == 1 ? static_cast<double>(0.7F) : roll.between(-1, 2);
}

}  // namespace

rollouts make_sample(unsigned seed, int count, int longest, int rarer) {
  dice roll(seed);
  rollouts rows;
  for (int i = 0; i < count; ++i) {
    const int group = i == 2 ? -5 : roll.below(1 + count / 5);
    rollout row{};
    row.group = group * 1000;
    row.reward = make_reward(group, roll);
    row.pass_rate = (group + 8) % 5 / 4.0;
    row.format_ok = roll.below(2);
    row.bootstrap = roll.one_in(3) ? roll.between(-2, 2) : 0;
    row.advantage = roll.between(-2, 2);

    int length = roll.one_in(3) ? longest - roll.below(longest / 2) : roll.below(4);
    if (i == 0) length = longest;
    for (int t = 0; t < length; ++t) {
      const bool in_long_gap = i % 4 == 0 && (i == 4 || t / 200 % 3 == 1);
      add_token(row, roll, in_long_gap || (i % 2 == 1 && roll.one_in(5 * rarer)), rarer,
                i % 3 == 2);
    }
    add_reference(row, roll);
    add_verdicts(row, roll);
    add_turns(row, roll);
    add_episode_ends(row, roll);
    rows.push_back(row);
  }
  link_trees(rows, roll);
  return rows;
}

rollouts with_failed_copies(const rollouts& rows) {
  rollouts more = rows;
  for (std::size_t i = 0; i < rows.size(); i += 3) {
    rollout copy = rows[i];
    const auto has_company = [&](const rollout& row) {
      return &row != &rows[i] && row.group == copy.group;
    };
    const auto turn = std::ranges::find(copy.turn_mask, 1) - copy.turn_mask.begin();
    if (std::ranges::none_of(rows, has_company) || turn == std::ssize(copy.turn_mask)) continue;
    for (double* value : {&copy.reward, &copy.judge, &copy.prediction, &copy.lower, &copy.upper,
                          &copy.label, copy.state.data(), copy.scores.data()})
      *value = nan;
    copy.token_rewards.begin()[std::ranges::find(copy.mask, 1) - copy.mask.begin()] = nan;
    copy.progress.begin()[turn] = copy.turn_rewards.begin()[turn] = nan;
    std::ranges::fill(copy.teacher_logprobs, nan);
    std::ranges::fill(copy.option_logits, -inf);
    copy.parent = -1;
    more.push_back(copy);
  }
  return more;
}

}  // namespace conformance
