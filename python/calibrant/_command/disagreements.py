"""Which rollouts an audit shows, of those on which a signal and the label disagree."""

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np

from .findings import Findings
from .judged_file import JudgedFiles

#: So many rollouts are shown, of those whose score is off by this share of the range or more.
_CASES, _LEAST_GAP = 8, 0.25


class Case(NamedTuple):
    """A rollout on which a signal and the label disagree."""

    row: int
    title: str
    about: str
    label: float
    scores: dict[str, float]
    texts: dict[str, str]


def _in_unit(values: Any, like: Any) -> Any:
    return (values - np.nanmin(like)) / (np.nanmax(like) - np.nanmin(like) or 1)


def disagreements(
    files: JudgedFiles, best_first: Sequence[Findings], shown: Sequence[str]
) -> Iterator[Case]:
    """The signals take turns, each with what it overrates most and what it underrates most."""
    columns, scores = files.all.columns, files.all.judges
    rows = np.flatnonzero(~np.isnan(columns["reward"]))
    labels, gaps = columns["reward"][rows], {}
    # There is nothing to learn from the errors of a signal that is no better than a coin.
    telling = [each for each in best_first if each.audit.auroc.lower > 0.5]
    for found in telling or best_first:
        own = scores[found.judge]
        scaled = _in_unit(own[rows], labels if found.audit.same_scale else own)
        gaps[found.judge] = np.nan_to_num(scaled - _in_unit(labels, labels))
    total, queues = np.sum(list(gaps.values()), 0), []
    for name, gap in gaps.items():
        for way, sign in (("overrates", 1), ("underrates", -1)):
            far = np.flatnonzero(sign * gap >= _LEAST_GAP)
            worst = far[np.lexsort((sign * total[far], sign * gap[far]))[::-1]]
            # A prompt's rollouts are often alike, so each prompt is shown once.
            first = np.unique(columns["group"][rows[worst]], return_index=True)[1]
            worst = worst[np.sort(first)[:_CASES]]
            queues.append([(int(rows[each]), name, way) for each in worst])
    chosen: dict[tuple[int, str], tuple[int, str, str]] = {}
    for at, name, way in filter(None, chain(*zip_longest(*queues))):
        chosen.setdefault((columns["group"][at], way), (at, name, way))
    for at, name, way in list(chosen.values())[:_CASES]:
        row, label = int(columns["row"][at]), float(columns["reward"][at])
        own = {each: float(scores[each][at]) for each in shown}
        step = f", step {columns['step'][at]:.12g}" if "step" in columns else ""
        others = [f"{each} {own[each]:.3g}" for each in own if each != name]
        yield Case(
            row,
            f"{name} {way} it: a score of {own[name]:.3g}, and a label of {label:g}",
            "; ".join([f"{files.place(at)}{step}", *others]).replace(" nan", " none"),
            label,
            own,
            {key: each[row] for key, each in files.texts.items() if each.get(row)},
        )
