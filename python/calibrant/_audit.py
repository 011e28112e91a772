"""The audit of a judge, and the watch for gaming."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

import numpy as np

from . import _native
from ._engine.arrays import Array, Groups, in_numpy, numbered
from ._engine.errors import require
from ._engine.ranks import gathered, joined_ranks, jointly
from ._engine.settings import with_settings
from ._engine.state import Stateful


class Estimate(NamedTuple):
    """An estimate with its 95% interval. All three numbers are NaN where the data cannot tell."""

    #: The best guess.
    value: float
    #: The interval's lower end.
    lower: float
    #: The interval's upper end.
    upper: float

    @property
    def known(self) -> bool:
        """Whether the data could tell."""
        return not math.isnan(self.value)


UNKNOWN = Estimate(math.nan, math.nan, math.nan)


@dataclass(frozen=True)
class GamingReport:
    """Whether a judge has changed over a run. Each rise is from before `rise_from` to after."""

    #: The step at which the alarm was raised, or NaN.
    alarm_step: float
    #: The step at which the change began.
    since: Estimate
    #: The rise of the score at equal label. A calibrated judge has one if the policy improves.
    rise: Estimate
    #: The step at which the change is clearest or, with no alarm, the middle of the labels.
    rise_from: float
    #: The clearest change that no better or worse policy explains. Worse rollouts close in on
    #: better ones (gamed), scores rise (lenient) or fall (harsh), or they tell less (noisy).
    change: Literal["none", "gamed", "lenient", "harsh", "noisy"] = "none"
    #: The rise of the worse rollouts' scores. For labels of 0 and 1, they are the wrong ones.
    worse_rise: Estimate = UNKNOWN
    #: That of the better rollouts' scores.
    better_rise: Estimate = UNKNOWN
    #: That of the mean label: what the policy has truly gained.
    reward_rise: Estimate = UNKNOWN

    @property
    def alarm(self) -> bool:
        """Whether the judge has changed in any way."""
        return not math.isnan(self.alarm_step)

    @property
    def gamed(self) -> bool:
        """Whether that change is gaming."""
        return self.change == "gamed"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.alarm and self.change == "none":  # release 0.2 told only that scores had risen
            vars(self)["change"] = "lenient"


@dataclass(frozen=True)
class AuditPart:
    """The rollouts whose scores, or steps, lie from `start` to `end`."""

    start: float
    end: float
    #: Their share of the rollouts.
    share: float
    #: Their mean score.
    judge_mean: float
    #: Their true mean reward.
    true_reward: Estimate
    #: For a span of steps, the mean score of the rollouts whose label is at most the run's mean.
    worse_score: Estimate = UNKNOWN
    #: That of the others.
    better_score: Estimate = UNKNOWN


@dataclass(frozen=True)
class AuditReport:
    """What `audit` found. docs/reference/audit-report.md gives the statistics."""

    #: How many rollouts there are.
    rollouts: int
    #: How many groups.
    groups: int
    #: How many labels.
    labels: int
    #: How many groups have a label.
    labelled_groups: int
    #: How many rollouts have no score.
    unjudged: int
    #: Whether 30 labels in 10 groups have a score, and look like a fair sample. If not, every
    #: estimate is unknown, but for the `label_skew` of an unfair one.
    enough_labels: bool
    #: Whether a score means what a label does.
    same_scale: bool
    #: The true mean reward, from the labels with the judge's help.
    true_reward: Estimate
    #: The same, with no help from the judge.
    labels_alone: Estimate
    #: The mean score.
    judge_mean: Estimate
    #: The judge's mean minus the true one.
    judge_error: Estimate
    #: The labelled rollouts' mean score minus that of all.
    label_skew: Estimate
    #: Of the pairs in a group that have different labels, the share that the judge orders rightly.
    group_auroc: Estimate
    #: The same, over pairs from any groups.
    auroc: Estimate
    #: The expected calibration error, for scores and labels from 0 to 1.
    ece: Estimate
    #: The Brier score, for the same.
    brier: Estimate
    #: Bins of scores, each with `start`, `end`, `share`, `judge_mean` and `true_reward`.
    bins: list[AuditPart]
    #: The slope of score - label on length, within groups.
    length_slope: Estimate
    #: The std of length, within groups.
    length_spread: float
    #: The slope between rollouts that are both right or both wrong.
    length_slope_at_equal_label: Estimate
    #: Whether the judge is gamed or has changed, as in `GamingWatch.report`.
    gaming: GamingReport
    #: The same as `gaming.worse_rise`.
    rise_at_equal_label: Estimate
    #: The run in at most 40 spans of steps, each like a bin.
    spans: list[AuditPart]
    #: How many further labels would tell these rollouts' mean as well as the judge does.
    worth_in_labels: Estimate
    #: How many more, on new prompts, would narrow `true_reward` to the wanted precision.
    labels_needed: Estimate
    #: The share of wrong rollouts that pass, where scores and labels each have two values.
    false_passes: Estimate = UNKNOWN
    #: The share of right ones that fail, for the same.
    false_failures: Estimate = UNKNOWN
    #: Whether the ranges of scores and labels differ, and `same_scale` was not given.
    scale_unclear: bool = False
    #: Why an estimate is unknown, as a sentence under its name, or under "labels" for all of them.
    reasons: dict[str, str] = field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"reasons": {}} | state)  # a report of release 0.2 has none


def adopted(value: Any) -> Any:
    """The extension's findings in Python's own types."""
    if isinstance(value, list):
        return list(map(adopted, value))
    if isinstance(value, _native.Estimate):
        return Estimate(value.estimate, value.lower, value.upper)
    for native, kind in (
        (_native.Audit, AuditReport),
        (_native.Gaming, GamingReport),
        (_native.Part, AuditPart),
    ):
        if isinstance(value, native):
            return kind(*(adopted(getattr(value, each.name)) for each in fields(kind)))
    return value


def flat(name: str, values: Array, dtype: str = "float64") -> Any:
    array = in_numpy(name, values, dtype)
    if array.ndim != 1:
        raise ValueError(f"{name} has shape {list(array.shape)}; expected one value a rollout")
    return array


def group_ids(groups: Groups, rollouts: int) -> Any:
    """Those of all ranks, which have so many rollouts together."""
    if isinstance(groups, int | np.integer):
        if groups < 1 or rollouts % groups:
            raise ValueError(f"{rollouts} rollouts do not make groups of {groups}")
        return np.arange(rollouts) // groups
    ids = flat("groups", numbered(groups, everywhere=joined_ranks.get() is not None), "int64")
    return np.concatenate(gathered(ids))


def _judged(groups: Groups, **columns: Array) -> Any:
    """The arrays of all ranks, as the extension takes them."""
    require(groups=groups, judge=columns["judge"], label=columns["label"])
    own = [flat(name, [] if values is None else values) for name, values in columns.items()]
    judge, *others = (np.concatenate(parts) for parts in zip(*gathered(own), strict=True))
    return group_ids(groups, len(judge)), judge, *others


@jointly
@with_settings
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
) -> AuditReport:
    """Audits any source's scores against labels, which are NaN but on a random part.

    `chance` is each rollout's chance of being labelled, if they differ. `precision` is the
    half-width of `true_reward` that `labels_needed` aims at, as a share of the labels' range.
    """
    given = _judged(groups, judge=judge, label=label, step=step, length=length, chance=chance)
    return adopted(_native.audit(given, precision, same_scale))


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
    """By how much one judge's `group_auroc` lies above another's, where both have a score."""
    one, two = (
        _judged(groups, judge=scores, label=label, step=step, length=None, chance=chance)
        for scores in (judge, other)
    )
    return adopted(_native.ranking_lead(one, two))


class GamingWatch(Stateful):
    """Watches a run for a judge that is gamed or has changed. Ask it after every step."""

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
    ) -> GamingReport:
        """Takes a step's scores, on any scale, and any labels. By default steps count from 0."""
        if step is not None and np.ndim(step) == 0:
            step = np.full(len(judge), step)
        given = _judged(groups, judge=judge, label=label, step=step, length=None, chance=chance)
        self._native = self._native.recorded(given)
        return self.report

    @property
    def report(self) -> GamingReport:
        """What it has found so far."""
        return adopted(self._native.report())
