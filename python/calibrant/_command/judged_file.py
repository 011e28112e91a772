"""The columns that an audit takes from its files."""

import math
import re
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .files.batch import Picked, Unreadable
from .files.fields import TEXTS, at_path, is_missing
from .files.reader import Reader, Rows, parse_mapping
from .files.trl_log import reward_columns
from .rollouts import Rollouts
from .sheet import Sheets
from .signals import (
    COMPUTED,
    SOURCES,
    Compared,
    as_rollouts,
    has,
    is_computed,
    listed_signals,
    with_signals,
)
from .terminal import abridged

NUMBERS = ("reward", "step", "length", "chance", "lower", "upper")
FIELDS = ("group", "judge", *NUMBERS, "episode", "id", *TEXTS, *SOURCES)
MOST_PARTS = 200
#: So many characters of a labelled rollout's texts are kept, in case the report shows it.
_SHOWN = 1200


@dataclass
class Judged:
    """An optional column that no row has is left out."""

    columns: dict[str, Any]
    judges: dict[str, Any]

    def where(self, rows: Any) -> "Judged":
        columns = {name: each[rows] for name, each in self.columns.items()}
        return Judged(columns, {name: each[rows] for name, each in self.judges.items()})

    @cached_property
    def groups(self) -> Any:
        """Each prompt at each step, numbered in the order of the run."""
        prompts = self.columns["group"]
        steps = np.unique(self.columns.get("step", 0 * prompts), return_inverse=True)[1]
        return np.unique(steps * (prompts.max() + 1) + prompts, return_inverse=True)[1]

    def labelled(self, most: int) -> Any:
        """The rows of the groups that have a label, thinned to `most` labels, or to 50 groups."""
        counts = np.bincount(self.groups, ~np.isnan(self.columns["reward"]))
        order = np.random.default_rng(0).permutation(np.flatnonzero(counts))
        return np.isin(self.groups, order[: max(50, (counts[order].cumsum() <= most).sum())])


def texts_of(rows: Rows, chosen: Sequence[int]) -> dict[str, list[str]]:
    """Of some rows, those of their id and their texts that the file has."""
    held = [name for name, others in TEXTS.items() if any(has(rows, each) for each in others)]
    if not (held or has(rows, "id")):
        return {}
    some = replace(rows, batch=Picked(rows.batch, chosen), failed=())
    ids = {"id": some.values("id")} if has(rows, "id") else {}
    return {
        **{name: ["" if is_missing(one) else str(one) for one in ids[name]] for name in ids},
        **{name: some.texts(name) for name in held},
    }


def _end_to_end(parts: Sequence[Mapping[str, Any]], sizes: Sequence[int]) -> dict[str, Any]:
    """A part that lacks a column has NaN there."""
    return {
        name: np.concatenate(
            [
                part[name] if name in part else np.full(size, math.nan)
                for part, size in zip(parts, sizes, strict=True)
            ]
        )
        for name in dict.fromkeys(name for part in parts for name in part)
    }


def _part_name(value: Any) -> Any:
    if is_missing(value):
        return "(none)"
    if isinstance(value, bool | float):
        return str(int(value) if isinstance(value, float) and value.is_integer() else value).lower()
    return value if isinstance(value, Unreadable | list | dict) else str(value)


