"""Where a signal lies in a file, both for the audit that saves a mix and the run that loads it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from .. import fit
from .files.batch import ABSENT, Batch
from .files.fields import Field, scores
from .files.reader import Rows
from .rollouts import Rollouts
from .teacher_recipes import rlpr_scores, teacher_scores

#: The signals that are computed, and from which fields.
COMPUTED = {
    "teacher": ("teacher_logprobs", "logprobs", "mask"),
    "rlpr": ("reference_logprobs", "baseline_logprobs", "reference_mask", "format_ok"),
}
_OF_PAIRS = ("first", "second", "verdict", "better")
#: The fields that signals are made from.
SOURCES = (*COMPUTED["teacher"], *COMPUTED["rlpr"], *_OF_PAIRS)


def has(rows: Rows, name: str) -> bool:
    return name in rows.moved or rows.batch.has(name)


def is_computed(rows: Rows, name: str) -> bool:
    return name in COMPUTED and has(rows, COMPUTED[name][0])


def listed_signals(rows: Rows) -> list[str]:
    """The names in the rows' object `signals`, or in a table's columns `signals.NAME`."""
    objects = rows.batch.values("signals") if rows.batch.has("signals") else ()
    flat = [each[8:] for each in rows.batch.fields if each.startswith("signals.")]
    return list(dict.fromkeys(chain(flat, *(each for each in objects if type(each) is dict))))


def with_signals(rows: Rows, names: Iterable[str]) -> Rows:
    """The same rows, in which each of these signals has its own name."""

    def computed(name: str) -> Field:
        with (read := Rollouts(COMPUTED[name], [rows])).located():
            values = teacher_scores(read) if name == "teacher" else rlpr_scores(read)
        return Field(name, lambda _: values.tolist())

    moved, listed = dict(rows.moved), listed_signals(rows)
    for name in names:
        if rows.batch.key(name) in listed and name not in moved:
            moved[name] = Field(name, partial(scores, term=f"signals.{name}"))
        elif is_computed(rows, name):
            moved[name] = computed(name)
    return replace(rows, moved=moved)


class Compared(Batch):
    """The rollouts of a file of pairs."""

    def __init__(self, columns: dict[str, list[Any]], places: Sequence[str]) -> None:
        self._columns, self.fields, self.places = columns, list(columns), places

    def values(self, name: str) -> list[Any]:
        return self._columns.get(name, [ABSENT] * len(self.places))


def as_rollouts(batches: Iterable[Rows]) -> Iterator[Rows]:
    """Rollouts pass as they are. Verdicts on pairs become the rollouts that they compare."""
    head = next(rest := iter(batches))
    verdict = next((name for name in ("verdict", "first_wins") if has(head, name)), None)
    if verdict and has(head, "first") and has(head, "second"):
        return iter([_of_pairs([head, *rest], verdict)])
    return chain([head], rest)


def _of_pairs(batches: Sequence[Rows], verdict: str) -> Rows:
    """Each judge's strengths are a signal. A label is the share of its pairs that a rollout won."""
    head = batches[0]
    others = [name for name in (*head.batch.fields, *head.moved) if name not in ("judge", verdict)]
    pairs = Rollouts([*others, *_OF_PAIRS, verdict, "judge", "group", "step"], batches)
    steps = pairs.optional_ids("step") + 1
    groups = np.unique(pairs.ids("group") * (steps.max() + 1) + steps, return_inverse=True)[1]
    known: dict[int | str, int] = {}
    ids = np.column_stack([pairs.ids("first", known), pairs.ids("second", known)])
    names = list(known)
    keys = (groups[:, None] * len(names) + ids).ravel()
    _, mention, sides = np.unique(keys, return_index=True, return_inverse=True)
    (pair, side), sides = np.divmod(mention, 2), sides.reshape(-1, 2)

    better, tie = pairs.optional_ids("better", known), known.get("tie", -2)
    won = np.where((better == tie)[:, None], 0.5, better[:, None] == ids)[better >= 0]
    unknown = (better >= 0) & (better != tie) & (better[:, None] != ids).all(1)
    pairs.refuse(unknown, "better", "is not the pair's first or second, nor tie")
    wins, games = (
        np.bincount(sides[better >= 0].ravel(), each, len(pair)) for each in (won.ravel(), None)
    )

    def own(name: str) -> list[Any]:
        both = (pairs.columns.get(f"{place}_{name}") for place in ("first", "second"))
        columns = [each or pairs.columns.get(name) or [ABSENT] * len(pairs) for each in both]
        return [columns[place][row] for row, place in zip(pair, side, strict=True)]

    shared = (name.removeprefix("first_").removeprefix("second_") for name in others)
    columns = {name: own(name) for name in dict.fromkeys(shared) if name not in _OF_PAIRS}
    columns["id"] = [names[each] for each in ids[pair, side]]
    if games.any():
        columns["reward"] = (wins / np.where(games, games, np.nan)).tolist()
    judges: dict[int | str, int] = {} if pairs.has("judge") else {"judge": 0}
    whose = pairs.ids("judge", judges) if pairs.has("judge") else 0 * groups
    for name, number in judges.items():
        rows = np.flatnonzero(whose == number)
        with (given := pairs.select(rows)).located(verdict=verdict):
            first, second = sides[rows].T
            found = fit.bradley_terry(first, second, given.numbers(verdict), groups[pair])
        columns[f"signals.{name}"] = found.reward.tolist()
    places = [place for rows in batches for place in rows.batch.places]
    return Rows(head.file, Compared(columns, [places[row] for row in pair]), {}, range(len(pair)))
