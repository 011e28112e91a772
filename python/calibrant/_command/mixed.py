"""--mix: a saved mix of the lines' fields, in the place of their reward."""

from pathlib import Path
from typing import Any

import numpy as np

from .. import DataError, fit
from .rollouts import Rollouts


def saved_mix(path: str) -> fit.Mix:
    try:
        mix = fit.Mix.from_state_dict({"state": Path(path).read_bytes()})
    except OSError as fault:
        raise ValueError(f"cannot read {path}: {fault.strerror}") from None
    except ValueError as fault:
        raise ValueError(f"--mix {path}: {fault}") from None
    for name in ("group", "step", "episode", "label"):
        if name in mix.names:
            raise ValueError(
                f"--mix {path}: the field {name} has a meaning of its own here, so it cannot be a "
                "signal; fit the mix with another name for it"
            )
    return mix


def mixed_rewards(mix: fit.Mix, rollouts: Rollouts, groups: Any, episodes: Any = None) -> Any:
    """An episode is scored by its last line. A line's `label`, if it is read, overrules the mix."""
    keys = np.arange(len(groups)) if episodes is None else np.column_stack([groups, episodes])
    _, from_the_end, episode = np.unique(keys[::-1], True, True, axis=0)
    last = len(groups) - 1 - from_the_end
    lines = rollouts.select(last)
    try:
        rewards = mix.predictions({name: lines.rewards(name) for name in mix.names}, groups[last])
    except DataError as fault:
        raise lines.refusal(fault.row or 0, mix.names[fault.position or 0], fault.cause) from None
    if "label" in lines.columns:
        labels = lines.numbers("label")
        rewards = np.where(np.isnan(labels), rewards, labels)
    return rewards[episode.ravel()[::-1]]
