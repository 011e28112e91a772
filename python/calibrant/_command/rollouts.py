"""The fields of an input as arrays. A bad value is refused with its file, line and field."""

import copy
import math
import re
import struct
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from .. import DataError
from .files.batch import ABSENT, Unreadable, describe
from .files.fields import is_missing, is_number
from .files.reader import Rows

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")


class Lists(NamedTuple):
    """One list from each row, end to end."""

    values: Any
    offsets: Any


class _Packed(bytes):
    """A list of numbers as doubles, in a quarter of the memory of Python's own."""


def _packed(value: Any) -> Any:
    """Anything but a list of numbers stays as it is, and is an error only if it is needed."""
    if type(value) is not list:
        return value
    try:
        return _Packed(struct.pack(f"{len(value)}d", *value))
    except struct.error:
        if None not in value:
            return value
        return _packed([math.nan if each is None else each for each in value])


def _first_other(values: Sequence[Any]) -> int:
    """The position of the first value that no double can stand for."""
    return next(k for k, each in enumerate(values) if not (is_missing(each) or is_number(each)))


def _twin(name: int | str) -> int | str | None:
    """An integer's spelling, or the integer that a string spells."""
    if isinstance(name, int):
        return str(name)
    return int(name) if _INTEGER.fullmatch(name) else None


