"""The audit of a judge, and the watch for gaming."""

import math
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._arrays import Array, Groups, in_numpy, numbered
from ._ranks import gathered, joined_ranks, jointly
from ._state import Stateful


class Estimate(NamedTuple):
    """With its 95% interval. All three are NaN where the data cannot tell."""

    estimate: float
    lower: float
    upper: float

    @property
    def known(self) -> bool:
        return not math.isnan(self.estimate)


@dataclass(frozen=True)
class Gaming:
    """Whether the mean of score - label has risen over a run."""

    #: The step at which the alarm was raised, or NaN.
    alarm_step: float
    #: The step at which the rise began, as it looked at the alarm.
    since: Estimate
    #: From the step `rise_from` on: `since` or, with no alarm, the middle of the labels.
    rise: Estimate
    rise_from: float

    @property
    def alarm(self) -> bool:
        return not math.isnan(self.alarm_step)


@dataclass(frozen=True)
class Part:
    """The rollouts whose scores, or steps, lie from `start` to `end`."""

    start: float
    end: float
    share: float
    judge_mean: float
    true_reward: Estimate


@dataclass(frozen=True)
class Audit:
    """What `audit` found. docs/audit.md explains each field."""

    rollouts: int
    groups: int
    labels: int
    labelled_groups: int
    unjudged: int
    enough_labels: bool
    same_scale: bool
    true_reward: Estimate
    labels_alone: Estimate
    judge_mean: Estimate
    judge_error: Estimate
    label_skew: Estimate
    group_auroc: Estimate
    auroc: Estimate
    ece: Estimate
    brier: Estimate
    bins: list[Part]
    length_slope: Estimate
    length_spread: float
    length_slope_at_equal_label: Estimate
    gaming: Gaming
    rise_at_equal_label: Estimate
    spans: list[Part]
    worth_in_labels: Estimate
    labels_needed: Estimate


def _adopted(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_adopted, value))
    if isinstance(value, _native.Estimate):
        return Estimate(value.estimate, value.lower, value.upper)
    for kind in (Audit, Gaming, Part):
        if type(value).__name__ == kind.__name__:
            return kind(*(_adopted(getattr(value, each.name)) for each in fields(kind)))
    return value


def flat(name: str, values: Array, dtype: str = "float64") -> Any:
    array = in_numpy(name, values, dtype)
    if array.ndim != 1:
        raise ValueError(f"{name} has shape {list(array.shape)}; expected one value a rollout")
    return array


def _judged(groups: Groups, **columns: Array) -> Any:
    """The arrays of all ranks, as the extension takes them."""
    for name, needed in {
        "groups": groups,
        "judge": columns["judge"],
        "label": columns["label"],
    }.items():
        if needed is None:
            raise TypeError(f"{name} is needed, but is None")
    own = [flat(name, [] if values is None else values) for name, values in columns.items()]
    judge, *others = (np.concatenate(parts) for parts in zip(*gathered(own), strict=True))
    if isinstance(groups, int | np.integer):
        if groups < 1 or len(judge) % groups:
            raise ValueError(f"{len(judge)} rollouts do not make groups of {groups}")
        return np.arange(len(judge)) // groups, judge, *others
    ids = flat("groups", numbered(groups, everywhere=joined_ranks.get() is not None), "int64")
    return np.concatenate(gathered(ids)), judge, *others


@jointly
def audit(
    judge: Array,
    label: Array,
    groups: Groups,
    *,
    step: Array = None,
    length: Array = None,
    chance: Array = None,
    precision: float = 0.02,
    same_scale: bool | None = None,
) -> Audit:
    """Audits any source's scores against labels, which are NaN but on a random part.

    `chance` is each rollout's chance of being labelled, if they differ. `precision` is the
    half-width of `true_reward` that `labels_needed` aims at, as a share of the labels' range.
    """
    given = _judged(groups, judge=judge, label=label, step=step, length=length, chance=chance)
    return _adopted(_native.audit(given, precision, same_scale))


@jointly
def ranking_lead(
    judge: Array,
    other: Array,
    label: Array,
    groups: Groups,
    *,
    step: Array = None,
    chance: Array = None,
) -> Estimate:
    """By how much one judge's `group_auroc` lies above another's, on the same rollouts."""
    one, two = (
        _judged(groups, judge=scores, label=label, step=step, length=None, chance=chance)
        for scores in (judge, other)
    )
    return _adopted(_native.ranking_lead(one, two))


class GamingWatch(Stateful):
    """Watches a run for a judge that overrates more than it did. Ask it after every step."""

    _kind = _native.GamingWatch

    def __init__(self) -> None:
        self._native = self._kind()

    @jointly
    def record(
        self,
        judge: Array,
        label: Array,
        groups: Groups,
        *,
        step: Array = None,
        chance: Array = None,
    ) -> Gaming:
        """Takes a step's scores, on the labels' scale. By default steps count from 0."""
        if step is not None and np.ndim(step) == 0:
            step = np.full(len(judge), step)
        given = _judged(groups, judge=judge, label=label, step=step, length=None, chance=chance)
        self._native = self._native.recorded(given)
        return self.report

    @property
    def report(self) -> Gaming:
        return _adopted(self._native.report())
