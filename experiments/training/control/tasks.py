"""The two environments, and what counts as ground gained in each."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]

ENVIRONMENTS, STEPS = 16, 128
EPOCHS, MINIBATCHES = 8, 4
GAMMA, LAMBDA = 0.99, 0.95
LARGEST_GRADIENT = 0.5


@dataclass(frozen=True)
class Task:
    name: str
    #: Metres gained by a step, from the observations before and after it.
    gain: Callable[[Numbers, Numbers], Numbers]
    window: int
    #: The gain a step that the judge calls full progress.
    full_speed: float
    #: How many episodes measure a trained policy.
    episodes: int
    #: How many buffers a run learns from.
    updates: int

    @property
    def id(self) -> str:
        return f"{self.name.title()}-v5"


def _forwards(before: Numbers, after: Numbers) -> Numbers:
    seconds, velocity = 0.008, 5
    return seconds * (before[..., velocity] + after[..., velocity]) / 2


def _towards_target(before: Numbers, after: Numbers) -> Numbers:
    offset = slice(8, 10)
    return np.linalg.norm(before[..., offset], axis=-1) - np.linalg.norm(
        after[..., offset], axis=-1
    )


HOPPER = Task("hopper", _forwards, window=32, full_speed=0.024, episodes=5, updates=128)
REACHER = Task("reacher", _towards_target, window=8, full_speed=0.024, episodes=50, updates=32)
