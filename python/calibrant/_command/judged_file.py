"""The columns that an audit takes from its files."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import _program
from .._files.batch import ABSENT, Unreadable, describe
from .._files.fields import at_path, is_missing, is_number
from .._files.reader import Reader, Rows
from .._files.records import add_rows

NUMBERS = ("reward", "step", "length", "chance", "lower", "upper")
#: The judges that are computed, and from which fields.
COMPUTED = {
    "teacher": ("teacher_logprobs", "logprobs", "mask"),
    "rlpr": ("reference_logprobs", "baseline_logprobs", "format_ok"),
}
FIELDS = ("group", "judge", *NUMBERS, "episode", *COMPUTED["teacher"], *COMPUTED["rlpr"])
MOST_PARTS = 200


@dataclass
class Judged:
    """An optional column that no row has is left out."""

    columns: dict[str, Any]
    judges: dict[str, Any]

    def where(self, rows: Any) -> "Judged":
        return Judged(
            *(
                {name: each[rows] for name, each in part.items()}
                for part in (self.columns, self.judges)
            )
        )


def _refuse(rows: Rows, row: int, name: str, value: Any, expected: str) -> ValueError:
    cause = (
        value.cause
        if isinstance(value, Unreadable)
        else f"is {describe(value)}; expected {expected}"
    )
    return ValueError(f"{rows.file}, {rows.batch.places[row]}, {name}: {cause}")


def _numbers(rows: Rows, name: str, values: list[Any]) -> Any:
    kinds = set(map(type, values))
    if object in kinds:
        values = [None if each is ABSENT else each for each in values]
    try:
        if kinds <= {float, int, bool, type(None), object}:
            return np.array(values, float)
    except OverflowError:
        pass
    row = next(
        k
        for k, each in enumerate(values)
        if each is not None and not (is_number(each) and not abs(each) >= 2**1023)
    )
    raise _refuse(rows, row, name, values[row], "a number")


class _Numbering:
    """Numbers ids in the order in which they come."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.numbers: dict[Any, int] = {}

    def __call__(self, rows: Rows, ids: list[Any]) -> Any:
        try:
            fresh = [each for each in dict.fromkeys(ids) if each not in self.numbers]
        except TypeError:
            fresh = [each for each in ids if isinstance(each, list | dict)]
        for each in fresh:
            self._check(rows, ids, each)
            self.numbers[each] = len(self.numbers)
        return np.array(list(map(self.numbers.__getitem__, ids)), np.int64)

    def _check(self, rows: Rows, ids: list[Any], fresh: Any) -> None:
        whole = type(fresh) is int or (
            type(fresh) is float and fresh.is_integer() and abs(fresh) < 2**53
        )
        if not whole and not isinstance(fresh, str):
            raise _refuse(rows, ids.index(fresh), self._name, fresh, "a string or an integer")
        twin = (
            str(int(fresh))
            if whole
            else int(fresh)
            if re.fullmatch(r"0|-?[1-9][0-9]{0,99}", fresh)
            else None
        )
        if twin in self.numbers:
            cause = Unreadable(
                f"{twin} is both a number and a string, so they may or may not be the same"
            )
            raise _refuse(rows, ids.index(fresh), self._name, cause, "")


def _part_name(value: Any) -> Any:
    if is_missing(value):
        return "(none)"
    if isinstance(value, bool | float):
        return str(int(value) if isinstance(value, float) and value.is_integer() else value).lower()
    return value if isinstance(value, Unreadable | list | dict) else str(value)


