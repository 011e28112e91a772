"""Rows of cells under a header, from a CSV or a workbook."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

from . import limits
from .batch import ABSENT, ROWS, Batch, NumberedPlaces
from .cells import decimal_mark, id_of, value_of

#: The header must lie within so many lines.
HEAD = 100
NO_HEADER = f"line 1: there is no header in the first {HEAD} lines"
_TOTAL = re.compile(
    r"((sub|grand)_?)?(total[se]?|totaal|sum|summe|gesamt|average|avg|mean|median|overall):?"
)
#: The cells, and the line on which they start.
Record = tuple[list[str], int]


def column_key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


def fitness(row: Sequence[str], known: Collection[str]) -> tuple[int, int]:
    """As a header: how many of its names the command knows, and whether it has several."""
    names = [column_key(cell[:200]) for cell in row[: limits.FIELDS] if cell.strip()]
    return len(set(names).intersection(map(column_key, known))), min(len(names), 2)


@dataclass
class Table:
    header: list[str]
    header_line: int
    delimiter: str = ","
    mark: str | None = None
    word: str = "line"

    def __post_init__(self) -> None:
        place = f"{self.word} {self.header_line}"
        self.width = max((k for k, name in enumerate(self.header, 1) if name.strip()), default=0)
        if self.width > limits.FIELDS:
            raise ValueError(f"{place}: {limits.TOO_WIDE}")
        self.header = self.header[: self.width]
        self.columns: dict[str, int] = {}
        for number, key in enumerate(map(column_key, self.header)):
            if key and self.columns.setdefault(key, number) != number:
                raise ValueError(f"{place}: the column {key} is given twice")

    def _rows(self, records: Iterable[Record]) -> Iterator[Record]:
        width = self.width
        for row, line in records:
            if len(row) > width:
                if any(map(str.strip, row[width:])):
                    hint = "; a number with a decimal comma needs quotes" * (self.delimiter == ",")
                    cause = f"has more cells than the {width} of the header{hint}"
                    raise ValueError(f"{self.word} {line}: {cause}")
                del row[width:]
            # Joined files repeat the header, and a pasted one may end in Markdown's fence.
            if row not in (self.header, ["```"]) and any(map(str.strip, row)):
                yield row if len(row) == width else row + [""] * (width - len(row)), line

    def batches(self, records: Iterable[Record]) -> Iterator[Batch]:
        rows = self._rows(records)
        last: list[Record] = []
        while some := list(islice(rows, min(ROWS, 100 * ROWS // self.width))):
            yield TableBatch(self, [row for row, _ in some], [line for _, line in some])
            last = last[-HEAD:] + some
        for row, line in last[-3:]:
            name = next(filter(str.strip, row))
            if _TOTAL.fullmatch(column_key(name)) and sum(name in each for each, _ in last) == 1:
                cause = f"{name} looks like a row of totals; remove it"
                raise ValueError(f"{self.word} {line}: {cause}")


class TableBatch(Batch):
    def __init__(self, table: Table, rows: list[list[str]], lines: list[int]) -> None:
        self._table, self._rows = table, rows
        self.fields, self.places = list(table.columns), NumberedPlaces(table.word, lines)
        if table.mark is None:
            table.mark = decimal_mark(table.delimiter, {*chain.from_iterable(rows)})

    key = staticmethod(column_key)

    def texts(self, name: str) -> list[Any]:
        number = self._table.columns.get(column_key(name))
        return [ABSENT if number is None else row[number] for row in self._rows]

    def _read(self, name: str, meaning: Callable[[str], Any]) -> list[Any]:
        cells = self.texts(name)
        if not self.has(name):
            return cells
        meanings = {cell: meaning(cell) for cell in set(cells)}
        return [meanings[cell] for cell in cells]

    def values(self, name: str) -> list[Any]:
        return self._read(
            name, partial(value_of, mark=self._table.mark or "", delimiter=self._table.delimiter)
        )

    def ids(self, name: str) -> list[Any]:
        return self._read(name, id_of)
