# Written by test/python/signatures.py from the stages' classes. Do not edit it.
import collections.abc
import math
from typing import Any, Literal

import calibrant

def conformal(prediction: Any, calibration: calibrant.fit.CalibrationSet, *, weight: Any = None, normalizer: Any = None, label: Any = None, alpha: float = 0.1, cap: float = math.inf, cap_quantile: float = 0.0) -> calibrant.Result:
    """Weighted conformal intervals around a `prediction`, from a `calibration` set. They miss the share `alpha`. `weight` is each rollout's density ratio, and `normalizer` its own size of error. Weights are capped at `cap` and, unless it is 0, at the `cap_quantile` of the set's. The function also gives the midpoints as `reward`. `label` is a rollout's true reward, and NaN where it has none."""

def length_term(reward: Any, length: Any, *, free_length: float, halving_length: float) -> calibrant.Result:
    """Shrinks a reward whose `length` is past `free_length`. `halving_length` more halves it. A negative reward is left as it is. `reward` has one reward a rollout, and NaN or None where it is missing."""

def overlong_penalty(reward: Any, length: Any, *, limit: float, buffer: float, factor: float = 1.0) -> calibrant.Result:
    """DAPO's penalty on `length`: up to `factor`, over the `buffer` tokens before the `limit`. `reward` has one reward a rollout, and NaN or None where it is missing."""

def log_odds_line(judge: Any, slope: float, intercept: float, margin: float = 0.0001) -> calibrant.Result:
    """A line with this `slope` and `intercept` on the log-odds that a `judge` gives. A probability is first kept `margin` away from 0 and 1. `fit.OnlineRecalibration` fits a line."""

def monotone(reward: Any, curve: calibrant.fit.MonotoneCurve) -> calibrant.Result:
    """The `curve` of `fit.isotonic`, computed on the rewards' device. `reward` has one reward a rollout, and NaN or None where it is missing."""

def midpoint(lower: Any, upper: Any, *, label: Any = None, lowest: float = 0.0, highest: float = 1.0) -> calibrant.Result:
    """Each interval's midpoint. `lower` and `upper` bound each reward, on the range from `lowest` to `highest`. `label` is a rollout's true reward, and NaN where it has none."""

def lower_bound(lower: Any, upper: Any, *, label: Any = None, lowest: float = 0.0, highest: float = 1.0) -> calibrant.Result:
    """Each interval's lower bound. `lower` and `upper` bound each reward, on the range from `lowest` to `highest`. `label` is a rollout's true reward, and NaN where it has none."""

def upper_bound(lower: Any, upper: Any, *, label: Any = None, lowest: float = 0.0, highest: float = 1.0) -> calibrant.Result:
    """Each interval's upper bound. `lower` and `upper` bound each reward, on the range from `lowest` to `highest`. `label` is a rollout's true reward, and NaN where it has none."""

def token_mean(token_rewards: Any, *, mask: Any = None, offsets: Any = None, masked_is_padding: bool = False) -> calibrant.Result:
    """The mean of a row's token rewards. `token_rewards` has one reward a token. Token arrays are [rollouts, tokens], or flat with `offsets`. A token counts unless its `mask` is 0. With `masked_is_padding`, a reward or a flag under the mask is no error."""

def token_sum(token_rewards: Any, *, mask: Any = None, offsets: Any = None, masked_is_padding: bool = False) -> calibrant.Result:
    """The sum of a row's token rewards, which is missing if any is. `token_rewards` has one reward a token. Token arrays are [rollouts, tokens], or flat with `offsets`. A token counts unless its `mask` is 0. With `masked_is_padding`, a reward or a flag under the mask is no error."""

def turn_mean(turn_rewards: Any, *, turn_mask: Any = None, turn_offsets: Any = None, masked_is_padding: bool = False) -> calibrant.Result:
    """The mean of a row's turn rewards. `turn_rewards` has one reward a turn. `turn_mask` and `turn_offsets` lay out turns as `mask` and `offsets` do tokens. Lists of turns may differ in length, and a result by turn is then such a list too. With `masked_is_padding`, a reward or a flag under the mask is no error."""

def turn_sum(turn_rewards: Any, *, turn_mask: Any = None, turn_offsets: Any = None, masked_is_padding: bool = False) -> calibrant.Result:
    """The sum of a row's turn rewards, which is missing if any is. `turn_rewards` has one reward a turn. `turn_mask` and `turn_offsets` lay out turns as `mask` and `offsets` do tokens. Lists of turns may differ in length, and a result by turn is then such a list too. With `masked_is_padding`, a reward or a flag under the mask is no error."""

def potential_shaping(token_rewards: Any, potential: Any, next_potential: Any, terminated: Any, *, mask: Any = None, offsets: Any = None, gamma: float = 0.99, masked_is_padding: bool = False) -> calibrant.Result:
    """Adds `gamma` (1 - `terminated`) `next_potential` - `potential`. The best policy stays. `token_rewards` has one reward a token. Token arrays are [rollouts, tokens], or flat with `offsets`. A token counts unless its `mask` is 0. With `masked_is_padding`, a reward or a flag under the mask is no error."""

def verifier_veto(token_rewards: Any, reward: Any, *, mask: Any = None, offsets: Any = None, passing_reward: float | None = None, masked_is_padding: bool = False) -> calibrant.Result:
    """Raises negative token rewards to 0 where the `reward` reaches `passing_reward`. Ours. That setting is needed unless all rewards are 0 or 1. `token_rewards` has one reward a token. `reward` has one reward a rollout, and NaN or None where it is missing. Token arrays are [rollouts, tokens], or flat with `offsets`. A token counts unless its `mask` is 0. With `masked_is_padding`, a reward or a flag under the mask is no error."""
