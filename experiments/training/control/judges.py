"""A simulated judge of windows, and the cheap scorer that is distilled from it."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from calibrant import fit, judge, reward

from .episodes import Buffer
from .tasks import ENVIRONMENTS, Numbers, Task

#: What the judge calls progress: ground gained, from 0 to 1, or the change either way, from -1.
Question = Literal["gained", "signed"]

_LEAST_NOISE, _MOST_NOISE = 0.05, 0.15
_HEALTH_OF_A_FALL = 0.1
_ASKED_SHARE = 0.1


class Windows:
    """A buffer's windows, one environment's after another's."""

    def __init__(self, buffer: Buffer, length: int) -> None:
        self.shape = buffer.rewards.T.shape
        self.cut = judge.cut_windows((buffer.terminated | buffer.truncated).T, length)
        self.environment = np.repeat(np.arange(ENVIRONMENTS), np.diff(self.cut.turn_offsets))
        self.steps = self.cut.turn_end - self.cut.turn_begin

    def first(self, column: Numbers) -> Numbers:
        return column[self.cut.turn_begin, self.environment]

    def last(self, column: NDArray[Any]) -> NDArray[Any]:
        return column[self.cut.turn_end - 1, self.environment]

    def mean(self, column: Numbers) -> Numbers:
        starts = self.environment * len(column) + self.cut.turn_begin
        sums = np.add.reduceat(np.concatenate(column.swapaxes(0, 1)), starts)
        return (sums.T / self.steps).T

    def rewards(self, progress: Numbers, healthy: Numbers) -> Numbers:
        """As [steps, environments]. A loss counts in full, or falling would excuse it."""
        layout = {"mask": np.ones(self.shape, bool), **self.cut._asdict()}
        gains = reward.window_progress(progress.clip(0, 1), healthy, **layout)
        losses = reward.window_progress((-progress).clip(0, 1), np.ones_like(healthy), **layout)
        return (gains.token_rewards - losses.token_rewards).T


class Judge:
    """It sees the ground gained and any fall, with normal noise whose size it knows."""

    def __init__(self, question: Question, task: Task, seed: int) -> None:
        self.task, self.dice = task, np.random.default_rng(seed)
        self.lowest = -1 if question == "signed" else 0

    def __call__(self, buffer: Buffer) -> Numbers:
        windows = Windows(buffer, self.task.window)
        progress, healthy, _ = self.verdicts(buffer, windows)
        return windows.rewards(progress, healthy)

    def verdicts(self, buffer: Buffer, windows: Windows) -> tuple[Numbers, Numbers, Numbers]:
        """Each window's progress, P(healthy) and confidence."""
        speed = windows.mean(self.task.gain(buffer.before, buffer.after))
        noise = self.dice.uniform(_LEAST_NOISE, _MOST_NOISE, len(speed))
        progress = self.dice.normal((speed / self.task.full_speed).clip(self.lowest, 1), noise)
        fell = windows.last(buffer.terminated)
        healthy = self.dice.normal(np.where(fell, _HEALTH_OF_A_FALL, 1), noise)
        return progress.clip(self.lowest, 1), healthy.clip(0, 1), (_LEAST_NOISE / noise) ** 2


class Distilled(Judge):
    """Hears the judge on a tenth of the windows. Scorers fitted to those verdicts pay them all."""

    def __init__(self, question: Question, task: Task, seed: int) -> None:
        super().__init__(question, task, seed)
        self.heard: list[list[Numbers]] = []

    def __call__(self, buffer: Buffer) -> Numbers:
        windows = Windows(buffer, self.task.window)
        first, last = windows.first(buffer.before), windows.last(buffer.after)
        # Sizes stand beside the signed values, since a distance is not linear in an offset.
        change = (abs(last) - abs(first)) / windows.steps[:, None]
        states = np.hstack([windows.mean(buffer.after), abs(last), change])
        asked = self.dice.permutation(len(states))[: round(_ASKED_SHARE * len(states))]
        self.heard.append([column[asked] for column in (states, *self.verdicts(buffer, windows))])
        known, progress, healthy, confidence = map(np.concatenate, zip(*self.heard, strict=True))

        def scored(verdicts: Numbers, lowest: float) -> Numbers:
            scorer = fit.distil(known, (verdicts - lowest) / (1 - lowest), confidence)
            return lowest + (1 - lowest) * reward.scorer(states, scorer).reward

        return windows.rewards(scored(progress, self.lowest), scored(healthy, 0))


class Charged(Judge):
    """Subtracts the squared torques, as Reacher's true reward does. That needs no judge."""

    def __call__(self, buffer: Buffer) -> Numbers:
        return super().__call__(buffer) - buffer.actions.clamp(-1, 1).square().sum(-1).numpy()
