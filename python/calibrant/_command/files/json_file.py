"""JSON Lines, an array or indented objects. A record meets the limits before it is parsed."""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, islice, pairwise
from typing import Any

import numpy as np

from . import limits
from .batch import ABSENT, Batch, NumberedPlaces, Unreadable, describe
from .fields import at_path
from .text import PIECE, joined, lines_of

#: Where a file that is one object may hold its rollouts.
_LISTS = ("samples", "results.results", "results", "rollouts", "data", "rows", "records", "items")
_TWICE = Unreadable("appears twice")
_IS_MARK = bytes(code in b'"[]{},:' for code in range(256))
_DEEPER = np.array([(code in b"[{") - (code in b"]}") for code in range(256)])


class _Scanner:
    """Follows JSON through its pieces, only as far as to know its strings and its depth."""

    def __init__(self) -> None:
        self._depth, self._in_string, self._escape = 0, False, b""

    def scan(self, piece: bytes) -> tuple[Any, Any, Any]:
        """The marks outside strings: their positions, their codes, and the depth after each."""
        if self._escape or b"\\" in piece:
            plain = (self._escape + piece).replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
            piece = plain[len(self._escape) :]
            self._escape = b"\\" * plain.endswith(b"\\")
        at = np.flatnonzero(np.frombuffer(piece.translate(_IS_MARK), bool))
        marks = np.frombuffer(piece, np.uint8)[at]
        quotes = marks == ord('"')
        outside = np.logical_xor.accumulate(quotes) == self._in_string
        self._in_string ^= bool(np.count_nonzero(quotes) % 2)
        at, marks = at[outside], marks[outside]
        steps = _DEEPER[marks]
        depths = self._depth + steps.cumsum()
        self._depth += steps.sum()
        return at, marks, depths


def _check_limits(text: bytes) -> None:
    if text.count(b"[") + text.count(b"{") <= limits.NESTING and text.count(b":") <= limits.FIELDS:
        return
    scanner, fields = _Scanner(), 0
    for start in range(0, len(text), PIECE):
        _, marks, depths = scanner.scan(text[start : start + PIECE])
        fields += ((marks == ord(":")) & (depths == 1)).sum()
        if fields > limits.FIELDS:
            raise ValueError(limits.TOO_WIDE)
        if depths.max(initial=0) > limits.NESTING:
            raise ValueError(f"is nested deeper than the limit of {limits.NESTING}")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    made = dict(pairs)
    if len(made) < len(pairs):
        made |= {
            name: _TWICE for name, times in Counter(key for key, _ in pairs).items() if times > 1
        }
    return made


class JsonBatch(Batch):
    def __init__(self, rows: list[dict[str, Any]], places: Sequence[str]) -> None:
        self._rows, self.places = rows, places
        self.fields = list(dict.fromkeys(chain.from_iterable(rows)))

    @staticmethod
    def parsed(records: list[bytes], places: Sequence[str]) -> "JsonBatch":
        """The records have no space around them."""
        # The parser takes a frame for each level of nesting.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 5 * limits.NESTING))
        rows: list[dict[str, Any]] = []
        decode = json.JSONDecoder(object_pairs_hook=_object).raw_decode
        try:
            for record in records:
                if len(record) > limits.NESTING:  # a shorter one can pass no limit
                    _check_limits(record)
                text = record.decode().removeprefix("\ufeff")  # joined files have several
                row, end = decode(text)
                if end < len(text):
                    raise json.JSONDecodeError("Extra data", text, end)
                if not isinstance(row, dict):
                    raise ValueError(f"is {describe(row)}; expected a JSON object")
                rows.append(row)
        except json.JSONDecodeError as fault:
            before = fault.doc[max(fault.pos - 40, 0) : fault.pos]
            near = f"after `{before}`" if before else f"at `{fault.doc[:20]}`"
            below = f", {fault.lineno - 1} lines further down" * (fault.lineno > 1)
            cause = f"not valid JSON {near}{below}: {fault.msg}"
            raise ValueError(f"{places[len(rows)]}: {cause}") from None
        except ValueError as fault:
            raise ValueError(f"{places[len(rows)]}: {fault}") from None
        return JsonBatch(rows, places)

    def values(self, name: str) -> list[Any]:
        return [row.get(name, ABSENT) for row in self._rows]


def _of_lines(pieces: Iterable[bytes]) -> Iterator[Batch]:
    for lines, numbers in lines_of(pieces, limits.LINE_BYTES):
        records = list(map(bytes.strip, lines))
        if not all(records):
            numbers = list(compress(numbers, records))
        if numbers:
            yield JsonBatch.parsed(list(filter(None, records)), NumberedPlaces("line", numbers))


def _cut_objects(pieces: Iterable[bytes]) -> Iterator[list[bytes]]:
    scanner = _Scanner()
    for piece in pieces:
        at, marks, depths = scanner.scan(piece)
        ends = at[(marks == ord("}")) & (depths == 0)] + 1
        yield [piece[start:stop] for start, stop in pairwise([0, *ends.tolist(), len(piece)])]


def _cut_items(pieces: Iterator[bytes]) -> Iterator[list[bytes]]:
    """Cuts the inside of an array at its commas, and at its end."""
    scanner = _Scanner()
    for piece in pieces:
        at, marks, depths = scanner.scan(piece)
        end = at[(marks == ord("]")) & (depths == -1)][:1].tolist()
        commas = at[(marks == ord(",")) & (depths == 0) & (at < min(end, default=len(piece)))]
        cuts = [-1, *commas.tolist(), *end, len(piece)]
        parts = [piece[start + 1 : stop] for start, stop in pairwise(cuts)]
        if end:
            yield parts[:-1]
            if any(map(bytes.strip, chain(parts[-1:], pieces))):
                raise ValueError("at its end: there is more after the array of rollouts")
            return
        yield parts
    raise ValueError("at its end: the array never closes; is the file cut short?")


def _of_items(cut_pieces: Iterable[list[bytes]], *, array: bool) -> Iterator[Batch]:
    line, count = 1, 0
    for items in joined(cut_pieces, limits.LINE_BYTES):
        records, places = list(map(bytes.strip, items)), []
        for item, record in zip(items, records, strict=True):
            count += 1
            start = line + item.count(b"\n", 0, item.find(record[:1]))
            places.append(f"line {start}, rollout {count}" if array else f"line {start}")
            line += item.count(b"\n")
        if len(items[0]) > limits.LINE_BYTES:
            raise limits.too_long(places[0])
        if records[0] or (array and count > 1):
            yield JsonBatch.parsed(records, places)


def _inner(document: Batch) -> Batch:
    for path in () if document.has("group") else _LISTS:
        (rows,) = at_path(document, path)
        if type(rows) is list and rows and all(type(each) is dict for each in rows):
            return JsonBatch(rows, NumberedPlaces("rollout", range(1, len(rows) + 1)))
    return document


def json_batches(pieces: Iterator[bytes]) -> Iterator[Batch]:
    first = next(pieces)
    if first.lstrip().startswith(b"["):
        batches = _of_items(_cut_items(chain([first.replace(b"[", b"", 1)], pieces)), array=True)
    elif re.match(rb"\s*\{(.*[,:\[{])?[ \t]*\n", first):
        batches = _of_items(_cut_objects(chain([first], pieces)), array=False)
    else:
        batches = _of_lines(chain([first], pieces))
    ahead = list(islice(batches, 2))
    if [len(each.places) for each in ahead] == [1]:
        ahead = [_inner(ahead[0])]
    return chain(ahead, batches)
