"""JSON Lines, or one JSON array. The program's splitter finds the records, within its limits."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import IO, Any

from .. import _program
from .batch import ABSENT, Batch, Unreadable, describe

_TWICE = Unreadable("appears twice")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    made = dict(pairs)
    if len(made) < len(pairs):
        made |= {
            name: _TWICE for name, times in Counter(key for key, _ in pairs).items() if times > 1
        }
    return made


_decode = json.JSONDecoder(object_pairs_hook=_object).decode


def _parsed(text: bytes, place: str) -> dict[str, Any]:
    try:
        row = _decode(text.decode())
    except (ValueError, RecursionError) as fault:
        raise ValueError(f"{place}: not valid JSON: {getattr(fault, 'msg', fault)}") from None
    if not isinstance(row, dict):
        raise ValueError(f"{place}: is {describe(row)}; expected a JSON object")
    if len(row) > _program.most_fields:
        raise ValueError(f"{place}: has more fields than the limit of {_program.most_fields}")
    return row


class JsonBatch(Batch):
    def __init__(self, records: list[bytes], places: list[str]) -> None:
        self.records, self.places = records, places

    @cached_property
    def _rows(self) -> list[dict[str, Any]]:
        return list(map(_parsed, self.records, self.places))

    @cached_property
    def fields(self) -> list[str]:  # type: ignore[override]
        return list(dict.fromkeys(chain.from_iterable(self._rows)))

    def values(self, name: str) -> list[Any]:
        return [row.get(name, ABSENT) for row in self._rows]


def json_batches(stream: IO[bytes]) -> Iterator[Batch]:
    splitter = _program.JsonRecords()
    for piece in chain(iter(lambda: stream.read(1 << 18), b""), [b""]):
        records, places = splitter.feed(piece)
        if records:
            yield JsonBatch(records, places)