class JudgedFiles:
    def __init__(
        self,
        given: Namespace,
        sheets: Sheets,
        judges: Sequence[str] | None,
        *,
        covariates: Sequence[str] = (),
        by: str | None = None,
    ) -> None:
        """With no `judges` the file tells them. With None, only the rollouts' groups are read."""
        named = [*(judges or ()), *covariates]
        self._given, self.sheets, self._by = given, sheets, by
        self._wanted = list(dict.fromkeys([*FIELDS, *named, *[by or ""] * bool(by)]))
        self._mapping = parse_mapping(given.field, list(dict.fromkeys([*FIELDS, *named])))
        self._judges, self.covariates = judges, covariates
        self._unread = ["reward", "chance"] if sheets.entries else []
        if self._mapping.get("step") == "none":
            del self._mapping["step"]
            self._unread.append("step")
        #: The number of each id so far.
        self._groups: dict[int | str, int] = {}
        self._episodes: dict[int | str, int] = {}
        self._parts: dict[Any, int] = {}
        self._places = Rollouts(())
        #: Both kinds are known not to be on the rewards' scale.
        self.computed: set[str] = set()
        self.of_pairs = False
        #: The signals that were taken only because some rows had no other.
        self._stand_ins: set[str] = set()
        #: Of the labelled rollouts, by their rows.
        self.texts: dict[str, dict[int, str]] = {}

        batches = [self._read(rows) for rows in self.batches()]
        if "reward" in batches[0].judges:
            self._reader.unused = ()
        self.notes = self._reader.notes
        sizes = [len(each.columns["row"]) for each in batches]
        columns = _end_to_end([each.columns for each in batches], sizes)
        read = Judged(columns, _end_to_end([each.judges for each in batches], sizes))
        if judges is not None:
            self._check_judges(read)
        self.all = self._whole(read)

    def batches(self) -> Iterator[Rows]:
        """Reads the files from their start."""
        given = self._given
        self._reader = Reader(given.files, self._wanted, self._mapping, missing=given.missing)
        if self._judges is None or (self.sheets.entries and "reward" not in self._judges):
            self._reader.unused = ["reward"]
        return as_rollouts(self._reader)

    def _read(self, rows: Rows) -> Judged:
        numbers = ("step",) if self._judges is None else NUMBERS
        present = [name for name in numbers if has(rows, name) and name not in self._unread]
        read = Rollouts(["group", *present, *["episode"] * has(rows, "episode")], [rows])
        columns = {name: read.numbers(name) for name in present}
        columns["group"] = read.ids("group", self._groups)
        columns["row"] = np.asarray(rows.numbers)
        columns["place"] = len(self._places) + np.arange(len(read))
        columns["episode"] = -1 - columns["row"]
        if has(rows, "episode"):
            ids = read.optional_ids("episode", self._episodes)
            columns["episode"] = np.where(ids < 0, columns["episode"], ids)
        if self.sheets.entries:
            columns["reward"] = self.sheets.labels(rows)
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
        if self._judges is None:
            return Judged(columns, {})
        labelled = np.flatnonzero(~np.isnan(columns.get("reward", math.nan)))
        for name, texts in texts_of(rows, labelled.tolist()).items():
            shown = (abridged(each, _SHOWN) for each in texts)
            pairs = zip(columns["row"][labelled].tolist(), shown, strict=True)
            self.texts.setdefault(name, {}).update(pairs)
        self.of_pairs = isinstance(rows.batch, Compared)
        names = [*self._judges_in(rows), *self.covariates]
        self.computed.update(name for name in names if is_computed(rows, name))
        scores = Rollouts(names, [with_signals(rows, names)])
        return Judged(columns, {name: scores.numbers(name) for name in names})

    def _judges_in(self, rows: Rows) -> list[str]:
        """Beside a sheet, the file's own reward is the thing to audit, if nothing else is."""
        if self._judges:
            return [*["judge"] * ("judge" in self._mapping and not self.of_pairs), *self._judges]
        found = [*["judge"] * has(rows, "judge"), *listed_signals(rows)]
        if self.sheets.entries and self._reader.writer == "TRL":
            found += [name for name in reward_columns(rows.batch) if name not in self._wanted]
        if not found:
            found = [name for name in COMPUTED if is_computed(rows, name)]
            found = found or ["reward"] * (bool(self.sheets.entries) and has(rows, "reward"))
            self._stand_ins.update(found)
        return found

    def _check_judges(self, read: Judged) -> None:
        if read.judges.keys() - {*self._stand_ins, *self.covariates}:
            read.judges = {k: each for k, each in read.judges.items() if k not in self._stand_ins}
        for name in list(read.judges):
            is_named = name in (*(self._judges or ()), *self.covariates, *self._mapping)
            if np.isnan(read.judges[name]).all():
                if is_named:
                    raise ValueError(f"no row has a score in {name}; {self._reader.listing()}")
                self.notes.append(f"{name} has no score, and is left out")
                del read.judges[name]
            elif (
                is_named
                and not self.sheets.entries
                and self._reader.same_source(name, "reward")
                and np.array_equal(
                    read.judges[name], read.columns.get("reward", ()), equal_nan=True
                )
            ):
                raise ValueError(
                    f"{self._reader.source_of(name)} is both the judge and the reward; give "
                    "--labels SHEET, or name the verifier's with --field reward=SOURCE"
                )
        if not read.judges.keys() - set(self.covariates):
            raise ValueError(
                "no row has a score in judge; name the judge with --judge FIELD; "
                f"{self._reader.listing()}"
            )
        if np.isnan(read.columns.get("reward", math.nan)).all():
            raise ValueError(
                "the sheet has no label yet; fill in its column label"
                if self.sheets.entries
                else "no rollout has a label; `calibrant label` writes a sheet to fill in, and "
                f"--field reward=SOURCE names a field of labels; {self._reader.listing()}"
            )

    def _whole(self, read: Judged) -> Judged:
        if self._by and list(self._parts) == [_part_name(None)]:
            raise ValueError(f"--by {self._by}: no row has that; {self._reader.listing()}")
        for name in NUMBERS:
            if name in read.columns and np.isnan(read.columns[name]).all():
                del read.columns[name]
        if ("lower" in read.columns) != ("upper" in read.columns):
            raise ValueError("the rows have only one of lower and upper; an interval needs both")
        if self._episodes:
            keys = np.column_stack([read.columns["group"], read.columns["episode"]])[::-1]
            last = np.sort(len(keys) - 1 - np.unique(keys, axis=0, return_index=True)[1])
            if len(np.unique(np.column_stack([keys, read.groups[::-1]]), axis=0)) > len(last):
                raise ValueError(
                    "an episode has several steps; --field group=step+group parts them, and "
                    "--field step=none joins them"
                )
            if len(last) < len(keys):
                self.notes.append(
                    f"{len(keys)} rows make {len(last)} episodes, and each counts by its last row"
                )
            read = read.where(last)
        if (chance := self.sheets.chances(read.columns["row"])) is not None:
            read.columns["chance"] = chance
        return read

    def parts(self) -> Iterator[tuple[str, Judged]]:
        def order(name: str) -> tuple[float, str]:
            return float(name) if re.fullmatch(r"-?[0-9]*\.?[0-9]+", name) else math.inf, name

        for name in sorted(self._parts, key=order):
            yield name, self.all.where(self.all.columns["part"] == self._parts[name])

    def place(self, position: int) -> str:
        """The file and the line of a rollout of `all`."""
        return self._places.place(self.all.columns["place"][position])

    def located(self, judge: str) -> AbstractContextManager[None]:
        """Turns the library's position of a bad value in `all` into the file's."""
        return self._places.select(self.all.columns["place"]).located(judge=judge)
