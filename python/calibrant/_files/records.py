"""Hands rows to the advantages program, which holds the rules about each recipe's fields."""

import json
from collections.abc import Collection
from typing import Any

from .batch import ABSENT, Unreadable
from .json_file import JsonBatch
from .reader import Rows

_encode = json.JSONEncoder(default=str).encode


def _plain(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _value(value: Any) -> Any:
    """A CSV's bytes that are not UTF-8 are spelled out."""
    return _plain(value) if isinstance(value, str) else value


def add_rows(file: Any, rows: Rows, names: Collection[str]) -> None:
    places = [_plain(f"{rows.file}, {place}") for place in rows.batch.places]
    if isinstance(rows.batch, JsonBatch) and not rows.moved:
        for record, place in zip(rows.batch.records, places, strict=True):
            file.add(record, place, {})
        return
    columns = {name: rows.values(name) for name in names}
    for row, place in enumerate(places):
        own = {name: values[row] for name, values in columns.items() if values[row] is not ABSENT}
        faults = {
            name: _plain(each.cause) for name, each in own.items() if isinstance(each, Unreadable)
        }
        file.add(
            _encode({name: _value(each) for name, each in own.items()}).encode(), place, faults
        )
