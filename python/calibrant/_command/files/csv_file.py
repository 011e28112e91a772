"""CSV as pandas and spreadsheets save it."""

import csv
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from . import limits
from .batch import Batch
from .cells import is_numeral
from .table import HEAD, NO_HEADER, Record, Table, fitness
from .text import PIECE, lines_of


def _lines(pieces: Iterable[bytes]) -> Iterator[str]:
    for lines, _ in lines_of(pieces, limits.CSV_ROW_BYTES):
        # Joined files have several byte-order marks.
        yield from [line.decode().removeprefix("\ufeff") + "\n" for line in lines]


def _find_header(head: list[str], known: Collection[str]) -> tuple[str, int]:
    """The delimiter, and the first of the lines that hold the most names that the command knows."""

    def fitness_of(choice: tuple[str, int]) -> tuple[int, int]:
        # A spreadsheet quotes a name that is wrapped over a few lines.
        starts = (line[:PIECE] for line in head[choice[1] :][:10])
        return fitness(next(csv.reader(starts, delimiter=choice[0], skipinitialspace=True)), known)

    best = max(((mark, number) for number in range(len(head)) for mark in ",;\t|"), key=fitness_of)
    if not any(fitness_of(best)):
        raise ValueError(NO_HEADER)
    return best


def _are_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Whether each line of a quoted text is as wide as the table, with a number in one column."""
    lines = [line for line in lines if line.strip()]
    if any(line.count(delimiter) != width - 1 for line in lines):
        return False
    columns = zip(*(line.split(delimiter) for line in lines), strict=True)
    return any(all(map(is_numeral, column)) for column in columns)


def _records(lines: Iterable[str], delimiter: str, line: int) -> Iterator[Record]:
    taken: list[str] = []
    size = width = 0

    def noted() -> Iterator[str]:
        nonlocal size
        for text in lines:
            taken.append(text)
            if (size := size + len(text)) > limits.CSV_ROW_BYTES + 1:
                raise limits.too_long(f"line {line}", limits.CSV_ROW_BYTES)
            yield text

    try:
        for row in csv.reader(noted(), delimiter=delimiter, strict=True, skipinitialspace=True):
            if len(row) > limits.FIELDS:
                raise ValueError(f"line {line}: {limits.TOO_WIDE}")
            # Two lone quotes make one cell of all that lies between them.
            in_doubt = len(taken) > 1 or (delimiter == "\t" and len(row) < width)
            if in_doubt and _are_rows(taken, delimiter, width):
                raise csv.Error("it takes in other cells or rows")
            yield row, line
            line, size, width = line + len(taken), 0, width or len(row)
            taken.clear()
    except csv.Error as fault:
        raise ValueError(
            f"line {line}: not valid CSV, as if a quote were left open: {fault}"
        ) from None


def csv_batches(pieces: Iterable[bytes], known: Collection[str]) -> Iterator[Batch]:
    csv.field_size_limit(2 * limits.CSV_ROW_BYTES)
    lines, head = _lines(pieces), []
    for line in lines:
        head.append(line)
        if len(head) == HEAD or len(line) > PIECE:
            break
    if any(map(str.strip, head)):
        delimiter, first = _find_header(head, known)
        records = _records(chain(head[first:], lines), delimiter, first + 1)
        yield from Table(*next(records), delimiter).batches(records)
