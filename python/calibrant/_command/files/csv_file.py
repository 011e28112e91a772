"""CSV as pandas and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import IO, Any

from . import limits
from .batch import ABSENT, ROWS, Batch, NumberedPlaces
from .cells import decimal_mark, id_of, value_of

#: The header must lie within so many lines.
_HEAD = 100
#: So much of a line is cut into cells before its width is known, since each cell takes memory.
_START = 1 << 21
_TOTALS = ("total", "totals", "grand_total", "sum", "average", "mean")


def column_key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


@dataclass
class _Sheet:
    delimiter: str
    header: list[str]
    header_line: int
    mark: str | None = None

    def __post_init__(self) -> None:
        self.keys = list(map(column_key, self.header))
        while not self.keys[-1]:
            self.keys.pop()
        if len(self.keys) > limits.FIELDS:
            raise ValueError(f"line {self.header_line}: {limits.TOO_WIDE}")
        self.columns: dict[str, int] = {}
        for number, key in enumerate(self.keys):
            if key and self.columns.setdefault(key, number) != number:
                raise ValueError(f"line {self.header_line}: the column {key} is given twice")


class CsvBatch(Batch):
    def __init__(self, sheet: _Sheet, rows: list[list[str]], lines: list[int]) -> None:
        self._sheet, self._rows = sheet, rows
        self.fields, self.places = list(sheet.columns), NumberedPlaces("line", lines)
        if sheet.mark is None:
            sheet.mark = decimal_mark(sheet.delimiter, {*chain.from_iterable(rows)})

    key = staticmethod(column_key)

    def texts(self, name: str) -> list[Any]:
        number = self._sheet.columns.get(column_key(name))
        return [ABSENT if number is None else row[number] for row in self._rows]

    def _read(self, name: str, meaning: Callable[[str], Any]) -> list[Any]:
        cells = self.texts(name)
        if not self.has(name):
            return cells
        meanings = {cell: meaning(cell) for cell in set(cells)}
        return [meanings[cell] for cell in cells]

    def values(self, name: str) -> list[Any]:
        return self._read(
            name, partial(value_of, mark=self._sheet.mark or "", delimiter=self._sheet.delimiter)
        )

    def ids(self, name: str) -> list[Any]:
        return self._read(name, id_of)


def _lines(stream: IO[bytes]) -> Iterator[str]:
    # Bytes of another encoding stay apart from each other, which is all that an id needs.
    text = io.TextIOWrapper(stream, "utf-8", "surrogateescape", newline="")
    for number, line in enumerate(iter(partial(text.readline, limits.LINE_BYTES), ""), 1):
        if "\0" in line:
            raise ValueError(
                f"line {number}: the file is UTF-16, compressed or binary; save it as CSV in UTF-8"
            )
        if len(line) == limits.LINE_BYTES:
            raise ValueError(f"line {number}: {limits.TOO_LONG}")
        yield line.removeprefix("\ufeff")  # joined files have several
    text.detach()


def _first_row(lines: Iterable[str], delimiter: str) -> list[str]:
    """As far as the starts of the lines show it."""
    starts = (line[:_START] for line in lines)
    return next(csv.reader(starts, delimiter=delimiter, skipinitialspace=True), [])


def _find_header(head: list[str], known: Collection[str]) -> tuple[str, int]:
    """The delimiter, and the first of the lines that hold the most names that the command knows."""
    wanted = set(map(column_key, known))
    # A spreadsheet quotes a name that is wrapped over a few lines.
    tries = (
        (delimiter, _first_row(head[number - 1 : number + 9], delimiter), number)
        for number in range(1, len(head) + 1)
        for delimiter in ",;\t|"
    )

    def fitness(each: tuple[str, list[str], int]) -> tuple[int, bool]:
        return len(wanted.intersection(map(column_key, each[1]))), sum(map(bool, each[1])) > 1

    delimiter, names, number = max(tries, key=fitness)
    if not any(map(column_key, names)):
        raise ValueError(f"line 1: there is no header in the first {_HEAD} lines")
    return delimiter, number


def _records(lines: Iterable[str], delimiter: str, first: int) -> Iterator[tuple[list[str], int]]:
    """Each row, with the line on which it starts."""
    line = first

    def checked() -> Iterator[str]:
        for number, text in enumerate(lines, first):
            is_long_row = len(text) > _START and number == line
            if is_long_row and len(_first_row([text], delimiter)) > limits.FIELDS:
                raise ValueError(f"line {line}: {limits.TOO_WIDE}")
            yield text

    reader = csv.reader(checked(), delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        for row in reader:
            yield row, line
            line = first + reader.line_num
    except csv.Error as fault:
        raise ValueError(
            f"line {line}: not valid CSV, as if a quote were left open: {fault}"
        ) from None


def _rows(
    records: Iterable[tuple[list[str], int]], sheet: _Sheet
) -> Iterator[tuple[list[str], int]]:
    width = len(sheet.keys)
    for row, line in records:
        if len(row) > width and any(map(str.strip, row[width:])):
            hint = "; a number with a decimal comma needs quotes" * (sheet.delimiter == ",")
            raise ValueError(f"line {line}: has more cells than the {width} of the header{hint}")
        # Joined files repeat the header, and a pasted one may end in Markdown's fence.
        if row not in (sheet.header, ["```"]) and any(map(str.strip, row)):
            yield row if len(row) >= width else row + [""] * (width - len(row)), line


def csv_batches(stream: IO[bytes], known: Collection[str]) -> Iterator[Batch]:
    csv.field_size_limit(limits.LINE_BYTES)
    lines = _lines(stream)
    head = list(islice(lines, _HEAD))
    if not any(map(str.strip, head)):
        return
    delimiter, first = _find_header(head, known)
    records = _records(chain(head[first - 1 :], lines), delimiter, first)
    sheet = _Sheet(delimiter, *next(records))
    rows = _rows(records, sheet)
    last = []
    while some := list(islice(rows, ROWS)):
        yield CsvBatch(sheet, [row for row, _ in some], [line for _, line in some])
        last = some
    for row, line in last[-1:]:
        name = next(filter(str.strip, row))
        if column_key(name).rstrip(":") in _TOTALS and sum(name in each for each, _ in last) == 1:
            raise ValueError(f"line {line}: {name} looks like a row of totals; remove it")
