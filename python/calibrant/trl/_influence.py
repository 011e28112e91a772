"""What can be said of reward functions with no labels. These statistics are our own.

Rewards are [groups, rollouts, functions], with NaN for None. Advantages are [groups, rollouts].
"""

import math
from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np

from .._audit import UNKNOWN, Estimate

#: An advantage below this share of the batch's largest counts as 0.
_NEGLIGIBLE = 1e-3
#: Drift is unknown until the start and the end of the run each have this many groups.
_LEAST_GROUPS = 10


def _ratio(above: Any, below: Any, otherwise: float = math.nan) -> Any:
    return np.where(below != 0, above / np.where(below != 0, below, 1), otherwise)


def group_means(rewards: Any) -> Any:
    return _ratio(np.nansum(rewards, 1), (~np.isnan(rewards)).sum(1))


def _centred(rewards: Any) -> Any:
    """It is exactly 0 in a group whose rewards are equal, and where one is missing."""
    above_least = rewards - np.fmin.reduce(rewards, 1, keepdims=True)
    return np.nan_to_num(above_least - group_means(above_least)[:, None])


def _failures(rewards: Any) -> tuple[Any, Any]:
    """Each function's share of None: for part of a group, and for a whole group."""
    missing = np.isnan(rewards)
    whole = missing.all(1, keepdims=True)
    return (missing & ~whole).mean((0, 1)), whole.mean((0, 1))


def _terms(rewards: Any, weights: Any, counted: Any, *, standardized: bool) -> Any:
    """What each function adds to a rollout's distance from its group's mean, in the trainer."""
    rewards = np.where(counted[..., None], rewards, np.nan)
    if standardized:
        centred = _centred(rewards)
        variance = _ratio((centred**2).sum(1), (~np.isnan(rewards)).sum(1) - 1, 0)
        rewards = centred / (np.sqrt(variance)[:, None] + 1e-4)
    return _centred(np.where(counted[..., None], np.nan_to_num(rewards) * weights, np.nan))


def _shares(terms: Any, advantages: Any) -> Any:
    """Each term's covariance with the advantages, over their variance.

    The terms are first scaled as their group's advantages were. So the shares add up to 1, less
    any part of the advantages that the rewards do not explain, such as a teacher's.
    """
    total = terms.sum(2)
    scale = _ratio((total * advantages).sum(1), (total**2).sum(1), 0)
    covariance = np.einsum("g,grf,gr->f", scale, terms, advantages)
    return _ratio(covariance, (advantages**2).sum())


def _disagreements(rewards: Any, weights: Any) -> Any:
    """Of the pairs in a group that a function and the others' sum both order, the share reversed.

    A rollout for which any of those has failed is left out.
    """
    shares = []
    for own, weight in enumerate(weights):
        others = (np.arange(len(weights)) != own) & (weights != 0)
        scores, rest = rewards[..., own] * (-1 if weight < 0 else 1), rewards[..., others]
        applies = ~np.isnan(rest).all(1, keepdims=True)
        rest = (np.where(applies, rest, 0) * weights[others]).sum(2)
        ours, theirs = (each[:, :, None] - each[:, None] for each in (scores, rest))
        # Sums that are equal may differ by the rounding of float32.
        theirs = theirs * (np.abs(theirs) > 1e-6 * np.abs(rest)[:, None])
        shares.append(_ratio((ours * theirs < 0).sum(), (np.abs(ours * theirs) > 0).sum()))
    return np.array(shares)


def _signs(advantages: Any) -> Any:
    sizes = np.nan_to_num(np.abs(advantages))
    return np.where(sizes > _NEGLIGIBLE * sizes.max(initial=0), np.sign(advantages), 0)


def changes(whose: str, advantages: Any, others: Any) -> dict[str, float]:
    """The shares of the rollouts whose advantages the others would turn round, and make 0."""
    before, after = _signs(advantages), _signs(others)
    return {
        f"{whose}/turned": np.mean(before * after < 0),
        f"{whose}/zeroed": np.mean((before != 0) & (after == 0)),
    }


def findings(
    scores: Mapping[str, Any],
    weights: Any,
    columns: Mapping[str, Any],
    group_size: int,
    *,
    adds_up: bool,
    standardized: bool,
) -> tuple[dict[str, float], list[str]]:
    """Of one generation, by their names in the log. Also each rollout's outvoted functions."""
    advantages = columns["advantage"].reshape(-1, group_size)
    tried = columns.get("tried", math.nan)
    found = {} if np.isnan(tried).all() else changes("candidate", advantages.ravel(), tried)
    if not scores:
        return found, [""] * advantages.size
    rewards = np.stack(list(scores.values()), 1).reshape(*advantages.shape, -1)
    each: dict[str, Any] = dict(zip(("failed", "skipped"), _failures(rewards), strict=True))
    each["disagrees"] = _disagreements(rewards, weights)
    if adds_up:
        counted = ~np.isnan(columns["trained"]).reshape(advantages.shape)
        terms = _terms(rewards, weights, counted, standardized=standardized)
        each["advantage_share"] = np.where(weights == 0, np.nan, _shares(terms, advantages))
    for field, values in each.items():
        found |= {f"{name}/{field}": value for name, value in zip(scores, values, strict=True)}
    votes = _centred(rewards) * np.where(weights < 0, -1, 1)
    against = [
        _signs(own).ravel() * _signs(advantages).ravel() < 0 for own in np.moveaxis(votes, 2, 0)
    ]
    return found, [" ".join(compress(scores, row)) for row in zip(*against, strict=True)]


def drift(first: Any, latest: Any) -> Estimate:
    """The rise from the first groups' means to the latest ones', with Welch's 95% interval."""
    first, latest = (each[~np.isnan(each)] for each in (first, latest))
    if (least := min(len(first), len(latest))) < _LEAST_GROUPS:
        return UNKNOWN
    rise = float(latest.mean() - first.mean())
    error = math.sqrt(sum(each.var(ddof=1) / len(each) for each in (first, latest)))
    # At least Student's quantile, for the fewest degrees of freedom that Welch's rule can give.
    width = (1.96 + 2.8 / (least - 1)) * error
    return Estimate(rise, rise - width, rise + width)
