"""JSON Lines, or one JSON array. Each rollout is held to the limits before it is parsed."""

import codecs
import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from io import BufferedReader
from itertools import chain, pairwise
from typing import Any

import numpy as np

from . import limits
from .batch import ABSENT, Batch, NumberedPlaces, Unreadable, describe

_PIECE = 1 << 18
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
    for start in range(0, len(text), _PIECE):
        _, marks, depths = scanner.scan(text[start : start + _PIECE])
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
    def __init__(self, records: list[bytes], places: Sequence[str]) -> None:
        """The records have no space around them."""
        self.places = places
        self._rows: list[dict[str, Any]] = []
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
                self._rows.append(row)
        except json.JSONDecodeError as fault:
            before = fault.doc[max(fault.pos - 40, 0) : fault.pos]
            cause = f"not valid JSON{f' after `{before}`' * bool(before)}: {fault.msg}"
            raise ValueError(f"{places[len(self._rows)]}: {cause}") from None
        except ValueError as fault:
            raise ValueError(f"{places[len(self._rows)]}: {fault}") from None
        self.fields = list(dict.fromkeys(chain.from_iterable(self._rows)))

    def values(self, name: str) -> list[Any]:
        return [row.get(name, ABSENT) for row in self._rows]


def _pieces(stream: BufferedReader) -> Iterator[bytes]:
    """Each line end becomes a line feed."""
    while piece := stream.read(_PIECE):
        if piece.endswith(b"\r") and stream.peek(1).startswith(b"\n"):
            stream.read(1)
        yield piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in piece else piece


def _joined(cut_pieces: Iterable[list[bytes]]) -> Iterator[list[bytes]]:
    """Joins each piece's last part to the next one's first, or ends at a record past the limit."""
    pending = bytearray()
    for first, *others in cut_pieces:
        pending += first
        if len(pending) > limits.LINE_BYTES:
            break
        if others:
            records, pending = [bytes(pending), *others[:-1]], bytearray(others[-1])
            yield records
    last = bytes(pending)
    del pending
    yield [last]


def _of_lines(pieces: Iterable[bytes]) -> Iterator[Batch]:
    line = 1
    for lines in _joined(piece.split(b"\n") for piece in pieces):
        if len(lines[0]) > limits.LINE_BYTES:
            raise ValueError(f"line {line}: {limits.TOO_LONG}")
        records = list(map(bytes.strip, lines))
        numbers: Sequence[int] = range(line, line + len(lines))
        line += len(lines)
        if not all(records):
            numbers = [number for number, record in zip(numbers, records, strict=True) if record]
        if numbers:
            yield JsonBatch(list(filter(None, records)), NumberedPlaces("line", numbers))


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


def _of_array(pieces: Iterator[bytes]) -> Iterator[Batch]:
    line, count = 1, 0
    for items in _joined(_cut_items(pieces)):
        records, places = list(map(bytes.strip, items)), []
        for item, record in zip(items, records, strict=True):
            count += 1
            start = line + item.count(b"\n", 0, item.find(record[:1]))
            places.append(f"line {start}, rollout {count}")
            line += item.count(b"\n")
        if len(items[0]) > limits.LINE_BYTES:
            raise ValueError(f"{places[0]}: {limits.TOO_LONG}")
        if count > 1 or records[0]:
            yield JsonBatch(records, places)


def json_batches(stream: BufferedReader) -> Iterator[Batch]:
    # The parser takes a frame for each level of nesting.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 3 * limits.NESTING))
    pieces = _pieces(stream)
    first = next(pieces, b"").removeprefix(codecs.BOM_UTF8)
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in first[:2]:
        raise ValueError("line 1: the file is UTF-16, UTF-32 or binary; save it as UTF-8")
    if first.startswith(b"\x1f\x8b"):
        raise ValueError("line 1: the file is compressed; pipe it through gunzip")
    if first.lstrip().startswith(b"["):
        return _of_array(chain([first.replace(b"[", b"", 1)], pieces))
    return _of_lines(chain([first], pieces))
