"""The reward functions: their names, and their sum by the rule for one that fails."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
from torch import Tensor

from ..servers import Judge

#: TRL needs a reward function. This one's name is in no log.
STAND_IN = "calibrant_has_no_reward_function"


def stand_in(completions: list[Any], **_: Any) -> list[float]:
    return [0.0] * len(completions)


stand_in.__name__ = STAND_IN


@dataclass
class PairsInGroups:
    """TRL tells a judge of pairs no groups, and shows it only this rank's part of them."""

    judge: Judge
    trainer: Any

    def __call__(self, /, prompts: Sequence[Any], **given: Any) -> list[float | None]:
        rows = self.trainer.accelerator.process_index * len(prompts) + torch.arange(len(prompts))
        with self.trainer._across():
            return self.judge._in_groups(rows // self.trainer._group_size(), prompts, **given)


def knowing_groups(function: Any, trainer: Any) -> Any:
    compares = isinstance(function, Judge) and function._pairs
    return PairsInGroups(function, trainer) if compares else function


def weighted_sum(
    parts: Tensor, weights: Tensor, groups: Tensor, if_none_applies: float = torch.nan
) -> Tensor:
    """Of [rollouts, functions], with NaN for None. `groups` are each rollout's, from 0.

    A function that gives None for a whole group does not apply to it. One that gives None for part
    of a group has failed there, and those rollouts' sums are missing. By default, so is a sum
    of nothing.
    """
    parts, weights = parts[:, weights != 0], weights[weights != 0]
    answers = torch.zeros_like(parts).index_add_(0, groups, (~parts.isnan()).to(parts))
    applies = answers[groups] > 0
    return (parts.where(applies, 0) * weights).sum(1).where(applies.any(1), if_none_applies)


def distinct(names: Sequence[str], looked_up: Collection[str]) -> list[str]:
    """The reward functions' names, numbered where TRL would log two as one."""
    for name in looked_up:
        if names.count(name) > 1:
            raise ValueError(
                f"{names.count(name)} reward functions are named {name}, so it is unclear which is "
                "meant; give each its own name"
            )
    chosen: list[str] = []
    for name in names:
        numbered = (f"{name}_{number}" for number in count(2))
        free = (each for each in numbered if each not in (*names, *chosen))
        chosen.append(next(free) if name in chosen else name)
    return chosen
