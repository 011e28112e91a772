"""The sheet of an xlsx file that holds the rollouts."""

import re
import warnings
from collections.abc import Collection, Iterator
from itertools import islice
from typing import IO, Any

import openpyxl

from . import limits
from .batch import Batch
from .cells import NOT_CALCULATED
from .table import HEAD, NO_HEADER, Record, Table, fitness
from .text import unpacking

_SHEET_ROWS = 1 << 20


def _text(value: Any) -> str:
    """A spreadsheet keeps 15 digits, and `id_of` knows a rounded id by its exponent."""
    if isinstance(value, int | float) and 1e15 <= abs(value) < 1e100:
        return f"{value:.16E}"
    if isinstance(value, float) and re.fullmatch(r"-?[0-9]+\.[0-9]{3}", str(value)):
        return f"{value}0"  # only a text can have 1.125 for 1125
    return "" if value is None else str(value)


def _sheets(file: IO[bytes], *, results: bool) -> dict[str, Any]:
    warnings.filterwarnings("ignore", module="openpyxl")  # of styles that it would not save again
    with unpacking():
        book = openpyxl.load_workbook(file, read_only=True, data_only=results, keep_links=False)
    return {sheet.title: sheet for sheet in book if sheet.sheet_state == "visible"}


def _cells(sheet: Any, width: int | None) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # some programs state too few rows
    with unpacking():
        yield from enumerate(sheet.iter_rows(max_col=width), 1)


def _records(file: IO[bytes], size: int, sheet: Any, table: Table) -> Iterator[Record]:
    """Read as results, a formula that was never calculated would look like an empty cell."""
    results, before, cells = None, None, 0
    for line, row in islice(_cells(sheet, table.width), table.header_line, None):
        limits.check_expansion(size, cells := cells + 4 * len(row) * (row is not before))
        if line > _SHEET_ROWS:
            raise ValueError(f"{table.word} {line}: is past the last row that a sheet can have")
        if row is before:  # one empty row stands for all that the file skips
            continue
        before = row
        texts = [_text(cell.value) for cell in row]
        for column in [k for k, cell in enumerate(row) if cell.data_type == "f"]:
            if results is None:
                results, at = _cells(_sheets(file, results=True)[sheet.title], table.width), 0
            while at < line:
                at, saved = next(results)
            never = saved[column].value is None and saved[column].data_type == "n"
            texts[column] = NOT_CALCULATED if never else _text(saved[column].value)
        yield texts, line


def workbook_batches(file: IO[bytes], size: int, known: Collection[str]) -> Iterator[Batch]:
    sheets, headers, cells = _sheets(file, results=False), {}, 0
    for name, sheet in sheets.items():
        rows = islice(_cells(sheet, None), HEAD)
        head = [([_text(cell.value) for cell in row], line) for line, row in rows]
        limits.check_expansion(
            size, cells := cells + limits.ITEM_BYTES * sum(len(row) for row, _ in head)
        )
        headers[name] = max(head, key=lambda each: fitness(each[0], known), default=([], 1))
    fits = {name: fitness(header, known) for name, (header, _) in headers.items()}
    best = [name for name in fits if fits[name] == max(fits.values()) and any(fits[name])]
    if not best:
        raise ValueError(NO_HEADER)
    if best[1:]:
        names = " and ".join(best[:5])
        raise ValueError(f"sheets {names}: each may hold the rollouts; hide all but one")
    table = Table(*headers[best[0]], delimiter="", mark="", word=f"sheet {best[0]}, row")
    return table.batches(_records(file, size, sheets[best[0]], table))
