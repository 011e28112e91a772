# Written by test/python/signatures.py from the stages' classes. Do not edit it.
import collections.abc
import math
from typing import Any, Literal

import calibrant

def grpo(reward: Any, groups: Any, *, episodes: Any = None, epsilon: float = 1e-06, keep_lone_reward: bool = False) -> calibrant.Result:
    """GRPO: each reward minus its group's mean, over its std plus `epsilon`. Equal rewards get exactly 0. With `keep_lone_reward`, a group of one keeps its reward instead. `reward` has one reward a rollout, and NaN or None where it is missing. `groups` is one id a rollout, or the size of adjacent groups. Rows of a group with the same id in `episodes` count once."""

def dr_grpo(reward: Any, groups: Any, *, episodes: Any = None) -> calibrant.Result:
    """Dr. GRPO: each reward minus its group's mean. `reward` has one reward a rollout, and NaN or None where it is missing. `groups` is one id a rollout, or the size of adjacent groups. Rows of a group with the same id in `episodes` count once."""

def rloo(reward: Any, groups: Any, *, episodes: Any = None) -> calibrant.Result:
    """RLOO: each reward minus the mean of the others in its group. `reward` has one reward a rollout, and NaN or None where it is missing. `groups` is one id a rollout, or the size of adjacent groups. Rows of a group with the same id in `episodes` count once."""

def batch_scaled(reward: Any, groups: Any, *, episodes: Any = None, epsilon: float = 0.0001) -> calibrant.Result:
    """Each reward minus its group's mean, over the batch's std of those plus `epsilon`. `reward` has one reward a rollout, and NaN or None where it is missing. `groups` is one id a rollout, or the size of adjacent groups. Rows of a group with the same id in `episodes` count once."""

def max_rl(reward: Any, groups: Any, *, episodes: Any = None, epsilon: float = 1e-06) -> calibrant.Result:
    """MaxRL: (reward - mean) / (mean + `epsilon`) in each group, for rewards of 0 or 1. `reward` has one reward a rollout, and NaN or None where it is missing. `groups` is one id a rollout, or the size of adjacent groups. Rows of a group with the same id in `episodes` count once."""

def opo(reward: Any, groups: Any, length: Any, *, episodes: Any = None) -> calibrant.Result:
    """OPO: each reward minus its group's mean, in which each rollout weighs as its `length`. `reward` has one reward a rollout, and NaN or None where it is missing. `groups` is one id a rollout, or the size of adjacent groups. Rows of a group with the same id in `episodes` count once."""

def pass_at_k(reward: Any, groups: Any, *, episodes: Any = None, epsilon: float = 1e-06, divide_by_std: bool = True) -> calibrant.Result:
    """The best rollout's lead over the second best, and 0 for all others. With `divide_by_std`, the lead is over the group's std plus `epsilon`. `reward` has one reward a rollout, and NaN or None where it is missing. `groups` is one id a rollout, or the size of adjacent groups. Rows of a group with the same id in `episodes` count once."""

def decoupled(reward_parts: Any, groups: Any, weights: collections.abc.Sequence[float], *, episodes: Any = None, epsilon: float = 1e-06) -> calibrant.Result:
    """GRPO with `epsilon` on each column of `reward_parts`, summed with these `weights`. `groups` is one id a rollout, or the size of adjacent groups. Rows of a group with the same id in `episodes` count once."""

def label_budget(judge: Any, groups: Any, *, label: Any, episodes: Any = None) -> calibrant.Result:
    """The advantages of a `judge`, with its bias cancelled by two or more random labels a group. The estimator is ours. `label` is a rollout's true reward, and NaN where it has none. `groups` is one id a rollout, or the size of adjacent groups. Rows of a group with the same id in `episodes` count once."""

def pairwise(lower: Any, upper: Any, groups: Any, *, episodes: Any = None, label: Any = None, reference_width: float = 0.2, squared: bool = False, lowest: float = 0.0, highest: float = 1.0) -> calibrant.Result:
    """Compares intervals in pairs, where wide pairs count less. A label replaces its interval. A pair counts half if its widths add up to `reference_width`. With `squared`, their squares do. `lower` and `upper` bound each reward, on the range from `lowest` to `highest`. `label` is a rollout's true reward, and NaN where it has none. `groups` is one id a rollout, or the size of adjacent groups. Rows of a group with the same id in `episodes` count once."""

