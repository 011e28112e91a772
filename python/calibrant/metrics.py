"""Metrics of a judge. A rollout that lacks a number is left out, and a value over none is NaN."""

import operator
from typing import NamedTuple

from ._audit import AuditPart as AuditPart
from ._audit import AuditReport as AuditReport
from ._audit import Estimate as Estimate
from ._audit import GamingReport as GamingReport
from ._audit import GamingWatch as GamingWatch
from ._audit import audit as audit
from ._audit import ranking_lead as ranking_lead
from ._engine.arrays import Array, Groups
from ._engine.call import run
from ._engine.columns import Columns
from ._engine.errors import require
from ._engine.ranks import jointly


class Calibration(NamedTuple):
    """The Brier score `brier`, and the expected calibration error `ece`.

    `bins` is [bins, 3]: each bin's count, mean prediction and mean label.
    """

    brier: float
    ece: float
    bins: Array


class Coverage(NamedTuple):
    """`coverage` is the share of labels within their intervals, and `interval_width` a mean."""

    coverage: float
    interval_width: float


def _measure(method: str, **columns: Array) -> dict[str, float]:
    require(**columns)
    batch = Columns(columns)
    settings = batch.grouping() if "groups" in columns else {}
    return run(batch.place, method, batch.columns, {}, settings).diagnostics


@jointly
def calibration(prediction: Array, label: Array, *, bins: int = 10) -> Calibration:
    """The Brier score, and the expected calibration error over equal bins weighted by count."""
    require(prediction=prediction, label=label)
    batch = Columns({"prediction": prediction, "label": label})
    table = batch.place.empty((min(max(operator.index(bins), 0), 1001), 3), "float64")
    stats = run(batch.place, "calibration", batch.columns, {"": table}, {"bins": bins}).diagnostics
    return Calibration(stats["brier"], stats["ece"], table)


@jointly
def auroc(prediction: Array, label: Array, groups: Groups = None) -> float:
    """The chance that a right rollout has a higher prediction than a wrong one. A tie is a half.

    With groups, it is the plain mean over those that have both labels.
    """
    if groups is None:
        return _measure("auroc", prediction=prediction, label=label)["auroc"]
    return _measure("group_auroc", prediction=prediction, label=label, groups=groups)["group_auroc"]


@jointly
def coverage(lower: Array, upper: Array, label: Array) -> Coverage:
    """How often the labels lie within the bounds or on one, and how wide the intervals are."""
    stats = _measure("coverage", lower=lower, upper=upper, label=label)
    return Coverage(stats["coverage"], stats["interval_width"])


@jointly
def effective_sample_size(weight: Array) -> float:
    """The square of the weights' sum, over the sum of their squares."""
    return _measure("effective_sample_size", weight=weight)["effective_sample_size"]