class Rollouts:
    def __init__(self, names: Iterable[str], batches: Iterable[Rows] = ()) -> None:
        self.columns: dict[str, list[Any]] = {name: [] for name in names}
        self._batches: list[tuple[str, Sequence[str]]] = []
        self._starts = [0]
        #: Each row's number in the whole input.
        self._rows: Any = range(0)
        for rows in batches:
            self.add(rows)

    def add(self, rows: Rows) -> None:
        for name, column in self.columns.items():
            values = rows.values(name)
            column += map(_packed, values) if list in set(map(type, values)) else values
        self._batches.append((rows.file, rows.batch.places))
        self._starts.append(len(self) + len(rows.batch.places))
        self._rows = range(self._starts[-1])

    def __len__(self) -> int:
        return len(self._rows)

    def select(self, rows: Any) -> "Rollouts":
        part = copy.copy(self)
        part.columns = {name: [each[row] for row in rows] for name, each in self.columns.items()}
        part._rows = np.asarray(self._rows)[rows]
        return part

    def place(self, row: int) -> str:
        batch = bisect_right(self._starts, self._rows[row]) - 1
        file, places = self._batches[batch]
        return f"{file}, {places[self._rows[row] - self._starts[batch]]}"

    def refusal(self, row: int, name: str, cause: str, item: int | None = None) -> ValueError:
        field = name if item is None else f"{name}[{item}]"
        return ValueError(f"{self.place(row)}, {field}: {cause}")

    def refuse(self, bad: Any, name: str, cause: str) -> None:
        """Refuses the first row that is `bad`, if there is one."""
        if bad.any():
            raise self.refusal(bad.argmax(), name, cause)

    def item_refusal(self, offsets: Any, index: Any, name: str, cause: str) -> ValueError:
        """For the value at an index of `Lists`."""
        row = bisect_right(offsets, index) - 1
        return self.refusal(row, name, cause, index - offsets[row])

    def _unexpected(self, row: int, name: str, expected: str) -> ValueError:
        value = self.columns[name][row]
        if isinstance(value, Unreadable):
            return self.refusal(row, name, value.cause)
        shown = "a list" if type(value) is _Packed else describe(value)
        return self.refusal(row, name, f"is {shown}; expected {expected}")

    @contextmanager
    def located(self, **fields: str) -> Iterator[None]:
        """Puts the library's errors in the file's terms. `fields` renames its columns."""
        try:
            yield
        except DataError as fault:
            if fault.row is None:
                raise
            name = {"label": "reward", **fields}.get(fault.column, fault.column)
            raise self.refusal(fault.row, name, fault.cause, fault.position) from None

    def mentions(self, name: str) -> bool:
        """Whether any row has the field, even as null."""
        return name in self.columns and self.columns[name].count(ABSENT) < len(self)

    def given(self, name: str) -> Any:
        """Whether each row has a value for the field."""
        if not self.mentions(name):
            return np.zeros(len(self), bool)
        return ~np.fromiter(map(is_missing, self.columns[name]), bool)

    def has(self, name: str) -> bool:
        return self.mentions(name) and not all(map(is_missing, self.columns[name]))

    def require(self, name: str, unless: str = "") -> None:
        """The field may be null, but absent only from a row that has `unless`."""
        if ABSENT in self.columns[name]:
            absent = np.array([each is ABSENT for each in self.columns[name]])
            bad = absent & ~self.given(unless) if unless else absent
            self.refuse(bad, name, "is absent; write null if there is none")

    def numbers(self, name: str, absent: float = math.nan) -> Any:
        """Null is NaN."""
        values = self.columns[name]
        kinds = set(map(type, values))
        if object in kinds:
            values = [absent if each is ABSENT else each for each in values]
        if kinds <= {float, int, bool, type(None), object}:
            with suppress(OverflowError):
                return np.array(values, float)
        raise self._unexpected(_first_other(values), name, "a number")

    def required_numbers(self, name: str, unless: str = "") -> Any:
        self.require(name, unless)
        return self.numbers(name)

    def rewards(self, name: str = "reward") -> Any:
        if not self.mentions(name):
            raise self.refusal(0, name, "is absent, here and on every other line")
        return self.numbers(name)

    def ids(self, name: str, known: dict[int | str, int] | None = None) -> Any:
        """Numbers ids in the order in which they come, after those that are `known`."""
        values, known = self.columns[name], {} if known is None else known
        if not set(map(type, values)) <= {int, str}:
            values = [self._id(row, name) for row in range(len(self))]
        # An accent may be one character or two, and the text is the same.
        values = [normalize("NFC", each) if type(each) is str else each for each in values]
        for each in [each for each in dict.fromkeys(values) if each not in known]:
            if _twin(each) in known:
                cause = "is both a number and a string, so they may or may not be the same"
                raise self.refusal(values.index(each), name, f"{each} {cause}")
            known[each] = len(known)
        return np.array(list(map(known.__getitem__, values)), np.int64)

    def _id(self, row: int, name: str) -> int | str:
        value = self.columns[name][row]
        if type(value) is float and value.is_integer() and abs(value) < 2**53:
            return int(value)
        if type(value) not in (int, str):
            raise self._unexpected(row, name, "a string or an integer")
        return value

    def optional_ids(self, name: str, known: dict[int | str, int] | None = None) -> Any:
        """-1 where a row has none."""
        rows, ids = np.flatnonzero(self.given(name)), np.full(len(self), -1)
        ids[rows] = self.select(rows).ids(name, known)
        return ids

    def groups(self) -> Any:
        """Numbered in the order of their names, so that no result depends on that of the lines."""
        known: dict[int | str, int] = {}
        ids, names = self.ids("group", known), list(map(str, known))
        return np.argsort(sorted(range(len(names)), key=names.__getitem__))[ids]

    def lists(self, name: str, like: str = "") -> Lists:
        """A null item is NaN. Each list must be as long as that of the field `like`."""
        values = self.columns[name]
        for row in (row for row, each in enumerate(values) if type(each) is not _Packed):
            if type(values[row]) is not list:
                raise self._unexpected(row, name, "a list")
            item = _first_other(values[row])
            cause = f"is {describe(values[row][item])}; expected a number"
            raise self.refusal(row, name, cause, item)
        sizes = np.fromiter(map(len, values), np.int64) // 8
        wanted = np.fromiter(map(len, self.columns[like]), np.int64) // 8 if like else sizes
        for row in np.flatnonzero(sizes != wanted).tolist():
            raise self.refusal(row, name, f"has {sizes[row]} values, but {like} has {wanted[row]}")
        return Lists(np.frombuffer(bytearray().join(values)), np.append(0, sizes.cumsum()))

    def _mask(self, name: str, like: str, offsets: Any) -> Any:
        """All ones on a row that has none, and None if no row has one."""
        if not (given := self.given(name)).any():
            return None
        mask = np.ones(offsets[-1])
        mask[given.repeat(np.diff(offsets))] = self.select(given.nonzero()[0]).lists(name, like)[0]
        for index in np.flatnonzero(~(np.isfinite(mask) & (mask >= 0) & (mask == mask.round()))):
            cause = "is not true, false or a whole number from 0"
            raise self.item_refusal(offsets, index, name, cause)
        return mask != 0

    def side_by_side(self, first: str, *others: str, prefix: str = "") -> dict[str, Any]:
        """Lists of equal lengths, with their offsets and their mask, as the library's columns."""
        values, offsets = self.lists(first)
        return {
            first: values,
            **{name: self.lists(name, first).values for name in others},
            f"{prefix}offsets": offsets,
            f"{prefix}mask": self._mask(f"{prefix}mask", first, offsets),
        }

    def states(self) -> Any:
        values, offsets = self.lists("state")
        widths = np.diff(offsets)
        for row in np.flatnonzero(widths != widths[0]).tolist():
            cause = f"has {widths[row]} features, but the first state has {widths[0]}"
            raise self.refusal(row, "state", cause)
        return values.reshape(len(self), widths[0])