def uarm(lower: Any, upper: Any, groups: Any, *, episodes: Any = None, label: Any = None, alpha: float = 0.1, zeta: float = 1e-06, lowest: float = 0.0, highest: float = 1.0) -> calibrant.Result:
    """GRPO on midpoints, shrunk by the share of their variance that the widths explain. `alpha` is the intervals' miscoverage, and `zeta` keeps the variance above 0. `lower` and `upper` bound each reward, on the range from `lowest` to `highest`. `label` is a rollout's true reward, and NaN where it has none. `groups` is one id a rollout, or the size of adjacent groups. Rows of a group with the same id in `episodes` count once."""

def turns(reward: Any, groups: Any, progress: Any, safe: Any, *, episodes: Any = None, turn_mask: Any = None, turn_offsets: Any = None, gate_losses: bool = False) -> calibrant.Result:
    """One advantage a turn, from judged `progress`, scaled by the product of `safe` so far. That product scales gains only, unless `gate_losses` is set. `reward` has one reward a rollout, and NaN or None where it is missing. `groups` is one id a rollout, or the size of adjacent groups. Rows of a group with the same id in `episodes` count once. `turn_mask` and `turn_offsets` lay out turns as `mask` and `offsets` do tokens."""

def siblings(reward: Any, groups: Any, parent: Any, value: Any, *, episodes: Any = None, own_share: float = 0.25, use_mean: bool = False, ancestor_weight: float = 0.2, epsilon: float = 1e-06, lowest: float = 0.0, highest: float = 1.0) -> calibrant.Result:
    """GRPO with `epsilon` among the siblings of a tree, whose nodes are the rows. `parent` is a row's number or -1, and the judged `value` lies from `lowest` to `highest`. An inner node is worth `own_share` of its value, and for the rest its best child or, with `use_mean`, their mean. Each node adds `ancestor_weight` of its top ancestor's advantage. `reward` has one reward a rollout, and NaN or None where it is missing. `groups` is one id a rollout, or the size of adjacent groups. Rows of a group with the same id in `episodes` count once."""

def gae(token_rewards: Any = None, values: Any = None, *, reward: Any = None, terminated: Any = None, truncated: Any = None, next_values: Any = None, bootstrap_value: Any = None, mask: Any = None, offsets: Any = None, gamma: float = 1.0, lam: float | Any = 1.0, returns_lam: float | None = None, masked_is_padding: bool = False, time_major: bool = False) -> calibrant.Result:
    """GAE, with the discount `gamma`. A rollout's `reward` is paid at its row's last token. The function takes one `lam`, or one for each row. `returns_lam` replaces it for the returns. `token_rewards` has one reward a token. `reward` has one reward a rollout, and NaN or None where it is missing. Token arrays are [rollouts, tokens], or flat with `offsets`. A token counts unless its `mask` is 0. `values` are a critic's, and the result has its targets as `returns`. An episode ends within a row where `terminated` or `truncated` is set. `next_values` gives the value after a step that is cut short. `bootstrap_value` is the value after a row's last token. With `masked_is_padding`, a reward or a flag under the mask is no error. With `time_major`, token arrays and results are [steps, environments]."""

def gae_by_row(token_rewards: Any = None, values: Any = None, row_lambda: Any = None, *, reward: Any = None, terminated: Any = None, truncated: Any = None, next_values: Any = None, bootstrap_value: Any = None, mask: Any = None, offsets: Any = None, gamma: float = 1.0, returns_lam: float | None = None, masked_is_padding: bool = False, time_major: bool = False) -> calibrant.Result:
    """GAE with each row's own lambda, `row_lambda`. `gamma` and `returns_lam` are as for `Gae`. `token_rewards` has one reward a token. `reward` has one reward a rollout, and NaN or None where it is missing. Token arrays are [rollouts, tokens], or flat with `offsets`. A token counts unless its `mask` is 0. `values` are a critic's, and the result has its targets as `returns`. An episode ends within a row where `terminated` or `truncated` is set. `next_values` gives the value after a step that is cut short. `bootstrap_value` is the value after a row's last token. With `masked_is_padding`, a reward or a flag under the mask is no error. With `time_major`, token arrays and results are [steps, environments]."""

def length_adaptive_gae(token_rewards: Any, values: Any, length: Any, *, terminated: Any = None, truncated: Any = None, next_values: Any = None, bootstrap_value: Any = None, mask: Any = None, offsets: Any = None, gamma: float = 1.0, alpha: float = 0.05, masked_is_padding: bool = False, time_major: bool = False) -> calibrant.Result:
    """VAPO's GAE, with the discount `gamma`, and lambda = max(1 - 1 / (`alpha` `length`), 0). The returns are at a lambda of 1. `token_rewards` has one reward a token. Token arrays are [rollouts, tokens], or flat with `offsets`. A token counts unless its `mask` is 0. `values` are a critic's, and the result has its targets as `returns`. An episode ends within a row where `terminated` or `truncated` is set. `next_values` gives the value after a step that is cut short. `bootstrap_value` is the value after a row's last token. With `masked_is_padding`, a reward or a flag under the mask is no error. With `time_major`, token arrays and results are [steps, environments]."""