class JudgedFiles:
    def __init__(
        self,
        files: Sequence[str],
        mapping: Mapping[str, str],
        judges: Sequence[str],
        by: str | None,
    ) -> None:
        self._judges, self._by = list(judges), by
        wanted = [*FIELDS, *judges, *[by or ""] * bool(by)]
        self._reader = Reader(files, list(dict.fromkeys(wanted)), mapping)
        self._groups, self._episodes, self._parts = map(
            _Numbering, ("group", "episode", f"--by {by}")
        )
        self._places: list[tuple[str, Sequence[str]]] = []
        self._starts = [0]
        #: The judges that are known not to be on the rewards' scale.
        self.computed: set[str] = set()

        batches = [self._read(rows) for rows in self._reader]
        names = dict.fromkeys(name for each in batches for name in each.columns)
        self.notes = self._reader.notes
        self.all = self._whole(
            Judged(
                {name: np.concatenate([each.columns[name] for each in batches]) for name in names},
                {
                    name: np.concatenate([each.judges[name] for each in batches])
                    for name in self._judges
                },
            )
        )

    def _read(self, rows: Rows) -> Judged:
        size = len(rows.batch.places)
        if not self._judges:
            found = [name for name, (field, *_) in COMPUTED.items() if self._has(rows, field)]
            self._judges = ["judge"] if self._has(rows, "judge") else found or ["judge"]
        try:
            columns = {name: self._number_column(rows, name) for name in NUMBERS}
            columns["group"] = self._groups(rows, rows.values("group"))
        except ValueError as fault:  # JSON is parsed only now
            raise ValueError(f"{rows.file}, {str(fault).removeprefix(rows.file + ', ')}") from None
        columns["row"] = self._starts[-1] + np.arange(size)
        columns["episode"] = -1 - columns["row"]
        if "episode" in rows.moved:
            ids = [
                f"row {row}" if is_missing(each) else each
                for row, each in zip(columns["row"], rows.values("episode"), strict=True)
            ]
            columns["episode"] = self._episodes(rows, ids)
        if self._by:
            values = (
                rows.values(self._by)
                if self._by in rows.moved
                else at_path(rows.batch, self._by, "ids")
            )
            columns["part"] = self._parts(rows, list(map(_part_name, values)))
            if len(self._parts.numbers) > MOST_PARTS:
                raise ValueError(f"--by {self._by}: has more values than the limit of {MOST_PARTS}")
        self._places.append((rows.file, rows.batch.places))
        self._starts.append(self._starts[-1] + size)
        return Judged(columns, {name: self._scores(rows, name) for name in self._judges})

    @staticmethod
    def _has(rows: Rows, name: str) -> bool:
        return name in rows.moved or rows.batch.has(name)

    def _number_column(self, rows: Rows, name: str) -> Any:
        if not self._has(rows, name):
            return np.full(len(rows.batch.places), math.nan)
        return _numbers(rows, name, rows.values(name))

    def _scores(self, rows: Rows, name: str) -> Any:
        if name not in COMPUTED or not self._has(rows, COMPUTED[name][0]):
            return _numbers(rows, name, rows.values(name))
        self.computed.add(name)
        file = _program.RolloutFile()
        add_rows(file, rows, ["group", *COMPUTED[name]])
        return np.array(file.teacher_scores() if name == "teacher" else file.rlpr_scores())

    def _whole(self, read: Judged) -> Judged:
        for name, scores in read.judges.items():
            if np.isnan(scores).all():
                raise ValueError(
                    f"no row has a score in {name}; name the judge with --judge FIELD; "
                    f"{self._reader.listing()}"
                )
            if self._reader.same_source(name, "reward"):
                raise ValueError(
                    f"{self._reader.source_of(name)} is both the judge and the reward; name "
                    "the verifier's with --field reward=SOURCE"
                )
        if self._by and list(self._parts.numbers) == [_part_name(None)]:
            raise ValueError(f"--by {self._by}: no row has that; {self._reader.listing()}")
        absent = [name for name in NUMBERS[1:] if np.isnan(read.columns[name]).all()]
        if ("lower" in absent) != ("upper" in absent):
            raise ValueError("the rows have only one of lower and upper; an interval needs both")
        read = replace(
            read, columns={name: each for name, each in read.columns.items() if name not in absent}
        )
        if not self._episodes.numbers:
            return read
        keys = np.column_stack([read.columns["group"], read.columns["episode"]])[::-1]
        last = np.sort(len(keys) - 1 - np.unique(keys, axis=0, return_index=True)[1])
        if len(last) < len(keys):
            self.notes.append(
                f"{len(keys)} rows make {len(last)} episodes, and each counts by its last row"
            )
        return read.where(last)

    def parts(self) -> Iterator[tuple[str, Judged]]:
        def order(name: str) -> tuple[float, str]:
            return float(name) if re.fullmatch(r"-?[0-9.]*[0-9]", name) and name.count(
                "."
            ) < 2 else math.inf, name

        for name in sorted(self._parts.numbers, key=order):
            yield name, self.all.where(self.all.columns["part"] == self._parts.numbers[name])

    @contextmanager
    def located(self, judge: str) -> Iterator[None]:
        """Turns the library's position of a bad value in `all` into the file's."""
        try:
            yield
        except ValueError as fault:
            if not (found := re.match(r"(\w+), rollout (\d+): (.*)", str(fault))):
                raise
            row = int(self.all.columns["row"][int(found[2])])
            batch = bisect_right(self._starts, row) - 1
            file, places = self._places[batch]
            name = {"label": "reward", "judge": judge}.get(found[1], found[1])
            raise ValueError(
                f"{file}, {places[row - self._starts[batch]]}, {name}: {found[3]}"
            ) from None
