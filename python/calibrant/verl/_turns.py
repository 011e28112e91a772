"""Credit for each turn of an agent loop. A turn is a run of tokens that the policy wrote."""

from itertools import accumulate
from math import nan
from typing import Any

import numpy as np

from .. import advantage
from .._engine.arrays import in_numpy
from .._engine.result import Result
from ._fields import Batch


def _of_episode(name: str, lists: list[Any], counts: list[int]) -> list[float]:
    """Each of an episode's rows lists its own turns, or else the last lists them all.

    The second is what verl makes of a reward function's list, which it copies to every row.
    """
    lists = [None if each is None else in_numpy(name, each, "float64").ravel() for each in lists]
    if lists[-1] is not None and len(lists[-1]) == sum(counts):
        return list(lists[-1])
    values: list[float] = []
    for listed, count in zip(lists, counts, strict=True):
        if listed is not None and count and len(listed) != count:
            raise ValueError(
                f"{name} has {len(listed)} values for a response of {count} turns; expected one "
                "for each run of tokens that the policy wrote"
            )
        values.extend([nan] * count if listed is None else listed[:count])
    return values


def turns(batch: Batch, **settings: Any) -> Result:
    names = [name for name in ("turn_rewards", "progress", "safe") if batch.get(name) is not None]
    if ("turn_rewards" in names) == ("progress" in names):
        raise ValueError("calibrant_turns needs either the field 'turn_rewards' or 'progress'")
    # Rollout correction may since have masked some tokens, which would cut their turns in two.
    written = batch.mask if batch.get("written") is None else batch.tokens("written") > 0
    bounds = advantage.turn_bounds(written)
    counts = list(map(len, bounds["turn_begin"]))
    episodes = batch.episodes()

    def joined(name: str) -> list[list[float]]:
        lists = batch[name]
        return [
            _of_episode(name, [lists[row] for row in rows], [counts[row] for row in rows])
            for rows in episodes
        ]

    last = [rows[-1] for rows in episodes]
    estimate: Any = advantage.turns if "progress" in names else advantage.turn_returns
    result: Result = estimate(
        reward=batch.reward[last].cpu().numpy(),
        groups=np.asarray(batch.grouping["groups"])[last],
        **{name: joined(name) for name in names},
        **settings,
    )
    by_row: list[Any] = [None] * len(counts)
    for rows, values in zip(episodes, result.advantages, strict=True):
        for row, end in zip(rows, accumulate(counts[row] for row in rows), strict=True):
            by_row[row] = values[end - counts[row] : end].tolist()
    result.advantages = advantage.onto_tokens(by_row, written, **bounds).advantages * batch.mask
    return result