def vtrace(token_rewards: Any, values: Any, logprobs: Any, old_logprobs: Any, *, truncated: Any = None, bootstrap_value: Any = None, terminated: Any = None, mask: Any = None, offsets: Any = None, gamma: float = 1.0, rho_cap: float = 1.0, c_cap: float = 1.0, continuous_actions: bool = False, masked_is_padding: bool = False, time_major: bool = False) -> calibrant.Result:
    """V-trace, with the discount `gamma`. `old_logprobs` are of the policy that acted. The advantages hold the ratio of `logprobs` to those, up to `rho_cap`. `c_cap` caps the ratio that carries later errors back. A log-prob above 0 is an error, unless it is the density of `continuous_actions`. `token_rewards` has one reward a token. Token arrays are [rollouts, tokens], or flat with `offsets`. A token counts unless its `mask` is 0. `values` are a critic's, and the result has its targets as `returns`. An episode ends within a row where `terminated` or `truncated` is set. `bootstrap_value` is the value after a row's last token. With `masked_is_padding`, a reward or a flag under the mask is no error. With `time_major`, token arrays and results are [steps, environments]."""

def discounted_return(token_rewards: Any = None, *, reward: Any = None, terminated: Any = None, truncated: Any = None, next_values: Any = None, bootstrap_value: Any = None, mask: Any = None, offsets: Any = None, gamma: float = 1.0, masked_is_padding: bool = False, time_major: bool = False) -> calibrant.Result:
    """Each token's return, discounted by `gamma`. A masked token uses up no discount step. A rollout's `reward` is paid at its row's last token. `token_rewards` has one reward a token. `reward` has one reward a rollout, and NaN or None where it is missing. Token arrays are [rollouts, tokens], or flat with `offsets`. A token counts unless its `mask` is 0. An episode ends within a row where `terminated` or `truncated` is set. `next_values` gives the value after a step that is cut short. `bootstrap_value` is the value after a row's last token. With `masked_is_padding`, a reward or a flag under the mask is no error. With `time_major`, token arrays and results are [steps, environments]."""

def remax(token_rewards: Any = None, *, greedy_reward: Any, reward: Any = None, bootstrap_value: Any = None, terminated: Any = None, truncated: Any = None, mask: Any = None, offsets: Any = None, masked_is_padding: bool = False, time_major: bool = False) -> calibrant.Result:
    """ReMax: the sum of the rewards from each token on, minus a greedy rollout's `greedy_reward`. It needs one episode a row, and so refuses `terminated` and `truncated`. `token_rewards` has one reward a token. `reward` has one reward a rollout, and NaN or None where it is missing. Token arrays are [rollouts, tokens], or flat with `offsets`. A token counts unless its `mask` is 0. An episode ends within a row where `terminated` or `truncated` is set. `bootstrap_value` is the value after a row's last token. With `masked_is_padding`, a reward or a flag under the mask is no error. With `time_major`, token arrays and results are [steps, environments]."""

def broadcast(advantages: Any, mask: Any = None, *, offsets: Any = None) -> calibrant.Result:
    """Gives each unmasked token its rollout's advantage. `advantages` are what an estimator gave. Token arrays are [rollouts, tokens], or flat with `offsets`. A token counts unless its `mask` is 0."""

def onto_tokens(advantages: Any, mask: Any = None, *, turn_begin: Any, turn_end: Any, offsets: Any = None, turn_mask: Any = None, turn_offsets: Any = None) -> calibrant.Result:
    """Gives each turn's advantage to its unmasked tokens, and 0 to those between turns. In a pipeline, a turn's reward that a sum or a later stage adds up is paid once, at its last. `advantages` are what an estimator gave. Token arrays are [rollouts, tokens], or flat with `offsets`. A token counts unless its `mask` is 0. `turn_mask` and `turn_offsets` lay out turns as `mask` and `offsets` do tokens. A turn runs from the token `turn_begin` of its row to just before `turn_end`."""

def whiten(advantages: Any, mask: Any = None, *, offsets: Any = None, epsilon: float = 1e-08) -> calibrant.Result:
    """Gives the batch's unmasked tokens a mean of 0 and a variance of 1. `epsilon` is added to the variance that it divides by. `advantages` are what an estimator gave. Token arrays are [rollouts, tokens], or flat with `offsets`. A token counts unless its `mask` is 0."""
