"""Whether Range-GRPO's intervals for a judge are narrow enough to teach anything."""

from typing import Any, NamedTuple

import numpy as np

from .. import advantage, calibrate, fit, reward
from .judged_file import Judged

#: Pairs are compared among at most so many rollouts, and so many of a group.
_ROLLOUTS, _OF_A_GROUP = 50_000, 64


class Teaching(NamedTuple):
    #: Whether the intervals are the file's, and not conformal ones at 90%.
    given: bool
    #: As a share of the rewards' range.
    width: float
    #: The root mean square of unlabelled groups' advantages, over that of labelled ones.
    size: float


def _label_size(groups: Any, labels: Any, weights: Any) -> float:
    """Of Dr. GRPO's advantages, were all labelled. Each pair counts by its weights."""
    known = ~np.isnan(labels)
    sizes = np.bincount(groups)
    total, first, second = (
        np.bincount(groups[known], weights[known] * labels[known] ** power, len(sizes))
        for power in range(3)
    )
    pairs = (total**2 - np.bincount(groups[known], weights[known] ** 2, len(sizes))) / sizes
    if pairs.sum() <= 1e-9:
        return 0.0
    variance = ((total * second - first**2) / sizes).sum() / pairs.sum()
    return float(np.sqrt(max(variance, 0) * (1 - len(sizes) / len(groups))))


def teaching_of(judged: Judged, judge: str) -> Teaching | None:
    """None if the labels cannot tell."""
    columns, groups = judged.columns, judged.groups
    scores, labels = judged.judges[judge], columns["reward"]
    weights = 1 / np.where(np.isnan(labels), 1, columns.get("chance", 1))
    given = "lower" in columns and "upper" in columns
    values = np.concatenate([labels, *([columns["lower"], columns["upper"]] if given else [])])
    lowest, highest = min(0.0, np.nanmin(values)), max(1.0, np.nanmax(values))
    bounds: dict[str, Any] = {"lowest": lowest, "highest": highest}
    first, second = (~np.isnan(labels + scores) & (groups % 2 == half) for half in (0, 1))
    labelled_size = _label_size(groups, labels, weights)
    if labelled_size < 1e-6 * (highest - lowest) or min(first.sum(), second.sum()) < 30:
        return None

    order = np.argsort(groups, kind="stable")
    place = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    rows = order[(place < _OF_A_GROUP) & (groups[order] % (len(order) // _ROLLOUTS + 1) == 0)]
    if given:
        lower, upper = columns["lower"], columns["upper"]
        reward.judge_interval(lower, upper, **bounds)  # so that an error names the right row
        lower, upper = lower[rows], upper[rows]
    else:
        scorer = fit.isotonic(scores[first], labels[first], weights[first])
        held_out = fit.CalibrationSet(scorer(scores[second]), labels[second], **bounds)
        held_out.reweigh(weights[second])
        intervals = calibrate.conformal(scorer(scores[rows]), held_out)
        lower, upper = intervals.lower, intervals.upper
    result = advantage.pairwise(lower, upper, groups[rows], **bounds)
    span = highest - lowest
    size = np.sqrt(np.mean(result.advantages**2)) / (labelled_size / span)
    return Teaching(given, result.diagnostics["interval_width"] / span, float(size))
