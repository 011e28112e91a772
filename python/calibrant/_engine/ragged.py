"""Takes lists whose rows differ in their number of turns or criteria, and gives such lists back."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from .arrays import Array, first_row
from .registry import AXES

#: The columns with one value a turn.
BY_TURN = frozenset({"turn_mask", *(name for name, axis in AXES.items() if axis == "turn")})
_BY_CRITERION = frozenset({"scores", "score_confidences", "score_weights"})


def is_nested(values: Array) -> bool:
    """Whether it is a list, or an array of objects, whose rows are lists or arrays."""
    holds_objects = getattr(getattr(values, "dtype", None), "kind", "") == "O"
    if not (holds_objects or isinstance(values, list | tuple)):
        return False
    return _is_row(first_row(values))


def _is_row(row: Any) -> bool:
    return isinstance(row, list | tuple) or getattr(row, "ndim", 0) > 0


def _all_failed(values: Array) -> bool:
    return isinstance(values, list) and bool(values) and all(row is None for row in values)


def _lengths(lists: Mapping[str, Any], unit: str) -> list[int]:
    """Each rollout's. A row of None is as long as the other columns say, or else holds one."""
    found: dict[int, tuple[int, str]] = {}
    for name, rows in lists.items():
        for place, row in enumerate(rows):
            if row is None:
                continue
            if not _is_row(row):
                raise ValueError(f"{name}, rollout {place}: is {row!r}; expected a list of {unit}")
            length, source = found.setdefault(place, (len(row), name))
            if len(row) != length:
                raise ValueError(
                    f"{name}, rollout {place}: has {len(row)} {unit}, but {source} has {length}"
                )
    return [found.get(place, (1,))[0] for place in range(max(map(len, lists.values())))]


def _padded(
    columns: Mapping[str, Array], names: Collection[str], unit: str
) -> tuple[dict[str, Array], list[int] | None]:
    """The named lists, filled up with zeros, and their rows' lengths. Even ones need neither."""
    named = {name: rows for name, rows in columns.items() if name in names}
    failed = {name: rows for name, rows in named.items() if _all_failed(rows)}
    lists = {name: rows for name, rows in named.items() if is_nested(rows)}
    sizes = {len(row) for rows in lists.values() for row in rows if _is_row(row)}
    if len(sizes) < (1 if failed else 2):
        return {}, None
    lists |= failed
    lengths, width = _lengths(lists, unit), max(sizes)

    def filled(row: Any, length: int) -> list[Any]:
        own = [math.nan] * length if row is None else row
        return [*(own.tolist() if hasattr(own, "tolist") else own), *[0] * (width - length)]

    return {name: list(map(filled, rows, lengths)) for name, rows in lists.items()}, lengths


def padded(columns: dict[str, Array]) -> tuple[dict[str, Array], list[int] | None]:
    """The columns with rows of one length, and each rollout's number of turns if those differ.

    A turn that is added is masked, and a criterion has the weight 0.
    """
    if columns.get("score_weights") is not None:
        columns = columns | _padded(columns, _BY_CRITERION, "criteria")[0]
    if BY_TURN.isdisjoint(columns):
        return columns, None
    turns, counts = _padded(columns, BY_TURN, "turns")
    if counts is None:
        return columns, None
    if "turn_mask" not in turns:
        if columns.get("turn_mask") is not None or columns.get("turn_offsets") is not None:
            raise TypeError("ragged lists of turns take no turn_offsets, and a turn_mask like them")
        width = max(counts)
        turns["turn_mask"] = [[turn < count for turn in range(width)] for count in counts]
    return columns | turns, counts


def trimmed(by_turn: Array, counts: list[int] | None) -> Array:
    """Undoes `padded` for a result: one array for each rollout."""
    if by_turn is None or counts is None:
        return by_turn
    return [row[:count] for row, count in zip(by_turn, counts, strict=True)]
