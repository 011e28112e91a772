"""A saved mix of a batch's fields, in the place of verl's score."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from .. import fit
from .._engine.arrays import in_numpy
from .._engine.result import Result
from ._fields import Batch

_saved = functools.cache(fit.Mix.load)


def fields_of_mix(settings: Mapping[str, Any]) -> list[str]:
    names = _saved(settings["mix"]).names if settings.get("mix") else ()
    return [*names, *filter(None, [settings.get("label")])]


def _mixed(batch: Batch, mix: fit.Mix, label: str | None) -> torch.Tensor:
    last, episode = batch.last_rows()

    def field(name: str) -> Any:
        own = name in ("reward", "score") and batch.get(name) is None
        return in_numpy(name, batch.reward if own else batch[name], "float64")[last]

    groups = np.asarray(batch.grouping["groups"])[last]
    rewards = mix.predictions({name: field(name) for name in mix.names}, groups)
    if label:
        rewards = np.where(np.isnan(field(label)), rewards, field(label))
    return torch.as_tensor(rewards[episode]).to(batch.reward)


def taking_a_mix(estimate: Callable[..., Result]) -> Callable[..., Result]:
    """Gives an estimator the settings `mix`, a file, and `label`, a field that overrules it."""

    def mixing(
        batch: Batch, mix: str | None = None, label: str | None = None, **more: Any
    ) -> Result:
        if mix:
            batch.reward = _mixed(batch, _saved(mix), label)
        elif label:
            raise ValueError("algorithm.calibrant.label needs algorithm.calibrant.mix")
        return estimate(batch, **more)

    return mixing
