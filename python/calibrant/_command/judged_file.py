"""The columns that an audit takes from its files."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .files.batch import Unreadable
from .files.fields import at_path, is_missing
from .files.reader import Reader, Rows
from .rollouts import Rollouts
from .teacher_recipes import rlpr_scores, teacher_scores

NUMBERS = ("reward", "step", "length", "chance", "lower", "upper")
#: The judges that are computed, and from which fields.
COMPUTED = {
    "teacher": ("teacher_logprobs", "logprobs", "mask"),
    "rlpr": ("reference_logprobs", "baseline_logprobs", "reference_mask", "format_ok"),
}
FIELDS = ("group", "judge", *NUMBERS, "episode", *COMPUTED["teacher"], *COMPUTED["rlpr"])
MOST_PARTS = 200


@dataclass
class Judged:
    """An optional column that no row has is left out."""

    columns: dict[str, Any]
    judges: dict[str, Any]

    def where(self, rows: Any) -> "Judged":
        columns = {name: each[rows] for name, each in self.columns.items()}
        return Judged(columns, {name: each[rows] for name, each in self.judges.items()})


def _end_to_end(parts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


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
        missing: Sequence[str],
    ) -> None:
        self._judges, self._by = list(judges), by
        wanted = [*FIELDS, *judges, *[by or ""] * bool(by)]
        self._reader = Reader(files, list(dict.fromkeys(wanted)), mapping, missing=missing)
        #: The number of each id so far.
        self._groups: dict[int | str, int] = {}
        self._episodes: dict[int | str, int] = {}
        self._parts: dict[Any, int] = {}
        self._places = Rollouts(())
        #: The judges that are known not to be on the rewards' scale.
        self.computed: set[str] = set()

        batches = [self._read(rows) for rows in self._reader]
        self.notes = self._reader.notes
        columns = _end_to_end([each.columns for each in batches])
        self.all = self._whole(Judged(columns, _end_to_end([each.judges for each in batches])))

    def _read(self, rows: Rows) -> Judged:
        size = len(rows.batch.places)
        if not self._judges:
            found = [name for name, (field, *_) in COMPUTED.items() if self._has(rows, field)]
            self._judges = ["judge"] if self._has(rows, "judge") else found or ["judge"]
        present = [name for name in (*NUMBERS, "episode") if self._has(rows, name)]
        read = Rollouts(["group", *present], [rows])
        columns = {
            name: read.numbers(name) if name in present else np.full(size, math.nan)
            for name in NUMBERS
        }
        columns["group"] = read.ids("group", self._groups)
        columns["row"] = len(self._places) + np.arange(size)
        columns["episode"] = -1 - columns["row"]
        if "episode" in rows.moved:
            ids = read.optional_ids("episode", self._episodes)
            columns["episode"] = np.where(ids < 0, columns["episode"], ids)
        if self._by:
            values = (
                rows.values(self._by)
                if self._by in rows.moved
                else at_path(rows.batch, self._by, "ids")
            )
            read.columns[f"--by {self._by}"] = list(map(_part_name, values))
            columns["part"] = read.ids(f"--by {self._by}", self._parts)
            if len(self._parts) > MOST_PARTS:
                raise ValueError(f"--by {self._by}: has more values than the limit of {MOST_PARTS}")
        self._places.add(rows)
        return Judged(columns, {name: self._scores(rows, name) for name in self._judges})

    @staticmethod
    def _has(rows: Rows, name: str) -> bool:
        return name in rows.moved or rows.batch.has(name)

    def _scores(self, rows: Rows, name: str) -> Any:
        if name not in COMPUTED or not self._has(rows, COMPUTED[name][0]):
            return Rollouts([name], [rows]).numbers(name)
        self.computed.add(name)
        with (read := Rollouts(COMPUTED[name], [rows])).located():
            return teacher_scores(read) if name == "teacher" else rlpr_scores(read)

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
        if self._by and list(self._parts) == [_part_name(None)]:
            raise ValueError(f"--by {self._by}: no row has that; {self._reader.listing()}")
        absent = [name for name in NUMBERS[1:] if np.isnan(read.columns[name]).all()]
        if ("lower" in absent) != ("upper" in absent):
            raise ValueError("the rows have only one of lower and upper; an interval needs both")
        for name in absent:
            del read.columns[name]
        if not self._episodes:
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
            return float(name) if re.fullmatch(r"-?[0-9]*\.?[0-9]+", name) else math.inf, name

        for name in sorted(self._parts, key=order):
            yield name, self.all.where(self.all.columns["part"] == self._parts[name])

    def located(self, judge: str) -> AbstractContextManager[None]:
        """Turns the library's position of a bad value in `all` into the file's."""
        return self._places.select(self.all.columns["row"]).located(judge=judge)
